"""Datasets in the MOTChallenge layout, with or without images."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from ...errors import InputError
from ...io.ground_truth import GroundTruth, read_ground_truth
from ...io.image_size import read_image_size
from ...io.mot_format import read_table
from ...io.sequence import Sequence, find_sequences
from .unpacking import unpack_archive, unpack_video

Half = Literal["first", "second"] | None

logger = logging.getLogger(__name__)


def register_mot_dataset(
    name: str, root: str | Path, half: Half = None, with_vehicles: bool = False
) -> None:
    """
    Register MOTChallenge sequences. Files are read on first use; the metadata has `root` and
    `half` at once, and `thing_classes` from then on.

    Args:
        root: a sequence, a directory of sequences, or a CVAT "MOT 1.1" archive with images.
        half: keep only the "first" or the "second" half of each sequence.
        with_vehicles: MOT17's cars, bicycles and motorcycles are objects instead of ignore regions.
    """
    if half not in ("first", "second", None):
        raise InputError(f"expected half to be 'first', 'second' or None, got {half!r}")

    def load_records() -> list[dict[str, Any]]:
        records, class_names = load_mot_dataset(Path(root), half, with_vehicles)
        MetadataCatalog.get(name).set(thing_classes=class_names)
        return records

    DatasetCatalog.register(name, load_records)
    # A name that was removed from DatasetCatalog keeps its metadata, which cannot be reassigned.
    vars(MetadataCatalog.get(name)).update(root=Path(root), half=half)


def load_mot_dataset(
    root: Path, half: Half = None, with_vehicles: bool = False
) -> tuple[list[dict[str, Any]], list[str]]:
    """Return one record per frame, and the class names that `category_id` indexes."""
    sequences = find_sequences(unpack_archive(root) if root.is_file() else root)
    if not sequences:
        raise InputError(f"{root}: contains no sequence (a directory with img1/ and gt/gt.txt)")
    if root.is_file() and not any(s.length or s.video for s in sequences):
        raise InputError(
            f"{root}: contains no images; move it to SEQUENCE/gt/gt.zip, put the video in "
            "SEQUENCE/, and use that directory as the dataset; or write it with --format dataset"
        )
    records: list[dict[str, Any]] = []
    class_indices: dict[str, int] = {}
    for sequence in sequences:
        frames = _load_sequence(sequence, class_indices, with_vehicles)
        middle = len(frames) // 2 + 1
        records += {None: frames, "first": frames[:middle], "second": frames[middle:]}[half]
    return records, list(class_indices) or ["person"]


def _load_sequence(
    sequence: Sequence, class_indices: dict[str, int], with_vehicles: bool
) -> list[dict[str, Any]]:
    """Return the records of `sequence`, and add its new classes to `class_indices`."""
    height, width = image_size = read_image_size(sequence)
    frame_paths, fps = _list_frames(sequence)
    video_fields = {"height": height, "width": width, "video": sequence.name, "fps": fps}
    video_fields["scene"] = _hash_scene(sequence, frame_paths[min(frame_paths)])
    records = {
        frame: video_fields
        | {"image_id": f"{sequence.name}/{frame}", "frame": frame}
        | ({"file_name": str(path)} if path else {})
        for frame, path in frame_paths.items()
    }
    length = max(max(records), sequence.length or 0)

    if (path := sequence.ground_truth_file).exists():
        ground_truth = read_ground_truth(path, sequence.name, with_vehicles)
        table = ground_truth.table.convert_to_pixels(image_size)
        ground_truth = replace(ground_truth, table=table)
        ground_truth = ground_truth[(ground_truth.classes >= 0) | ground_truth.is_ignored]
        annotations = _build_annotations(ground_truth, class_indices)
        slices = ground_truth.table.get_frame_slices(length)
        for frame, record in records.items():
            record |= {
                "annotations": annotations[slices[frame - 1]],
                "ground_truth_file": str(path),
            }
        if len(missing := np.setdiff1d(table.frames, list(records))):
            logger.warning(
                f"{path}: skipping {len(missing)} labelled frames that have no image, "
                f"starting with frame {missing[0]}"
            )
    if sequence.detection_file.exists():
        table = read_table(sequence.detection_file).convert_to_pixels(image_size)
        detections = np.column_stack([table.boxes, table.scores])
        slices = table.get_frame_slices(length)
        for frame, record in records.items():
            record["detections"] = detections[slices[frame - 1]]
    return list(records.values())


def _list_frames(sequence: Sequence) -> tuple[Mapping[int, Path | None], float]:
    """Return the image of each frame number (None in a sequence without images), and the fps."""
    if sequence.images:
        return sequence.frame_paths, sequence.fps
    if sequence.video:
        return unpack_video(sequence.video)
    if not sequence.length:
        raise InputError(f"{sequence.directory}: has no frames, so seqinfo.ini needs seqLength")
    return dict.fromkeys(range(1, sequence.length + 1)), sequence.fps


def _hash_scene(sequence: Sequence, first_image: Path | None) -> str:
    """Return a hash that is equal for copies of a video, such as MOT17's one per detector."""
    paths = [path for path in (first_image, sequence.ground_truth_file) if path and path.exists()]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _build_annotations(
    ground_truth: GroundTruth, class_indices: dict[str, int]
) -> list[dict[str, Any]]:
    category_ids = [
        class_indices.setdefault(name, len(class_indices)) for name in ground_truth.class_names
    ]
    columns = {
        "bbox": ground_truth.table.boxes,
        "category_id": np.array(category_ids, int)[ground_truth.classes],
        "iscrowd": ground_truth.is_ignored.astype(int),
        "track_id": ground_truth.table.ids,
        "visibility": ground_truth.visibility,
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True), bbox_mode=BoxMode.XYXY_ABS) for row in rows]
