"""Validates and converts the frames and detections that callers pass."""

import logging
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.structures import Instances

from ..errors import InputError
from ..structures import Detections
from ..structures.boxes import MAX_COORDINATE, get_box_sizes

MAX_DETECTIONS = 10_000
MAX_NORMALIZED_COORDINATE = 1.5  # above 1, since a box may extend past the border

logger = logging.getLogger(__name__)


def convert_to_bgr(frame: Any) -> np.ndarray:
    """Return a gray, BGR or BGRA uint8 array as (H, W, 3) BGR."""
    if not isinstance(frame, np.ndarray):
        raise InputError(f"expected a NumPy array as the frame, got {type(frame).__name__}")
    if frame.dtype != np.uint8:
        raise InputError(
            f"expected a uint8 frame, got {frame.dtype}; scale it to 0..255, for example with "
            "cv2.convertScaleAbs(frame, alpha=255 / maximum_value)"
        )
    channels = frame.shape[2] if frame.ndim == 3 else 1
    if frame.ndim not in (2, 3) or channels not in (1, 3, 4) or frame.size == 0:
        raise InputError(f"expected a frame of height x width x 3 (BGR), got {frame.shape}")
    if channels == 3:
        return frame
    return cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR if channels == 1 else cv2.COLOR_BGRA2BGR)


def is_supervision(detections: Any) -> bool:
    return type(detections).__module__.startswith("supervision.")


def check_pixel_coordinates(boxes: np.ndarray, frame_size: tuple[int, int]) -> None:
    """Raise `InputError` if the (N, 4) `boxes` are normalized to 0..1. Their layout is unknown."""
    coordinates = boxes[np.isfinite(boxes)]
    is_small = (np.abs(coordinates) <= MAX_NORMALIZED_COORDINATE).all()
    if is_small and (coordinates % 1).any() and min(frame_size) > MAX_NORMALIZED_COORDINATE:
        height, width = frame_size
        raise InputError(
            "expected boxes as x1, y1, x2, y2 in pixels, got coordinates normalized to 0..1; "
            f"multiply x by {width} and y by {height}"
        )


def convert_to_detections(detections: Any, scale: np.ndarray) -> Detections:
    """Return the valid boxes times the (4,) `scale`, sorted so that input order has no effect."""
    rows = convert_to_array(detections)
    if len(rows) > MAX_DETECTIONS:
        raise InputError(
            f"{len(rows):,} detections in one frame are past the limit of {MAX_DETECTIONS:,}; "
            "raise the detector's score threshold"
        )
    is_valid = np.isfinite(rows).all(axis=1) & (np.abs(rows[:, :4]) < MAX_COORDINATE).all(axis=1)
    is_valid[is_valid] = (get_box_sizes(rows[is_valid, :4]) > 0.01).all(axis=1)
    if not is_valid.all():
        logger.warning(f"left out {(~is_valid).sum()} boxes that are empty, inverted or not finite")
    indices = np.flatnonzero(is_valid)
    indices = indices[np.lexsort(rows[indices].T)]
    return Detections(
        rows[indices, :4] * scale, rows[indices, 4], rows[indices, 5].astype(np.int64), indices
    )


def convert_to_array(detections: Any) -> np.ndarray:
    """Return detections of any supported type as a new (N, 6) array: box, score, class."""
    if isinstance(detections, Instances):
        fields = detections.get_fields()
        if not fields:
            return np.zeros((0, 6))
        if "pred_boxes" not in fields:
            raise InputError(f"detections need the field pred_boxes; they have {list(fields)}")
        return _stack_columns(
            fields["pred_boxes"].tensor, fields.get("scores"), fields.get("pred_classes")
        )
    if is_supervision(detections):
        return _stack_columns(detections.xyxy, detections.confidence, detections.class_id)
    expected = "detections must be Instances, or rows of x1, y1, x2, y2, score and optionally class"
    try:
        rows = _convert_to_float(detections)
    except (TypeError, ValueError):
        raise InputError(f"{expected}; got {type(detections).__name__}") from None
    if rows.size == 0:
        return np.zeros((0, 6))
    if rows.ndim != 2 or rows.shape[1] not in (5, 6):
        raise InputError(f"{expected}; got shape {rows.shape}")
    return np.concatenate([rows, np.zeros((len(rows), 6 - rows.shape[1]))], axis=1)


def _stack_columns(boxes: Any, scores: Any, classes: Any) -> np.ndarray:
    if boxes.shape[1] != 4:  # RotatedBoxes
        raise InputError(f"expected axis-aligned boxes of 4 coordinates, got {boxes.shape[1]}")
    scores = np.ones(len(boxes)) if scores is None else _convert_to_float(scores)
    classes = np.zeros(len(boxes)) if classes is None else _convert_to_float(classes)
    return np.column_stack([_convert_to_float(boxes), scores, classes])


def _convert_to_float(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().double().numpy()
    return np.asarray(values, float)
