"""Converts tracks to the caller's type, with the other fields of the matched detections."""

import copy
from typing import Any

import numpy as np
import torch
from detectron2.structures import Boxes, Instances

from ..structures import Tracks


def convert_to_instances(
    tracks: Tracks, size: tuple[int, int], source: Instances | None, defaults: dict[str, np.ndarray]
) -> Instances:
    """
    Args:
        size: the frame's height and width.
        source: the detections that `tracks.detection_indices` index.
        defaults: further fields of the tracks, which are used unless `source` has them.
    """
    fields = {} if source is None else source.get_fields()
    device = fields["pred_boxes"].device if "pred_boxes" in fields else "cpu"
    track_fields = {
        "pred_boxes": Boxes(torch.from_numpy(tracks.boxes)),
        "scores": torch.from_numpy(tracks.scores).float(),
        "pred_classes": torch.from_numpy(tracks.classes),
        "ID": torch.from_numpy(tracks.ids),
        "detection_index": torch.from_numpy(tracks.detection_indices),
    }
    track_fields |= {k: torch.from_numpy(v) for k, v in defaults.items() if k not in fields}
    extra_fields = {
        name: _gather_rows(field, tracks.detection_indices)
        for name, field in fields.items()
        if name not in track_fields
    }
    track_fields = {name: field.to(device) for name, field in track_fields.items()}
    return Instances(size, **track_fields, **extra_fields)


def convert_to_supervision(tracks: Tracks, source: Any) -> Any:
    """Return `supervision.Detections` with `tracker_id`, and the other fields of `source`."""
    indices = tracks.detection_indices
    result = type(source)(
        xyxy=tracks.boxes.astype(np.float32),
        mask=None if source.mask is None else _gather_rows(np.asarray(source.mask), indices),
        confidence=tracks.scores.astype(np.float32),
        class_id=tracks.classes,
        tracker_id=tracks.ids,
        metadata=dict(source.metadata),
    )
    for name, field in source.data.items():
        is_per_detection = isinstance(field, list) or np.ndim(field) > 0
        result.data[name] = _gather_rows(field, indices) if is_per_detection else field
    result.data["detection_index"] = indices
    return result


def _gather_rows(field: Any, indices: np.ndarray) -> Any:
    """Return `field[indices]`, with zeros, or None in a list, where the index is -1."""
    if isinstance(field, torch.Tensor | np.ndarray):
        shape = (len(indices), *field.shape[1:])
        result: Any = (
            np.zeros(shape, field.dtype)
            if isinstance(field, np.ndarray)
            else field.new_zeros(shape)
        )
        is_matched = indices >= 0
        result[is_matched] = field[indices[is_matched]]
        return result
    if hasattr(field, "tensor"):  # Boxes, BitMasks, Keypoints, ROIMasks
        result = copy.copy(field)
        result.tensor = _gather_rows(field.tensor, indices)
        return result
    return [field[index] if index >= 0 else None for index in indices.tolist()]
