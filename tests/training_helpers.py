"""Configs and small datasets for the training tests."""

import json

import cv2

from scenes import ROOT, make_block_sequence, write_sequence
from utmtrack import model_zoo

TINY_CONFIG = ROOT / "tests" / "tiny.yaml"


def build_config(data_directory, output_directory, *options):
    """Return the tiny config, training on `data_directory`/train."""
    cfg = model_zoo.get_config(TINY_CONFIG)
    cfg.DATASETS.TRAIN, cfg.OUTPUT_DIR = (str(data_directory / "train"),), str(output_directory)
    cfg.merge_from_list(list(options))
    return cfg


def write_block_dataset(root, scene_count=2):
    """Write train/scene0, train/scene1, ... and test/new, each with three objects."""
    for seed in range(scene_count):
        write_sequence(root / "train" / f"scene{seed}", make_block_sequence(seed, length=6))
    write_sequence(root / "test" / "new", make_block_sequence(99, length=12))
    return root


def write_coco_dataset(directory, frame_step=None):
    """Write four images: a video labelled every `frame_step` frames, or else static images."""
    directory.mkdir()
    content = {"images": [], "annotations": [], "categories": [{"id": 7, "name": "Person"}]}
    if frame_step:
        content["videos"] = [{"id": 1, "name": "clip", "fps": 30}]
    for index, (frame, boxes) in enumerate(make_block_sequence(0, length=4)):
        cv2.imwrite(str(directory / f"{index}.png"), frame)
        image = {"id": index, "file_name": f"{index}.png"}
        if frame_step:
            image |= {"video_id": 1, "frame_id": index * frame_step}
        content["images"].append(image)
        for track_id, (x, y, *_) in enumerate(boxes):
            annotation = {"image_id": index, "category_id": 7, "bbox": [x, y, 16, 40]}
            annotation |= {"id": len(content["annotations"]), "track_id": track_id}
            content["annotations"].append(annotation)
    (directory / "labels.json").write_text(json.dumps(content))
    return str(directory / "labels.json")
