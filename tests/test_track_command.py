"""`utm track` end to end."""

import csv
import itertools
import json
import os
import resource
import subprocess
import sys
import zipfile
from contextlib import contextmanager

import av
import cv2
import numpy as np
import pytest

from scenes import (
    DEMO,
    make_block_sequence,
    make_linear_sequence,
    read_demo_frames,
    write_sequence,
    write_video,
)
from utmtrack import Tracker, read_video
from video_helpers import load_shared_predictor, read_rows, share_predictors


@pytest.fixture(autouse=True)
def shared_predictors(monkeypatch):
    share_predictors(monkeypatch)


@pytest.fixture
def output(tmp_path):
    return tmp_path / "output"


@pytest.fixture
def tiny_sequence(tmp_path, monkeypatch):
    """A 128-pixel sequence that is tracked at that size, for tests that do not judge accuracy."""
    share_predictors(monkeypatch, "INPUT.MIN_SIZE_TEST", "128")
    return write_sequence(tmp_path / "data/walk", make_block_sequence(0, length=8))


@contextmanager
def limit_file_size(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_every_format_holds_the_same_tracks(sequence, output, utm):
    formats = ["--format", "csv", "--format", "jsonl", "--format", "cvat", "--video"]
    status, _, messages = utm("track", sequence.parent, "-o", output, *formats)
    assert status == 0 and "8/8" in messages
    scores = json.loads(utm("eval", sequence, output, "--json")[1])["walk"]
    assert scores["IDF1"] == 100 and scores["HOTA"] > 85

    expected = read_rows(output / "walk.txt")[:, :4]
    table = list(csv.DictReader((output / "walk.csv").read_text().splitlines()))
    assert (table[-1]["time"], table[-1]["class"]) == ("0.700", "person")
    lines = map(json.loads, (output / "walk.jsonl").read_text().splitlines())
    with zipfile.ZipFile(output / "walk.cvat.zip") as archive:
        assert archive.read("gt/labels.txt") == b"person\n"
        cvat = read_rows(archive.open("gt/gt.txt"))
    for rows in (
        [[float(row[key]) for key in ("frame", "id", "x1", "y1")] for row in table],
        [[line["frame"], t["id"], *t["box"][:2]] for line in lines for t in line["tracks"]],
        cvat[:, :4],
    ):
        np.testing.assert_allclose(rows, expected, atol=0.011)
    with av.open(output / "walk.mp4") as video:
        assert len(list(video.decode(video=0))) == 8
    assert len(list(output.glob("walk*"))) == 5


@pytest.mark.parametrize("model", ["utm-lite", "dman"])
def test_the_command_equals_the_python_interface(tiny_sequence, output, utm, model):
    utm("track", tiny_sequence, "-o", output, "--detect-every", 3, "--model", model)
    predictor = load_shared_predictor(model, None, None, ("INPUT.MIN_SIZE_TEST", "128"))
    tracker, boxes = Tracker(predictor, fps=10), []
    for t, (_, corners) in enumerate(make_block_sequence(0, length=8)):
        rows = np.c_[corners, [0.9] * 3]
        frame = cv2.imread(str(tiny_sequence / f"img1/{t + 1:06d}.jpg"))
        boxes += tracker.update(frame, None if t % 3 else rows).pred_boxes.tensor[:, :2].tolist()
    np.testing.assert_allclose(read_rows(output / "walk.txt")[:, 2:4], boxes, atol=0.011)


@pytest.mark.parametrize("model", ["utm-lite", "dman"])
def test_command_equals_the_api_on_degenerate_frames_and_boxes(tmp_path, utm, model):
    frames, boxes = map(list, zip(*make_linear_sequence(12), strict=True))
    boxes = [np.c_[rows[:, :4], [140, 90, 3]] for rows in boxes]
    boxes[0] = boxes[6] = np.zeros((0, 5))
    boxes[2] = np.r_[boxes[2], [[np.nan, 0, 9, 9, 1], [9, 9, 0, 0, 1], [-30, 500, 20, 620, 50]]]
    frames[3] = cv2.cvtColor(frames[3], cv2.COLOR_BGR2GRAY)
    frames[4] = cv2.cvtColor(frames[4], cv2.COLOR_BGR2BGRA)
    frames[6] = np.zeros_like(frames[6])
    frames[9:] = [frame[:400] for frame in frames[9:]]
    (directory := tmp_path / "hard é").mkdir()
    tracker, table, expected = Tracker(load_shared_predictor(model, None, None, ()), fps=2), [], []
    for number, (frame, rows) in enumerate(zip(frames, boxes, strict=True), 1):
        cv2.imwrite(str(directory / f"{number}.png"), frame)
        table += [[number, -1, x1, y1, x2 - x1, y2 - y1, score] for x1, y1, x2, y2, score in rows]
        tracks = tracker.update(frame, rows)
        corners = tracks.pred_boxes.tensor[:, :2].tolist()
        expected += [[number, i, *xy] for i, xy in zip(tracks.ID.tolist(), corners, strict=True)]
    np.savetxt(tmp_path / "boxes.txt", table, delimiter=",")
    options = ["--detections", tmp_path / "boxes.txt", "--fps", 2, "--model", model, "--video"]
    status, _, messages = utm("track", directory, "-o", tmp_path, *options)
    assert status == 0 and "2 boxes" in messages
    rows = read_rows(tmp_path / "hard é.txt")
    np.testing.assert_allclose(rows[:, :4], expected, atol=0.011)
    before, after = set(rows[rows[:, 0] < 10, 1]), set(rows[rows[:, 0] >= 10, 1])
    assert min(len(before), len(after)) >= 2 and not before & after


def test_options_override_the_sequences_detections(sequence, output, utm, tmp_path):
    lines = (sequence / "det/det.txt").read_text().splitlines()
    (tmp_path / "one.csv").write_text("\n".join(lines[::3]))
    (sequence / "det/det.txt").write_text("never read")
    assert (
        utm("track", sequence, "-o", output / "file", "--detections", tmp_path / "one.csv")[0] == 0
    )
    assert utm("track", sequence, "-o", output / "builtin", "--detector", "builtin")[0] == 0
    assert [
        len(set(read_rows(output / run / "walk.txt")[:, 1])) for run in ("file", "builtin")
    ] == [
        1,
        3,
    ]


def test_coco_results_with_classes_chosen_by_name(tiny_sequence, output, utm, tmp_path):
    annotations = [
        {"image_id": frame, "category_id": 1 + index % 3, "bbox": box, "score": score}
        for index, (frame, _, *box, score) in enumerate(
            read_rows(tiny_sequence / "det/det.txt").tolist()
        )
    ]
    path, options = tmp_path / "boxes.json", ["--format", "csv", "--overwrite"]
    path.write_text(json.dumps(annotations))
    utm(
        "track",
        tiny_sequence,
        "-o",
        output,
        "--detections",
        path,
        "--classes",
        "Person,car",
        *options,
    )
    assert {row["class"] for row in csv.DictReader((output / "walk.csv").open())} == {
        "person",
        "car",
    }
    assert (
        "no class 'cra'"
        in utm(
            "track", tiny_sequence, "-o", output, "--detections", path, "--classes", "cra", *options
        )[2]
    )

    path.write_text(
        json.dumps({"annotations": annotations, "categories": [{"id": 1, "name": "=1+1"}]})
    )
    utm("track", tiny_sequence, "-o", output, "--detections", path, *options)
    assert {row["class"] for row in csv.DictReader((output / "walk.csv").open())} == {
        "'=1+1",
        "2",
        "3",
    }


@pytest.mark.parametrize("options", [["--classes", "dog"], ["--model", "dman"]])
def test_default_detector_is_the_hub_model_if_builtin_does_not_apply(
    output, utm, monkeypatch, options
):
    monkeypatch.setattr("utmtrack.pipeline.runner.HUB_DETECTOR", str(DEMO.parent))
    status, _, message = utm("track", DEMO, "-o", output, *options)
    assert status == 1 and f"cannot load the detector {str(DEMO.parent)!r}" in message


def test_people_in_the_demo_keep_their_ids(output, utm):
    assert DEMO.stat().st_size < 1.5e6
    assert utm("track", DEMO, "-o", output)[0] == 0
    rows = read_rows(output / "pets.txt")

    def get_id_at(frame, x, y):
        near = rows[rows[:, 0] == frame]
        distances = np.hypot(*(near[:, 2:4] + near[:, 4:6] / 2 - (x, y)).T)
        assert distances.min() < 20
        return near[distances.argmin(), 1]

    # Model-labelled positions of three people, before and after they cross behind the lamp post.
    people = [((397, 227), (635, 318)), ((549, 221), (94, 185)), ((705, 290), (233, 226))]
    ids = [(get_id_at(10, *before), get_id_at(71, *after)) for before, after in people]
    assert all(before == after for before, after in ids) and len(set(ids)) == 3


@pytest.mark.parametrize("model", ["utm-lite", "dman"])
def test_attention_is_drawn(tiny_sequence, output, utm, model):
    command = [
        "attention",
        tiny_sequence,
        tiny_sequence / "gt/gt.txt",
        "-o",
        output / "a.png",
        "--model",
        model,
    ]
    assert utm(*command)[0] == 0 and cv2.imread(str(output / "a.png")).std() > 20
    assert "track 9 needs at least two boxes" in utm(*command, "--id", 9)[2]


def test_inputs_and_earlier_results_are_not_lost(tmp_path, utm):
    video = write_video(tmp_path / "clip.mp4", [frame for frame, _ in make_linear_sequence(2)])
    before, boxes = video.read_bytes(), tmp_path / "clip.txt"
    boxes.write_text("1,-1,1,1,9,9,1\n")
    for options in (["--video"], ["--detections", boxes]):
        status, _, message = utm("track", video, "-o", tmp_path, "--overwrite", *options)
        assert status == 1 and "is an input" in message
    assert video.read_bytes() == before
    video.write_text("no video")
    status, _, message = utm("track", video, "-o", tmp_path, "--overwrite", "--detector", "builtin")
    assert status == 1 and "clip.mp4: cannot be opened" in message
    assert boxes.read_text() == "1,-1,1,1,9,9,1\n"


@pytest.mark.parametrize("offline", [[], ["--offline"]])
def test_ctrl_c_saves_the_tracks_so_far_and_a_rerun_finishes(
    tiny_sequence, output, utm, monkeypatch, offline
):
    def track(self, *arguments):
        if next(frame_indices) == 5:
            raise KeyboardInterrupt
        return original(self, *arguments)

    original, frame_indices = Tracker.track, itertools.count()
    with monkeypatch.context() as patch:
        patch.setattr(Tracker, "track", track)
        status, _, message = utm("track", tiny_sequence, "-o", output, "--video", *offline)
    assert status == 130 and "stopped after frame 5" in message
    with av.open(output / "walk.mp4") as video:
        assert len(list(video.decode(video=0))) == read_rows(output / "walk.txt")[:, 0].max() == 5
    assert "is partial" in utm("eval", tiny_sequence, output)[2]
    assert utm("track", tiny_sequence, "-o", output, "--video", *offline)[0] == 0
    assert len(read_rows(output / "walk.txt")) == 24 and not (output / "walk.unfinished").exists()


@pytest.mark.parametrize("free_bytes", [0, 1000])
def test_a_video_that_fills_the_disk_is_an_error_and_stays_unfinished(
    tiny_sequence, output, utm, free_bytes
):
    utm("track", tiny_sequence, "-o", output / "warm", "--video")
    assert (output / "warm/walk.mp4").stat().st_size > free_bytes + 1500
    with limit_file_size(free_bytes + 1500):
        status, _, message = utm("track", tiny_sequence, "-o", output, "--video")
    assert status == 1 and "too large" in message and (output / "walk.unfinished").exists()
    assert len(read_rows(output / "walk.txt")) >= 3


def test_truncated_video_leaves_its_tracks_and_a_playable_video(tmp_path, utm):
    path = write_video(tmp_path / "a.mkv", read_demo_frames()[:20], codec="mpeg4")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    status, _, message = utm("track", path, "-o", tmp_path, "--video")
    last = int(read_rows(tmp_path / "a.txt")[:, 0].max())
    assert status == 1 and "cut off" in message and f"stopped after frame {last};" in message
    assert 3 < last == len(list(read_video(tmp_path / "a.mp4"))) < 20


def test_offline_tracks_are_saved_if_encoding_fails(tiny_sequence, output, utm, monkeypatch):
    def write(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("utmtrack.io.video.VideoWriter.write", write)
    assert utm("track", tiny_sequence, "-o", output, "--offline", "--video")[0] == 1
    assert len(read_rows(output / "walk.txt")) == 24


def test_detections_past_the_end_of_a_video_file_are_named(sequence, output, utm, tmp_path):
    video = write_video(tmp_path / "short.mp4", [frame for frame, _ in make_linear_sequence(2)])
    status, _, message = utm("track", video, "-o", output, "--detections", sequence / "det/det.txt")
    assert status == 1 and "det.txt, line 7: the frame number is past the last frame (2)" in message


def test_too_many_boxes_raise_with_file_and_frame(tiny_sequence, output, utm):
    (tiny_sequence / "det/det.txt").write_text("2,-1,1,1,9,9,1\n" * 10_001)
    assert "det.txt, frame 2: 10,001 detections" in utm("track", tiny_sequence, "-o", output)[2]


def test_oversized_detection_file_is_refused_unread(tiny_sequence, output, utm, monkeypatch):
    monkeypatch.setattr("utmtrack.io.files.MAX_FILE_BYTES", 1000)
    monkeypatch.setattr("utmtrack.pipeline.runner.hash_files", lambda _: pytest.fail("hashed"))
    (tiny_sequence / "det/det.txt").write_text("2,-1,1,1,9,9,1\n" * 100)
    assert "det.txt: larger than the limit" in utm("track", tiny_sequence, "-o", output)[2]


def test_full_disk_leaves_complete_rows(tiny_sequence, output, utm):
    utm("track", tiny_sequence, "-o", output / "warm")
    with limit_file_size(500):
        status, _, message = utm("track", tiny_sequence, "-o", output)
    assert status == 1 and "stopped after frame 3" in message
    assert read_rows(output / "walk.txt").shape == (9, 10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "TRACKER.NOPE", "1"], "no setting TRACKER.NOPE"),
        (["--set", "TRACKER.LOST_SECONDS", "high"], "cannot set TRACKER.LOST_SECONDS"),
        (
            ["--device", "cpu", "--set", "MODEL.INT8_RANGES", "[['stem', 0, 1]]"],
            "no convolution 'stem'",
        ),
        (["--model", "none.safetensors"], "none.safetensors: no such model file"),
        (["--detections", "none.txt"], "none.txt: No such file"),
        (["--model", "dman", "--detector", "builtin"], "no builtin detector"),
        (["--device", "abacus"], "abacus"),
    ],
)
def test_bad_options_are_named(tiny_sequence, output, utm, options, message):
    status, _, messages = utm("track", tiny_sequence, "-o", output, *options)
    assert status == 1 and message in messages and not output.exists()


def test_two_workers_equal_one_despite_a_bad_video(tmp_path, utm):
    for length in (3, 4, 8):
        write_sequence(tmp_path / "data" / f"walk{length}", make_block_sequence(0, length))
    (tmp_path / "data/bad.mp4").write_text("no video")
    command = [
        "track",
        tmp_path / "data",
        "--backend",
        "torch",
        "--set",
        "INPUT.MIN_SIZE_TEST",
        "128",
    ]
    assert utm(*command, "-o", tmp_path / "one")[0] == 1
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    run = subprocess.run(
        [*torchrun, "-m", "utmtrack", *command, "-o", tmp_path / "two"],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 1 and run.stderr.count("Wrote") == 3, run.stderr
    one, two = (
        {p.name: p.read_text() for p in (tmp_path / name).glob("*.txt")} for name in ("one", "two")
    )
    assert one == two and len(one) == 3


def test_help_and_eval_need_no_torch_and_a_missing_detectron2_is_explained(sequence, output):
    def run(*arguments):
        script = """if True:
            import sys
            if sys.argv[1] != "eval":
                sys.modules.update(torch=None, detectron2=None)
            from utmtrack.cli import main
            status = main()
            sys.exit(2 if sys.modules.get("torch") else status)
        """
        return subprocess.run(
            [sys.executable, "-c", script, *arguments], capture_output=True, text=True
        )

    assert "--detect-every" in run("track", "--help").stdout
    assert run("eval", sequence, sequence / "gt/gt.txt").returncode == 0
    assert "conda install -c conda-forge detectron2" in run("track", sequence, "-o", output).stderr
