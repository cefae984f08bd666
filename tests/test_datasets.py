import importlib
import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import Boxes, Instances

from scenes import make_block_sequence, write_sequence, write_video
from utmtrack import InputError, add_utm_config, register_mot_dataset
from utmtrack.data.datasets import builtin, register_crowdhuman
from utmtrack.data.datasets.catalog import (
    check_class_names,
    get_class_names,
    get_records,
    resolve_class_names,
)
from utmtrack.evaluation.evaluator import TrackingEvaluator


def test_builtin_halves_share_no_frame(tmp_path, monkeypatch):
    write_sequence(tmp_path / "MOT17/train/MOT17-02-DPM", make_block_sequence(0, length=10))
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    for name in [name for name in DatasetCatalog if re.match("mot|crowdh|market|cuhk|lite", name)]:
        DatasetCatalog.remove(name)
    importlib.reload(builtin)
    first, second = (
        [r["frame"] for r in DatasetCatalog.get(f"mot17_{half}_half")] for half in ("train", "val")
    )
    assert (first, second) == ([1, 2, 3, 4, 5, 6], [7, 8, 9, 10])
    with pytest.raises(InputError, match="MOT20/train: no such directory"):
        DatasetCatalog.get("mot20_train")


def test_mot17_classes_become_people_ignore_regions_or_background(tmp_path):
    directory = write_sequence(tmp_path / "video", make_block_sequence(0, length=1))
    rows = ["1,1,5,6,7,8,1,1,0.5", "1,2,5,6,7,8,0,7,1", "1,3,5,6,7,8,0,3,1", "1,4,5,6,7,8,0,1,1"]
    (directory / "gt/gt.txt").write_text("\n".join([*rows, "1,5,5,6,7,8,0,9,1"]))  # an occluder
    register_mot_dataset("classes", directory)
    annotations = DatasetCatalog.get("classes")[0]["annotations"]
    assert [(a["track_id"], a["iscrowd"]) for a in annotations] == [(1, 0), (2, 1), (3, 1), (4, 1)]
    assert (annotations[0]["bbox"], annotations[0]["visibility"]) == ([5, 6, 12, 14], 0.5)

    register_mot_dataset("vehicles", directory, with_vehicles=True)
    annotations = DatasetCatalog.get("vehicles")[0]["annotations"]
    names = MetadataCatalog.get("vehicles").thing_classes
    objects = {a["track_id"]: names[a["category_id"]] for a in annotations if not a["iscrowd"]}
    assert objects == {1: "person", 3: "car"} and len(annotations) == 4


def test_cvat_export_with_a_video_instead_of_frames(tmp_path):
    (tmp_path / "gt").mkdir()
    (tmp_path / "gt/labels.txt").write_text("cat\ndog\n")
    # Class 2 is a distractor in MOT17, and boxes outside any track all have the id -1.
    (tmp_path / "gt/gt.txt").write_text(
        "1,1,5,6,7,8,1,2,1.0\n3,-1,5,6,7,8,1,1,1.0\n3,-1,50,6,7,8,1,1,1.0\n"
    )
    write_video(tmp_path / "clip.mp4", [frame for frame, _ in make_block_sequence(0, length=3)])
    records = get_records(str(tmp_path))
    assert get_class_names(str(tmp_path)) == ["cat", "dog"]
    assert [[a["category_id"] for a in r["annotations"]] for r in records] == [[1], [], [0, 0]]
    assert cv2.imread(records[2]["file_name"]).shape == (128, 128, 3) and records[0]["fps"] == 10


def write_coco(directory, frame_key, track_key):
    directory.mkdir()
    content = {"images": [], "annotations": [], "categories": [{"id": 7, "name": "Person"}]}
    for index, (frame, boxes) in reversed(list(enumerate(make_block_sequence(0, length=4)))):
        cv2.imwrite(str(directory / f"{index}.png"), frame)
        content["images"].append(
            {"id": index, "file_name": f"{index}.png", "video_id": 1, frame_key: index}
        )
        for track, (x, y, *_) in enumerate(boxes):
            annotation = {
                "image_id": index,
                "category_id": 7,
                "bbox": [x, y, 16, 40],
                track_key: f"t{track}" if track_key == "instance_id" else track,
            }
            content["annotations"].append(annotation | {"id": len(content["annotations"])})
    videos = {"videos": [{"id": 1, "name": "clip"}]} if frame_key else {}
    (directory / "labels.json").write_text(json.dumps(content | videos))
    return str(directory / "labels.json")


@pytest.mark.parametrize("keys", [("frame_id", "instance_id"), ("frame_index", "track_id")])
def test_coco_videos_have_frame_numbers_and_track_ids(tmp_path, keys):
    name = write_coco(tmp_path / "coco", *keys)
    records = get_records(name)
    assert [record["frame"] for record in records] == [1, 2, 3, 4]
    assert len({a["track_id"] for record in records for a in record["annotations"]}) == 3


@pytest.mark.parametrize(
    ("section", "key", "value", "message"),
    [
        ("annotations", "image_id", "3", "image_id, '3', is not in `images`"),
        ("images", "id", 0, "the image id 0 occurs 2 times"),
        ("images", "frame_id", 0, r"\(1, 0\) occurs 2 times"),
        ("videos", "fps", -1, "fps > 0 for video 'clip', got -1"),
        ("images", "video_id", 2, "video_id, 2, is not in `videos`"),
    ],
)
def test_inconsistent_coco_entries_raise(tmp_path, section, key, value, message):
    path = Path(write_coco(tmp_path / "coco", "frame_id", "track_id"))
    content = json.loads(path.read_text())
    content[section][0][key] = value
    path.write_text(json.dumps(content))
    with pytest.raises(InputError, match=rf"labels\.json: .*{message}"):
        get_records(str(path))


def test_crowdhuman(tmp_path):
    boxes = [
        {"tag": "person", "fbox": [0, 0, 10, 40], "vbox": [0, 0, 10, 10], "extra": {}},
        {"tag": "person", "fbox": [0, 0, 10, 40], "vbox": [0, 0, 10, 40], "extra": {"ignore": 1}},
        {"tag": "mask", "fbox": [0, 0, 10, 40], "vbox": [0, 0, 10, 40]},
    ]
    path = tmp_path / "annotation_train.odgt"
    path.write_text(json.dumps({"ID": "273271,1a0d", "gtboxes": boxes}) + "\n\n")
    register_crowdhuman("crowd", path, tmp_path)
    (record,) = DatasetCatalog.get("crowd")
    assert record["file_name"] == str(tmp_path / "273271,1a0d.jpg")
    assert [(a["iscrowd"], a["visibility"]) for a in record["annotations"]] == [
        (0, 0.25),
        (1, 1),
        (1, 1),
    ]
    path.write_text("\n{}")
    with pytest.raises(InputError, match="odgt, line 2"):
        DatasetCatalog.get("crowd")


def write_cvat_labels(directory, frames):
    """One box per frame, whose left edge is the frame number in the file."""
    (directory / "gt").mkdir(parents=True)
    (directory / "gt/labels.txt").write_text("cat\n")
    (directory / "gt/gt.txt").write_text("".join(f"{n},1,{n},5,9,9,1,1,1\n" for n in frames))


def get_brightness_and_left_edges(records):
    return [
        (cv2.imread(r["file_name"]).mean().round(-1) / 20, [a["bbox"][0] for a in r["annotations"]])
        for r in records
    ]


@pytest.mark.parametrize("is_archive", [False, True])
@pytest.mark.parametrize(
    ("stems", "frames", "expected"),
    [
        ([1, 2, 4, 5], [1, 2, 4, 5], [[1], [2], [4], [5]]),
        ([1, 2, 4, 5], [1, 2, 3, 4], [[1], [2], [4], []]),
        ([0, 1, 2], [0, 1, 2], [[0], [1], [2]]),
        ([0, 1, 2], [1, 2], [[], [1], [2]]),
        ([0, 1, 2], [1, 2, 3], [[1], [2], [3]]),
    ],
)
def test_cvat_labels_belong_to_the_image_of_their_number(
    tmp_path, stems, frames, expected, is_archive
):
    path = tmp_path / "export"
    write_cvat_labels(path, frames)
    (path / "img1").mkdir()
    for stem in stems:
        cv2.imwrite(str(path / f"img1/{stem:06d}.png"), np.full((16, 16), 20 * stem, np.uint8))
    records = get_records(shutil.make_archive(path, "zip", path) if is_archive else str(path))
    assert get_brightness_and_left_edges(records) == list(zip(stems, expected, strict=True))


def test_an_undecodable_frame_does_not_shift_labels(tmp_path, caplog):
    write_cvat_labels(tmp_path, range(1, 7))
    frames = [np.full((16, 16, 3), 20 * number, np.uint8) for number in range(1, 7)]
    path = write_video(tmp_path / "a.avi", frames, codec="png", pixels="rgb24")
    parts = path.read_bytes().split(b"IHDR")
    path.write_bytes(b"IHDR".join(parts[:3]) + b"IDAT" + b"IHDR".join(parts[3:]))
    records = get_records(str(tmp_path))
    assert get_brightness_and_left_edges(records) == [(n, [n]) for n in (1, 2, 4, 5, 6)]
    assert "starting with frame 3" in caplog.text


def test_sequences_without_images_register(tmp_path):
    write_cvat_labels(tmp_path / "a", [1, 4])
    (tmp_path / "a/det").mkdir()
    (tmp_path / "a/det/det.txt").write_text("4,-1,0.5,0.5,0.25,0.25,0.9\n")
    info = "[Sequence]\nimDir=img1\nframeRate=5\nseqLength=4\nimWidth=80\nimHeight=40\n"
    (tmp_path / "a/seqinfo.ini").write_text(info)
    register_mot_dataset("boxes_only", tmp_path, half="second")
    metadata = MetadataCatalog.get("boxes_only")
    assert (metadata.root, metadata.half) == (tmp_path, "second")
    (record,) = get_records("boxes_only")
    assert [record.get(key) for key in ("file_name", "frame", "fps", "width")] == [None, 4, 5, 80]
    assert record["detections"].tolist() == [[40, 20, 60, 30, 0.9]]
    assert [len(record["annotations"]) for record in get_records(str(tmp_path))] == [1, 0, 0, 1]
    (tmp_path / "a/seqinfo.ini").write_text("[Sequence]\nseqLength=4\n")
    with pytest.raises(InputError, match="imWidth"):
        get_records(str(tmp_path))


def test_misspelt_dataset_and_class_names_get_a_suggestion(tmp_path):
    name = write_coco(tmp_path / "coco", "", "")
    for typo, expected in [("mot17_trian", "mot17_train"), (name[:-1], name)]:
        with pytest.raises(InputError, match=re.escape(f"did you mean {expected!r}")):
            get_records(typo)
    get_records(name)
    check_class_names(["Person"], [name])
    with pytest.raises(InputError, match=r"CLASS_NAMES.*'persn' \(did you mean 'person'"):
        check_class_names(["person", "persn"], [name])


def test_resolving_class_names_does_not_read_a_dataset_twice():
    reads = []
    DatasetCatalog.register("counted", lambda: reads.append(1) or [{"annotations": []}])
    cfg = get_cfg()
    add_utm_config(cfg)
    cfg.DATASETS.TRAIN, cfg.MODEL.ROI_HEADS.CLASS_NAMES = ("counted",), []
    assert resolve_class_names(cfg).MODEL.ROI_HEADS.CLASS_NAMES == ["person"]
    assert get_records("counted") and len(reads) == 1


def test_evaluator_scores_each_class_and_skips_crowd_regions(tmp_path):
    objects = [(1, [0, 0, 9, 9], 0), (2, [20, 0, 9, 9], 0), (1, [40, 0, 80, 80], 1)]
    content = {
        "videos": [{"id": 1}],
        "images": [{"id": 1, "file_name": "1.jpg", "video_id": 1, "frame_id": 0}],
        "categories": [{"id": 1, "name": "person"}, {"id": 2, "name": "car"}],
        "annotations": [
            {"id": i, "track_id": i, "image_id": 1, "category_id": c, "bbox": box, "iscrowd": crowd}
            for i, (c, box, crowd) in enumerate(objects)
        ],
    }
    (path := tmp_path / "labels.json").write_text(json.dumps(content))
    # Three cars: on the person, on the car and inside the crowd region.
    boxes = Boxes(torch.tensor([[0, 0, 9, 9], [20, 0, 29, 9], [50, 5, 59, 14]]))
    fields = {"scores": torch.ones(3), "pred_classes": torch.zeros(3).long(), "ID": torch.arange(3)}
    outputs = [{"instances": Instances((99, 199), pred_boxes=boxes, **fields)}]
    for arguments, expected in [((), (0, 0)), ((str(path), ["car", "person"]), (1, 1))]:
        evaluator = TrackingEvaluator(tmp_path, *arguments)
        evaluator.process(get_records(str(path)), outputs)
        scores = evaluator.evaluate()
        assert (scores["tracking"]["FP"], scores["tracking"]["FN"]) == expected
    assert (scores["tracking/car"]["FP"], scores["tracking/person"]["FN"]) == (1, 1)
