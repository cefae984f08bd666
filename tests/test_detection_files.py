import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from scenes import write_video
from utmtrack import InputError
from utmtrack.data.datasets.catalog import get_class_names, get_records
from utmtrack.io.detection_file import DetectionFile
from utmtrack.io.writers import WRITERS, WriterOptions
from utmtrack.structures import Tracks

FRAME_PATHS = {1: Path("img1/dawn.jpg"), 2: Path("img1/noon.jpg"), 4: Path("img1/dusk.jpg")}


def write_coco_results(path, image_ids, category_id=1, **sections):
    entries = [
        {"image_id": image_id, "category_id": category_id, "bbox": [index, 5, 9, 9], "score": 0.5}
        for index, image_id in enumerate(image_ids)
    ]
    path.write_text(json.dumps({"annotations": entries, **sections} if sections else entries))
    return path


@pytest.mark.parametrize(
    ("key", "values", "frame_paths", "expected"),
    [
        ("file_name", ["a/noon.jpg", "a\\dawn.jpg", "dusk.png"], FRAME_PATHS, [2, 4]),
        ("file_name", ["cam2_0003.jpg", "cam2_0001.jpg", "cam2_0007.jpg"], None, [3, 7]),
        ("file_name", ["frame_1.jpg", "frame_0.jpg", "frame_2.jpg"], None, [2, 3]),
        ("frame_id", [5, 4, 6], None, [5, 6]),
        ("frame_index", [1, 0, 2], None, [2, 3]),
    ],
)
def test_coco_images_give_the_frame_numbers(tmp_path, key, values, frame_paths, expected):
    images = [{"id": 90 - index, key: value} for index, value in enumerate(values)]
    path = write_coco_results(tmp_path / "a.json", [90, 88], images=images)
    detections = DetectionFile(path, ["person"], (), frame_paths=frame_paths)
    assert [detections[frame][:, 0].tolist() for frame in expected] == [[0], [1]]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["dawn.jpg", "night.jpg"], "no image named 'night'"),
        (["a/1.jpg", "b/1.jpg"], "are the same frame"),
        (["a.jpg", "b.jpg"], "no frame number"),
        (["dawn.jpg"], "image_id 2 is not in `images`"),
    ],
)
def test_coco_images_that_match_no_frame_raise(tmp_path, names, message):
    images = [{"id": index, "file_name": name} for index, name in enumerate(names, 1)]
    path = write_coco_results(tmp_path / "a.json", [1, 2], images=images)
    with pytest.raises(InputError, match=rf"a\.json.*{message}"):
        DetectionFile(path, ["person"], (), frame_paths=FRAME_PATHS)


def test_class_selection_never_drops_every_detection_silently(tmp_path):
    path = write_coco_results(tmp_path / "a.json", [1, 2], category_id=0)
    assert len(DetectionFile(path, ["person"], ["person"]).rows) == 2
    write_coco_results(path, [1, 2], category_id=3)
    with pytest.raises(InputError, match=r"none of its 2 detections .* they have: car"):
        DetectionFile(path, ["person"], ["person"])
    with pytest.raises(InputError, match=r"'cars' \(did you mean 'car'"):
        DetectionFile(path, ["person"], ["cars"])


@pytest.mark.parametrize(
    ("stems", "frame_paths"),
    [(["dawn", "dusk"], FRAME_PATHS), (["cam7_1", "cam7_4"], None), (["f_00", "f_03"], None)],
)
@pytest.mark.parametrize(
    ("names_file", "text"),
    [("labels/classes.txt", "cat\ndog\n"), ("data.yaml", "names:\n  0: cat\n  1: dog\n")],
)
def test_yolo_labels(tmp_path, stems, frame_paths, names_file, text):
    (tmp_path / "labels").mkdir()
    (tmp_path / names_file).write_text(text)
    (tmp_path / f"labels/{stems[0]}.txt").write_text("1 0.5 0.5 0.25 0.5\n0 0.5 0.5 1 1\n")
    (tmp_path / f"labels/{stems[1]}.txt").write_text("1 0.25 0.25 0.5 0.5 0.75\n")
    detections = DetectionFile(tmp_path / "labels", ["person"], ["dog"], (40, 80), frame_paths)
    assert detections.frames.tolist() == [1, 4]
    assert detections.rows.tolist() == [[30, 10, 50, 30, 1, 1], [0, 0, 40, 20, 0.75, 1]]


def test_yolo_polygons_raise(tmp_path):
    (tmp_path / "1.txt").write_text("0 .1 .1 .2 .1 .2 .2 .1 .2\n")
    with pytest.raises(InputError, match=r"1\.txt: expected rows of `class cx cy"):
        DetectionFile(tmp_path, ["person"], ())


def test_only_normalized_boxes_are_scaled(tmp_path):
    for row in ("0.25,-0.125,0.5,1.25", "20,-5,40,50"):
        (tmp_path / "a.txt").write_text(f"1,-1,{row},0.9\n1,-1,nan,0,0,0,0.9\n")
        detections = DetectionFile(tmp_path / "a.txt", ["person"], (), (40, 80))
        assert detections[1][0].tolist() == [20, -5, 60, 45, 0.9, 0]


@pytest.mark.parametrize("format_name", ["csv", "jsonl", "cvat"])
def test_written_results_are_read_back(tmp_path, utm, format_name):
    names, boxes = ["unused", '=a, "b"; c', "é"], [[5, 6, 15.5, 26], [-3, 2, 9, 12]]
    tracks = Tracks(
        ids=np.array([4, 9]),
        boxes=np.array(boxes),
        scores=np.array([0.5, 0]),
        classes=np.array([2, 1]),
        detection_indices=np.array([0, -1]),
        is_observed=np.array([True, False]),
    )
    path = tmp_path / f"clip{WRITERS[format_name].suffix}"
    writer = WRITERS[format_name](path, WriterOptions(names, 10))
    writer.write(SimpleNamespace(number=2, time=0.1), tracks)
    writer.close()

    detections = DetectionFile(path, ["person"], ())
    assert detections[2][:, :4].tolist() == boxes
    assert [detections.class_names[int(c)] for c in detections[2][:, 5]] == [names[2], names[1]]

    (tmp_path / "mot.txt").write_text("2,1,5,6,10.5,20\n2,2,-3,2,12,10\n")
    assert json.loads(utm("eval", path, tmp_path / "mot.txt", "--json")[1])["clip"]["HOTA"] == 100
    assert json.loads(utm("eval", path, path, "--json")[1])["COMBINED/é"]["HOTA"] == 100

    sequence = tmp_path / "sequence"
    (sequence / "gt").mkdir(parents=True)
    path.rename(sequence / f"gt/gt{path.suffix}")
    write_video(sequence / "clip.mp4", [np.zeros((32, 32, 3), np.uint8)] * 2)
    first, second = (record["annotations"] for record in get_records(str(sequence)))
    assert first == [] and [(a["track_id"], a["iscrowd"]) for a in second] == [(4, 0), (9, 0)]
    assert [a["bbox"] for a in second] == boxes
    dataset_names = get_class_names(str(sequence))
    assert [dataset_names[a["category_id"]] for a in second] == [names[2], names[1]]


def test_track_command_reads_yolo_labels_by_image_name(sequence, tmp_path, utm):
    (tmp_path / "yolo").mkdir()
    (tmp_path / "yolo/classes.txt").write_text("cat\nperson\n")
    rows = np.loadtxt(sequence / "gt/gt.txt", delimiter=",")
    for frame in range(1, 9):
        corners, sizes = np.hsplit(rows[rows[:, 0] == frame, 2:6] / [768, 576, 768, 576], 2)
        labels = np.c_[np.ones(len(sizes)), corners + sizes / 2, sizes]
        np.savetxt(tmp_path / f"yolo/{frame:06d}.txt", labels, "%.6g")
    options = ["--detections", tmp_path / "yolo", "--classes", "person", "--backend", "torch"]
    assert utm("track", sequence, "-o", tmp_path / "out", *options)[0] == 0
    assert json.loads(utm("eval", sequence, tmp_path / "out", "--json")[1])["walk"]["IDF1"] > 90
