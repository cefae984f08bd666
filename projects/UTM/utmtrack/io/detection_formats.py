"""Reads the detection formats that refer to images: COCO results and YOLO label files."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import yaml

from ..errors import InputError
from .files import read_text
from .mot_format import MotTable, parse_names
from .mot_table import MAX_CLASS
from .text_table import TextTable

_YOLO_NAME_FILES = ("classes.txt", "labels.txt", "obj.names", "data.yaml", "dataset.yaml")


def read_coco_results(path: Path, frame_paths: Mapping[int, Path]) -> MotTable:
    """
    Read a list of COCO results, or an object with `annotations` and optional `images` and
    `categories`. `frame_paths` maps frame numbers to images; it is empty for a video.
    """
    text = read_text(path)
    try:
        content = json.loads(text)
        content = content if isinstance(content, dict) else {"annotations": content}
        entries = content["annotations"]
        frames = _get_coco_frames(content, frame_paths)
        rows = [
            [frame, -1, *entry["bbox"], entry.get("score", 1), entry["category_id"]]
            for frame, entry in zip(frames, entries, strict=True)
        ]
        values = np.array(rows, float).reshape(len(rows), 8)
        categories = content.get("categories")
        # COCO's own category ids start at 1, so a 0 means a model's class indices.
        if not categories and values[:, 7].all():
            from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES

            categories = COCO_CATEGORIES
        names = _list_names({int(entry["id"]): entry["name"] for entry in categories or ()})
    except KeyError as error:
        raise InputError(f"{path}: an entry lacks {error}") from None
    except (TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(
            f"{path}: not COCO results, a list of entries with image_id (the frame number), "
            f"category_id, bbox and score: {error}"
        ) from None
    positions, fields = np.arange(1, len(values) + 1), {"class": values[:, 7]}
    return MotTable(path, values[:, :7], positions, "entry", fields, names).validate_and_sort()


def read_yolo_labels(directory: Path, frame_paths: Mapping[int, Path]) -> MotTable:
    """
    Read one text file per frame, with rows of `class cx cy width height [score] [id]`.
    `frame_paths` maps frame numbers to images; it is empty for a video.
    """
    if (directory / "labels").is_dir():
        directory /= "labels"
    paths = sorted(p for p in directory.glob("[!.]*.txt") if p.name not in _YOLO_NAME_FILES)
    if not paths:
        raise InputError(f"{directory}: contains no YOLO label files (*.txt)")
    try:
        frames = _get_frame_numbers([path.name for path in paths], frame_paths)
    except ValueError as error:
        raise InputError(f"{directory}: {error}") from None
    values = np.vstack([_read_yolo_file(*pair) for pair in zip(paths, frames, strict=True)])
    positions, fields = values[:, 0].astype(int), {"class": values[:, 7]}
    names = _read_yolo_names(directory)
    return MotTable(directory, values[:, :7], positions, "frame", fields, names).validate_and_sort()


def _get_coco_frames(content: dict[str, Any], frame_paths: Mapping[int, Path]) -> list[Any]:
    """Return the frame number of each annotation."""
    image_ids = [entry["image_id"] for entry in content["annotations"]]
    images = content.get("images")
    if not images:
        if not any(isinstance(image_id, str) for image_id in image_ids):
            return image_ids
        images = [{"id": image_id} for image_id in dict.fromkeys(image_ids)]
    names = [str(image.get("file_name", image["id"])) for image in images]
    key = next((key for key in ("frame_index", "frame_id") if key in images[0]), None)
    numbers = [int(image[key]) for image in images] if key else None
    frames = _get_frame_numbers(names, frame_paths, numbers)
    frame_by_id = dict(zip((image["id"] for image in images), frames, strict=True))
    if unknown := set(image_ids) - frame_by_id.keys():
        raise ValueError(f"image_id {unknown.pop()!r} is not in `images`")
    return [frame_by_id[image_id] for image_id in image_ids]


def _get_frame_numbers(
    names: Sequence[str], frame_paths: Mapping[int, Path], numbers: list[int] | None = None
) -> list[int]:
    """
    Return the frame of each file name: that of the image with the same stem in `frame_paths`.
    If no image matches, use `numbers`, or else the last number in each name; these count from 0
    if one of them is 0.
    """
    stems = [PureWindowsPath(name).stem for name in names]  # accepts both path separators
    frame_by_stem = {path.stem: frame for frame, path in frame_paths.items()}
    if frame_by_stem.keys() & stems:
        if unknown := [stem for stem in stems if stem not in frame_by_stem]:
            raise ValueError(f"the source has no image named {unknown[0]!r}")
        numbers = [frame_by_stem[stem] for stem in stems]
    elif numbers is None:
        digits = [re.findall(r"\d+", stem) for stem in stems]
        if [] in digits:
            raise ValueError(f"{names[digits.index([])]!r} names no image and no frame number")
        numbers = [int(groups[-1]) for groups in digits]
    first_indices: dict[int, int] = {}
    for index, number in enumerate(numbers):
        if (first := first_indices.setdefault(number, index)) != index:
            raise ValueError(
                f"{names[first]!r} and {names[index]!r} are the same frame; expected one video"
            )
    offset = int(0 in first_indices)
    return [number + offset for number in numbers]


def _read_yolo_file(path: Path, frame: int) -> np.ndarray:
    """Return (N, 8) frame, id, left, top, width, height, score, class."""
    source = TextTable(path, read_text(path))
    if not len(source) and not source.preamble:
        return np.zeros((0, 8))
    if source.preamble or source.column_count not in (5, 6, 7):
        raise InputError(f"{path}: expected rows of `class cx cy width height [score] [id]`")
    numbers = source.parse_numbers()
    values = np.tile([frame, -1, 0, 0, 0, 0, 1.0, 0], (len(numbers), 1))
    values[:, 2:4], values[:, 4:6] = numbers[:, 1:3] - numbers[:, 3:5] / 2, numbers[:, 3:5]
    values[:, 7] = numbers[:, 0]
    if source.column_count > 5:
        values[:, 6] = np.minimum(numbers[:, 5], 1)  # a track id in this column is no score
    return values


def _read_yolo_names(directory: Path) -> tuple[str, ...]:
    """Return the class names stored in `directory` or its parent, if any."""
    parents = (directory, directory.absolute().parent)
    paths = (parent / name for parent in parents for name in _YOLO_NAME_FILES)
    if (path := next(filter(Path.is_file, paths), None)) is None:
        return ()
    text = read_text(path)
    if path.suffix != ".yaml":
        return tuple(parse_names(text))
    try:
        names = yaml.safe_load(text)["names"]
        return _list_names(names if isinstance(names, dict) else dict(enumerate(names)))
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: expected `names`, a list or mapping ({error})") from None


def _list_names(names: Mapping[int, Any]) -> tuple[str, ...]:
    """Convert {class number: name} to a tuple in which missing numbers name themselves."""
    count = min(max(names, default=-1), MAX_CLASS) + 1
    return tuple(str(names.get(number, number)) for number in range(count))
