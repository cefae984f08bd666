"""Resolves the dataset names and class names of a config."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from ...errors import InputError
from ...io.classes import select_classes, suggest_name
from ...modeling.targets import UNTRACKED_CLASS
from .coco import register_coco_dataset
from .mot import register_mot_dataset

Record = dict[str, Any]

# Records that `resolve_class_names` read, until the next `get_records` takes them.
_preloaded_records: dict[str, list[Record]] = {}


def register_dataset_path(name: str) -> None:
    """
    If `name` is not registered, register it as the path of a directory of sequences, a CVAT
    archive or a COCO JSON file. No labels are read.
    """
    if name in DatasetCatalog:
        return
    path = Path(name)
    if path.is_dir() or (path.is_file() and path.suffix.lower() == ".zip"):
        register_mot_dataset(name, path)
    elif path.is_file() and path.suffix.lower() in (".txt", ".csv", ".jsonl"):
        raise InputError(
            f"{path}: a table has no frames; move it to SEQUENCE/gt/gt{path.suffix}, put the video "
            "in SEQUENCE/, and use that directory as the dataset"
        )
    elif path.is_file():
        images = path.with_name("images")
        register_coco_dataset(name, path, images if images.is_dir() else path.parent)
    else:
        suggestion = suggest_name(name, [*DatasetCatalog, *map(str, path.parent.glob("*"))])
        raise InputError(
            f"{name!r} is neither a registered dataset nor a file or directory{suggestion}"
        )


def get_records(name: str) -> list[Record]:
    """Return the records of a registered dataset, or of the one at the path `name`."""
    register_dataset_path(name)
    records = _preloaded_records.pop(name, None) or DatasetCatalog.get(name)
    if not records:
        raise InputError(f"dataset {name!r} is empty")
    return records


def get_class_names(name: str) -> list[str]:
    """Return the lowercase class names of a dataset whose records have been read."""
    return [n.lower() for n in MetadataCatalog.get(name).get("thing_classes", ["person"])]


def check_class_names(class_names: Sequence[str], dataset_names: Iterable[str]) -> None:
    """Raise if one of `class_names` is in none of the datasets, whose records have been read."""
    known_names = [name for dataset in dataset_names for name in get_class_names(dataset)]
    select_classes(class_names, known_names, "MODEL.ROI_HEADS.CLASS_NAMES: the training data")


def check_excluded_prefixes(prefixes: Iterable[str], video_names: Iterable[str]) -> None:
    """Raise if one of the `prefixes` of `DATASETS.LEAVE_OUT` matches none of `video_names`."""
    names = sorted(set(video_names))
    for prefix in prefixes:
        if not any(name.startswith(prefix) for name in names):
            raise InputError(f"DATASETS.LEAVE_OUT: {prefix!r} matches none of the videos {names}")


def resolve_class_names(cfg: CfgNode) -> CfgNode:
    """
    Return a copy of `cfg` in which an empty `CLASS_NAMES` is replaced by the classes of the
    training datasets or, without any, of the test datasets.
    """
    cfg = cfg.clone()
    cfg.defrost()
    heads = cfg.MODEL.ROI_HEADS
    if not heads.CLASS_NAMES:
        datasets = cfg.DATASETS.TRAIN or cfg.DATASETS.TEST
        _preloaded_records.update({dataset: get_records(dataset) for dataset in datasets})
        names = (name for dataset in datasets for name in get_class_names(dataset))
        heads.CLASS_NAMES = list(dict.fromkeys(names))
    heads.NUM_CLASSES = max(heads.NUM_CLASSES, len(heads.CLASS_NAMES))
    return cfg


def remap_classes(
    name: str, records: list[Record], class_names: Sequence[str], keep_untracked: bool = False
) -> list[Record]:
    """
    Return `records` of dataset `name` with `category_id` as an index into the model's
    `class_names`, and with `unlabelled_classes`: the indices that the dataset does not label.

    Args:
        keep_untracked: give objects of other classes `UNTRACKED_CLASS` instead of removing them.
            Crowd regions are always kept.
    """
    model_names, dataset_names = [n.lower() for n in class_names], get_class_names(name)
    id_mapping = {i: model_names.index(n) for i, n in enumerate(dataset_names) if n in model_names}
    if not id_mapping:
        raise InputError(
            f"dataset {name!r} has the classes {dataset_names}, and MODEL.ROI_HEADS.CLASS_NAMES is "
            f"{model_names}{''.join(suggest_name(n, dataset_names) for n in model_names)}"
        )
    unlabelled = {"unlabelled_classes": sorted({*range(len(model_names))} - {*id_mapping.values()})}
    if dataset_names == model_names[: len(dataset_names)]:
        return [record | unlabelled for record in records]

    def remap_annotations(annotations: list[Record]) -> list[Record]:
        return [
            a
            | {"category_id": id_mapping.get(a["category_id"], 0 if is_crowd else UNTRACKED_CLASS)}
            for a in annotations
            if (is_crowd := a.get("iscrowd")) or keep_untracked or a["category_id"] in id_mapping
        ]

    return [r | unlabelled | {"annotations": remap_annotations(r["annotations"])} for r in records]


def get_annotation_boxes(annotations: list[Record]) -> np.ndarray:
    """Return the XYXY boxes (N, 4) of `annotations`."""
    groups = [
        BoxMode.convert(np.array([a["bbox"] for a in group], float), mode, BoxMode.XYXY_ABS)
        for mode, group in groupby(annotations, itemgetter("bbox_mode"))
    ]
    return np.concatenate([np.zeros((0, 4)), *groups])
