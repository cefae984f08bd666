import json
import re
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import trackeval

from utmtrack.evaluation.events import find_events
from utmtrack.evaluation.metrics import Comparison, compute_scores, read_comparisons
from utmtrack.evaluation.report import count_tracked_by_occlusion
from utmtrack.io.ground_truth import read_ground_truth
from utmtrack.io.mot_format import MotTable

LENGTH = 25


def write_random_scene(root, name, rng):
    """Write people and distractors, and results with misses, noise and id switches."""
    ground_truth, results = [], []
    for person in range(1, 11):
        class_id = rng.choice([1, 1, 1, 1, 2, 3, 6, 7, 8, 12])
        start, speed, track = rng.uniform(0, 120, 2), rng.normal(0, 1.5, 2), person
        for frame in range(rng.integers(3, 10), rng.integers(12, LENGTH)):
            box = np.r_[start + frame * speed, 30, 60]
            ground_truth.append(
                [frame, person, *box, class_id == 1 and rng.random() < 0.95, class_id, rng.random()]
            )
            track += 20 * (rng.random() < 0.1)
            if rng.random() < 0.85:
                results.append([frame, track, *box + rng.normal(0, 3, 4), 1, -1, -1, -1])
    (root / "truth" / name / "gt").mkdir(parents=True)
    (root / "results").mkdir(exist_ok=True)
    np.savetxt(root / "truth" / name / "gt/gt.txt", ground_truth, "%.6g", ",")
    np.savetxt(root / "results" / f"{name}.txt", results, "%.6g", ",")


@pytest.mark.parametrize("benchmark", ["MOT17", "MOT20"])
@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_trackeval(tmp_path, utm, benchmark, seed):
    names, rng = [f"{benchmark}-01", f"{benchmark}-02"], np.random.default_rng(seed)
    for name in names:
        write_random_scene(tmp_path, name, rng)
    scores = json.loads(utm("eval", tmp_path / "truth", tmp_path / "results", "--json")[1])

    dataset = trackeval.datasets.MotChallenge2DBox(
        {
            "GT_FOLDER": tmp_path / "truth",
            "TRACKERS_FOLDER": tmp_path,
            "TRACKERS_TO_EVAL": ["results"],
        }
        | {"TRACKER_SUB_FOLDER": "", "SKIP_SPLIT_FOL": True, "BENCHMARK": benchmark}
        | {"SEQ_INFO": dict.fromkeys(names, LENGTH)}
    )
    official = run_trackeval(dataset)
    for name, results in official.items():
        assert_equal_scores(scores[name.removesuffix("_SEQ")], results["pedestrian"])


def run_trackeval(dataset):
    evaluator = trackeval.Evaluator(
        {"PLOT_CURVES": False, "OUTPUT_SUMMARY": False, "OUTPUT_DETAILED": False}
    )
    metrics = [trackeval.metrics.HOTA(), trackeval.metrics.CLEAR(), trackeval.metrics.Identity()]
    return evaluator.evaluate([dataset], metrics)[0][dataset.get_name()]["results"]


def assert_equal_scores(scores, trackeval_results):
    official = {k: np.mean(v) for part in trackeval_results.values() for k, v in part.items()}
    for key, value in scores.items():
        expected = official.get(key, official.get(f"CLR_{key}"))
        assert value == pytest.approx(expected * (1 if isinstance(value, int) else 100)), key


def write_bdd_and_csv(directory, rows):
    """Write rows of frame, id, class, iscrowd, x1, y1, x2, y2 in both formats."""
    frames = [{"index": index, "labels": []} for index in range(LENGTH)]
    for frame, track_id, name, is_crowd, *box in rows:
        label = {"id": track_id, "category": name, "attributes": {"Crowd": is_crowd}}
        label["box2d"] = dict(zip(("x1", "y1", "x2", "y2"), box, strict=True))
        frames[frame - 1]["labels"].append(label)
    directory.mkdir()
    (directory / "a.json").write_text(json.dumps(frames))
    lines = ["frame,id,class,iscrowd,x1,y1,x2,y2", *(",".join(map(str, row)) for row in rows)]
    directory.with_suffix(".csv").write_text("\n".join(lines))


@pytest.mark.parametrize("seed", range(3))
def test_classes_and_crowd_regions_equal_trackeval_on_bdd(tmp_path, utm, seed):
    rng, names = np.random.default_rng(seed), ["car", "pedestrian"]
    ground_truth = [(frame, 99, "car", 1, 0, 0, 90, 200) for frame in range(1, 15)]
    results = []
    for object_id in range(12):
        start, velocity = rng.uniform(0, 120, 2), rng.normal(0, 1.5, 2)
        for frame in range(rng.integers(1, 10), rng.integers(12, LENGTH)):
            box = np.tile(start + frame * velocity, 2) + np.array([0, 0, 30, 60])
            if object_id < 9:
                ground_truth.append((frame, object_id, names[object_id % 2], 0, *box.tolist()))
            name = names[(object_id + (rng.random() < 0.2)) % 2]
            track_id = object_id + 20 * (frame > 3 * object_id)
            results.append((frame, track_id, name, 0, *rng.normal(box, 3).tolist()))
    write_bdd_and_csv(tmp_path / "labels", ground_truth)
    write_bdd_and_csv(tmp_path / "results", results)
    output = utm("eval", tmp_path / "labels.csv", tmp_path / "results.csv", "--json")[1]

    dataset = trackeval.datasets.BDD100K(
        {"GT_FOLDER": tmp_path / "labels", "TRACKERS_FOLDER": tmp_path, "TRACKER_SUB_FOLDER": ""}
        | {"TRACKERS_TO_EVAL": ["results"], "CLASSES_TO_EVAL": names}
    )
    dataset.use_super_categories = False
    official, scores = run_trackeval(dataset)["COMBINED_SEQ"], json.loads(output)
    assert_equal_scores(scores["COMBINED"], official["cls_comb_det_av"])
    for name in names:
        assert_equal_scores(scores[f"COMBINED/{name}"], official[name])


def test_a_car_on_a_person_is_no_match(tmp_path, utm):
    (tmp_path / "gt.txt").write_text("1,1,5,5,9,9,1,1,1\n1,2,50,5,9,9,1,1,1\n")
    results = tmp_path / "results.csv"
    results.write_text("frame,id,x,y,w,h,class\n1,1,5,5,9,9,car\n1,2,50,5,9,9,Person\n")
    _, output, messages = utm("eval", tmp_path / "gt.txt", results, "--json")
    assert json.loads(output)["COMBINED"]["FN"] == 1 and "not scored: {'car': 1}" in messages
    (comparison,) = read_comparisons(tmp_path / "gt.txt", results)
    assert find_events(comparison).result_rows.tolist() == [-1, 1]


def test_results_with_classes_are_preferred_for_several_classes(tmp_path, utm):
    (tmp_path / "a/gt").mkdir(parents=True)
    (tmp_path / "a/gt/labels.txt").write_text("cat\ndog\n")
    (tmp_path / "a/gt/gt.txt").write_text("1,1,5,5,9,9,1,1,1\n")
    (tmp_path / "a.txt").write_text("1,1,5,5,9,9,1\n")
    assert "all classes are scored as one" in utm("eval", tmp_path / "a", tmp_path)[2]
    (tmp_path / "a.csv").write_text("frame,id,x,y,w,h,class\n1,1,5,5,9,9,dog\n")
    scores = json.loads(utm("eval", tmp_path / "a", tmp_path, "--json")[1])
    assert (scores["COMBINED/cat"]["FN"], scores["COMBINED/dog"]["FP"]) == (1, 1)


def test_20000_ids_are_scored_in_little_memory(tmp_path):
    # Each object has two frames and overlaps the next, so all ids form one connected component.
    count = 20_000
    ids, steps = np.divmod(np.arange(2 * count), 2)
    frames, lefts = ids // 50 + steps + 1, ids % 50 * 8
    rows = np.c_[frames, ids, lefts, np.tile([0, 10, 10, 1], (2 * count, 1))]
    rows = rows[np.argsort(frames, kind="stable")]
    np.savetxt(tmp_path / "gt.txt", rows, "%d", ",")
    # Every second object changes its id after its first frame.
    rows[:, 1] += count * ((rows[:, 1] % 2 == 1) & (rows[:, 0] > rows[:, 1] // 50 + 1))
    results = MotTable(Path(), rows.astype(float), np.arange(len(rows)))
    comparison = Comparison("a", read_ground_truth(tmp_path / "gt.txt"), results)
    tracemalloc.start()
    scores = compute_scores([comparison])["a"]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 50e6
    assert [scores[key] for key in ("DetA", "AssA", "IDF1", "IDSW")] == [100, 75, 75, count / 2]


def test_normalized_results_are_scaled_by_the_image_size(sequence, tmp_path, utm):
    rows = np.loadtxt(sequence / "gt/gt.txt", delimiter=",")
    rows[:, 2:6] /= [768, 576, 768, 576]
    np.savetxt(tmp_path / "walk.txt", rows, "%.6f", ",")
    assert json.loads(utm("eval", sequence, tmp_path, "--json")[1])["walk"]["HOTA"] == 100
    (tmp_path / "labels.csv").write_text("1,1,5,5,9,9\n")
    assert "normalized" in utm("eval", tmp_path / "labels.csv", tmp_path / "walk.txt")[2]


def test_huge_and_zero_ids_and_an_empty_result(tmp_path, utm):
    ground_truth, results = tmp_path / "truth.txt", tmp_path / "results.txt"
    ground_truth.write_text("1,0,0,0,9,9,1\n90000000,0,0,0,9,9,1\n")
    results.write_text("1,1000000000000,0,0,9,9,1\n90000000,1000000000000,0,0,9,9,1\n")
    assert json.loads(utm("eval", ground_truth, results, "--json")[1])["truth"]["HOTA"] == 100
    results.write_text("")
    scores = json.loads(utm("eval", ground_truth, results, "--json")[1])["COMBINED"]
    assert (scores["HOTA"], scores["FN"]) == (0, 2)


def test_a_directory_named_gt_may_hold_a_file_for_each_sequence(sequence, tmp_path, utm):
    (tmp_path / "gt").mkdir()
    (tmp_path / "plot.png").touch()
    (tmp_path / "gt/a.counts.csv").write_text("line,class,direction,count\n")
    (tmp_path / "gt/a.txt").write_text((sequence / "gt/gt.txt").read_text())
    for path in ("gt", "gt/a.txt"):
        assert (
            json.loads(utm("eval", tmp_path / path, tmp_path / "gt", "--json")[1])["a"]["IDF1"]
            == 100
        )


def test_a_cvat_export_scores_with_classes_of_its_own(tmp_path, utm):
    (tmp_path / "gt").mkdir()
    (tmp_path / "gt/labels.txt").write_text("cat\ndog\n")
    (tmp_path / "gt/gt.txt").write_text("1,1,5,6,7,8,1,2,1.0\n1,2,50,6,7,8,1,1,1.0\n")
    (tmp_path / "found.txt").write_text("1,9,5,6,7,8,1\n")
    scores = json.loads(utm("eval", tmp_path, tmp_path / "found.txt", "--json")[1])["COMBINED"]
    assert (scores["FN"], scores["FP"], scores["MOTA"]) == (1, 0, 50)


def test_missing_and_overlong_results_are_errors(sequence, tmp_path, utm):
    status, _, message = utm("eval", sequence.parent, tmp_path)
    assert status == 1 and "no results for sequence walk" in message
    (tmp_path / "walk.txt").write_text("1,1,0,0,9,9,1\n9,1,0,0,9,9,1\n")
    status, _, message = utm("eval", sequence.parent, tmp_path)
    assert (
        status == 1 and "walk.txt, line 2: the frame number is past the last frame (8)" in message
    )


@pytest.fixture
def switched(sequence, tmp_path):
    """Results that lose person 1 in frame 8, and give person 2 a new id from frame 5."""
    rows = np.loadtxt(sequence / "gt/gt.txt", delimiter=",")
    rows[(rows[:, 1] == 2) & (rows[:, 0] >= 5), 1] = 77
    (tmp_path / "<b>run").mkdir()
    np.savetxt(tmp_path / "<b>run/walk.txt", rows[(rows[:, 1] != 1) | (rows[:, 0] < 8)], "%g", ",")
    return tmp_path / "<b>run"


def test_events_name_the_switch_and_the_miss(sequence, switched):
    (comparison,) = read_comparisons(sequence, switched)
    events, rows = find_events(comparison), comparison.ground_truth.table.values[:, :2]
    assert rows[events.rows[events.switches]].tolist() == [[5, 2]]
    assert rows[events.rows[events.result_rows < 0]].tolist() == [[8, 1]]
    assert count_tracked_by_occlusion([(comparison, events)]) == [(23, 24)] + [(0, 0)] * 9


def test_report_is_self_contained_and_shows_names_as_text(sequence, switched, tmp_path, utm):
    report = tmp_path / "report.html"
    assert (
        utm("eval", sequence, switched, "--report", report, "--beside", sequence / "gt/gt.txt")[0]
        == 0
    )
    page = report.read_text()
    assert "frame 5: object 2 goes from id 2 to 77" in page
    assert "&lt;b&gt;run" in page and "<b>run" not in page
    assert [link[:10] for link in re.findall(r'(?:src|href)="(.*?)"', page)] == ["data:image"]


def test_submission_holds_one_ten_column_file_for_each_sequence(sequence, switched, tmp_path, utm):
    assert utm("submit", sequence.parent, switched, "-o", tmp_path / "out.zip")[0] == 0
    with zipfile.ZipFile(tmp_path / "out.zip") as archive:
        assert archive.namelist() == ["walk.txt"]
        assert np.loadtxt(archive.open("walk.txt"), delimiter=",").shape == (23, 10)
    assert utm("submit", sequence.parent, tmp_path, "-o", tmp_path / "none.zip")[0] == 1
    assert not (tmp_path / "none.zip").exists()


def test_submission_packs_train_and_test_together(tmp_path, utm):
    root, archive_path = tmp_path / "MOT17", tmp_path / "out.zip"
    for split, name in [("train", "MOT17-02-DPM"), ("test", "MOT17-01-DPM")]:
        (root / split / name).mkdir(parents=True)
        (root / split / name / "seqinfo.ini").write_text("[Sequence]\nseqLength=2\n")
        (tmp_path / f"{name}.txt").write_text("1,1,5,5,9,9,1\n")
    for directories in ([root], [root / "train", root / "test"]):
        assert utm("submit", *directories, tmp_path, "-o", archive_path)[0] == 0
        with zipfile.ZipFile(archive_path) as archive:
            assert archive.namelist() == ["MOT17-02-DPM.txt", "MOT17-01-DPM.txt"]
    assert "2 sequences" in utm("submit", root, root / "test", tmp_path, "-o", archive_path)[2]
