"""Array functions that the features are made of."""

import math

import numpy as np

from ...structures.boxes import compute_intersections, get_box_areas

SIZE = np.array([2, 3, 2, 3])  # selects the size that each coordinate of a box is relative to


def compress(values: np.ndarray) -> np.ndarray:
    """Map `values` to float32, linearly near 0 and logarithmically beyond 0.1."""
    values = values.astype(np.float32, copy=False)
    return np.copysign(np.log(1 + 10 * np.abs(values)), values)


def encode_probabilities(probabilities: np.ndarray) -> np.ndarray:
    """Return bounded logits, scaled to about unit range."""
    return np.log((probabilities + 0.002) / (1.002 - probabilities)) / 4


def stack_features(*columns: np.ndarray | list[np.ndarray]) -> np.ndarray:
    """Join arrays (N, ...) and lists of arrays (N,) into one float32 array (N, K)."""
    parts = [
        np.array(part).T
        if isinstance(part, list)
        else part.reshape(len(part), math.prod(part.shape[1:]))
        for part in columns
    ]
    return np.concatenate(parts, axis=1, dtype=np.float32)


def get_row_maxima(values: np.ndarray) -> np.ndarray:
    """Return the maximum of 0 and each row of `values` (N, M)."""
    return np.maximum.reduce(values, axis=1, initial=0)


def compute_paired_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the IoU of broadcastable boxes (..., 4)."""
    first_sizes, second_sizes = first[..., 2:], second[..., 2:]
    overlaps = (first_sizes + second_sizes) / 2 - np.abs(first[..., :2] - second[..., :2])
    overlaps = np.maximum(np.minimum(overlaps, np.minimum(first_sizes, second_sizes)), 0)
    intersections = overlaps[..., 0] * overlaps[..., 1]
    areas = first[..., 2] * first[..., 3] + second[..., 2] * second[..., 3]
    return intersections / (areas - intersections)


def compute_overlaps(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the IoU (N, M) of corners, and the fraction of `first` that `second` covers."""
    intersections, areas = compute_intersections(first, second), get_box_areas(first)[:, None]
    return intersections / (areas + get_box_areas(second) - intersections), intersections / areas
