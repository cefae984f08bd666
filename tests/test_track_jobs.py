"""`utm track`: reruns, unused inputs and the summary, on tiny sequences."""

import csv
import json
import shutil
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest

from scenes import make_block_sequence, write_sequence
from utmtrack import Tracker
from utmtrack.data.datasets.mot import load_mot_dataset
from utmtrack.io.video import Frame
from utmtrack.io.writers import WRITERS, WriterOptions
from utmtrack.structures import Tracks
from video_helpers import encode_video, read_rows, share_predictors


@pytest.fixture
def output(tmp_path):
    return tmp_path / "output"


@pytest.fixture
def blocks(tmp_path):
    return write_sequence(tmp_path / "data/blocks", make_block_sequence(0, length=6))


@pytest.fixture
def track(utm, output, monkeypatch):
    """Run `utm track` at a small input size. Returns the exit status and the messages."""

    share_predictors(monkeypatch, "INPUT.MIN_SIZE_TEST", "128")

    def run_command(*arguments):
        return utm("track", "-o", output, *arguments)[::2]

    return run_command


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("*.*") if path.is_file()}


def test_same_inputs_are_skipped_wherever_they_are_stored(blocks, output, track, tmp_path):
    track(blocks)
    (output / "blocks.txt").write_text("edited")
    status, messages = track(shutil.copytree(blocks, tmp_path / "moved/blocks"))
    assert status == 0 and "skipped" in messages
    assert track(blocks, "--video")[0] == 0
    assert (output / "blocks.mp4").exists() and (output / "blocks.txt").read_text() == "edited"
    track(blocks, "--overwrite")
    assert len(read_rows(output / "blocks.txt")) == 18 and (output / "blocks.mp4").exists()


@pytest.mark.parametrize(
    ("options", "changed_file", "cause"),
    [
        ([], "img1/000004.jpg", "video"),
        ([], "det/det.txt", "detections"),
        (["--fps", 5], None, "video"),
        (["--detector", "builtin"], None, "detections"),
        (["--set", "TRACKER.LOST_SECONDS", 1], None, "model or settings"),
        (["--classes", "person"], None, "--classes"),
        (["--detect-every", 2], None, "--detect-every"),
        (["--offline"], None, "--offline"),
    ],
)
def test_result_of_other_inputs_is_kept_unless_overwritten(
    blocks, output, track, options, changed_file, cause
):
    track(blocks, "--format", "csv", "--video")
    before = read_files(output)
    if changed_file:
        (blocks / changed_file).write_bytes((blocks / changed_file).read_bytes() + b"\n")
    status, messages = track(blocks, *options)
    assert status == 1 and f"differed in: {cause};" in messages and read_files(output) == before
    assert track(blocks, *options, "--overwrite")[0] == 0
    assert list(read_files(output)) == ["blocks.txt"]


def test_video_with_the_same_name_is_not_taken_for_the_earlier_one(tmp_path, track):
    for seed, expected_status in enumerate([0, 1]):
        images = [image for image, _ in make_block_sequence(seed, length=2)]
        status, messages = track(encode_video(tmp_path / str(seed) / "cam.mp4", images))
        assert status == expected_status
    assert "cam.txt exists, and its run differed in: video" in messages


def test_files_of_unknown_origin_are_kept(blocks, output, track):
    output.mkdir()
    for name in ("blocks.txt", "blocks.csv", "blocks.mp4"):
        (output / name).write_text("user data")
    status, messages = track(blocks)
    assert status == 1 and "no record" in messages
    assert "blocks.csv is not from this run" in track(blocks, "--overwrite")[1]
    assert (output / "blocks.csv").read_text() == (output / "blocks.mp4").read_text() == "user data"


def test_annotated_videos_are_not_tracked_again(blocks, track, output):
    shutil.copytree(blocks, output / "blocks")
    assert [track(output, "--video")[0] for _ in range(2)] == [0, 0]
    assert sorted(read_files(output)) == ["blocks.mp4", "blocks.txt"]


def test_planning_a_rerun_is_linear(blocks, track, monkeypatch):
    def count_stat(path, **options):
        counts[-1] += 1
        return stat(path, **options)

    stat, counts = Path.stat, []
    for source_count in (4, 16):
        for index in range(source_count - 1):
            shutil.copytree(blocks, blocks.with_name(f"copy{index}"), dirs_exist_ok=True)
        assert track(blocks.parent, "--detect-every", 6)[0] == 0
        counts.append(0)
        with monkeypatch.context() as patch:
            patch.setattr(Path, "stat", count_stat)
            assert track(blocks.parent, "--detect-every", 6)[1].count("skipped") == source_count
    assert 0 < counts[1] <= 4 * counts[0]


def test_missing_image_shifts_no_frame(blocks, output, track):
    (blocks / "img1/000003.jpg").unlink()
    status, messages = track(blocks, "--format", "csv")
    assert status == 0 and "the first is frame 3" in messages
    rows = csv.DictReader((output / "blocks.csv").read_text().splitlines())
    times = {int(row["frame"]): float(row["time"]) for row in rows}
    assert times == {1: 0, 2: 0.1, 4: 0.3, 5: 0.4, 6: 0.5}


def test_world_size_outside_torchrun_is_ignored(blocks, output, track, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    shutil.copytree(blocks, blocks.parent / "nested/blocks")
    assert track(blocks.parent)[0] == 0
    assert (output / "blocks.txt").read_text() == (output / "nested/blocks.txt").read_text() != ""


def test_bad_sequences_do_not_stop_the_others(blocks, output, track):
    bad = shutil.copytree(blocks, blocks.with_name("bad"))
    (bad / "det/det.txt").write_text("1,-1,1,1,9,9,1\n9,-1,1,1,9,9,1\n")
    (blocks.parent / "absent/img1").mkdir(parents=True)
    status, messages = track(blocks.parent)
    assert status == 1 and "det.txt, line 2: the frame number is past the last frame" in messages
    assert "absent: holds no frames" in messages and list(read_files(output)) == ["blocks.txt"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--fps", 5], "--fps has no effect"),
        (["--detector-weights", "a.pth"], "--detector-weights has no effect"),
        (["--set", "TRACKER.OFFLINE.FILL_SECONDS", 1], "no effect without --offline"),
        (["--set", "SOLVER.MAX_ITER", 1], "training setting"),
        (["--detector", "builtin", "--classes", "persn"], "no class 'persn'"),
    ],
)
def test_options_without_effect_are_rejected(tmp_path, output, track, options, message):
    path = encode_video(tmp_path / "a.mp4", [make_block_sequence(0)[0][0]])
    status, messages = track(path, *options)
    assert status == 1 and message in messages and not output.exists()


@pytest.mark.parametrize(
    ("available", "expected"), [([1, 2, 3, 4, 5, 6], [1, 4]), ([3, 6], [3, 6]), ([1, 5], [1, 5])]
)
def test_detect_every_uses_a_file_of_any_phase(blocks, track, monkeypatch, available, expected):
    def record_step(tracker, frame, time, detections):
        if detections is not None and len(detections):
            used.append(round(10 * time) + 1)
        return track_frame(tracker, frame, time, detections)

    rows, used, track_frame = read_rows(blocks / "det/det.txt"), [], Tracker.track
    np.savetxt(blocks / "det/det.txt", rows[np.isin(rows[:, 0], available)], delimiter=",")
    monkeypatch.setattr(Tracker, "track", record_step)
    assert track(blocks, "--detect-every", 3)[0] == 0 and used == expected


@pytest.mark.parametrize("frame_count", [1, 2])
def test_offline_keeps_the_tracks_of_a_short_clip(tmp_path, output, track, frame_count):
    track(write_sequence(tmp_path / "a", make_block_sequence(0, frame_count), 30), "--offline")
    assert len(read_rows(output / "a.txt")) == 3 * frame_count


def test_run_ends_with_a_summary_and_explains_an_empty_result(blocks, track):
    path = blocks / "det/det.txt"
    summary = f"(frames: 6, detector: {path}, classes: person, tracks: 3)"
    assert track(blocks)[1].splitlines()[-1].endswith(summary)
    path.write_text("")
    assert f"no tracks, because {path} is empty; try" in track(blocks, "--overwrite")[1]
    flat = encode_video(blocks.parent / "flat.mp4", [np.zeros((64, 64, 3), np.uint8)])
    assert "the detector builtin found no person; try" in track(flat)[1]


def test_finished_files_give_each_id_its_most_frequent_class(tmp_path):
    names = ["car", "=bus", 'a,"b"']
    for name in ("csv", "jsonl", "cvat"):
        writer = WRITERS[name](tmp_path / f"a{WRITERS[name].suffix}", WriterOptions(names, 10))
        for number, classes in enumerate([[0, 2], [1, 2], [1, 0]], 1):
            ones = np.ones(2)
            tracks = Tracks(np.r_[1, 2], np.ones((2, 4)), ones, np.array(classes), ones, ones > 0)
            writer.write(Frame(None, number / 10, number), tracks)
        writer.close()
        writer.finalize()
    rows = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert [row["class"] for row in rows] == ["'=bus", names[2]] * 3
    records = map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())
    assert [track["class"] for record in records for track in record["tracks"]] == names[1:] * 3
    with zipfile.ZipFile(tmp_path / "a.cvat.zip") as archive:
        assert archive.read("gt/labels.txt").decode().splitlines() == names[1:]
        assert read_rows(archive.open("gt/gt.txt"))[:, 7].tolist() == [1, 2] * 3
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("options", [[], ["--offline"], ["--boxes-only"]])
def test_dataset_has_the_tracks_and_the_frames_without_drawings(
    blocks, output, track, utm, options
):
    drawings = ["--video", "--line", "60,0,60,128"] * (not options)
    assert track(blocks, "--format", "dataset", *drawings, *options)[0] == 0
    records, class_names = load_mot_dataset(output / "blocks.dataset.zip")
    assert class_names == ["person"] and [r["frame"] for r in records] == [1, 2, 3, 4, 5, 6]
    rows = [(r["frame"], a["track_id"], *a["bbox"][:2]) for r in records for a in r["annotations"]]
    assert np.array(rows) == pytest.approx(np.array(read_rows(output / "blocks.txt"))[:, :4])
    for record, path in zip(records, sorted(blocks.glob("img1/*")), strict=True):
        expected = cv2.imencode(".jpg", cv2.imread(str(path)))[1].tobytes()
        assert record["fps"] == 10 and Path(record["file_name"]).read_bytes() == expected
    assert utm("eval", output / "blocks.dataset.zip", output)[0] == 0


def test_sparse_detections_equal_a_detector_that_skips_the_other_frames(blocks, output, track):
    lines = (blocks / "det/det.txt").read_text().splitlines(keepends=True)
    (blocks / "det/det.txt").write_text("".join(line for line in lines if line[0] in "14"))
    results = []
    for options in (["--sparse"], ["--detect-every", "3"], []):
        assert track(blocks, "--overwrite", *options)[0] == 0
        results.append((output / "blocks.txt").read_text())
    assert results[0] == results[1] != results[2]
    (blocks / "det/det.txt").unlink()
    assert "--sparse needs det/det.txt or --detections" in track(blocks, "--sparse")[1]
