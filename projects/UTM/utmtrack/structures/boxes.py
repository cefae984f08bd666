"""NumPy geometry on rows of x1, y1, x2, y2."""

import numpy as np

MAX_COORDINATE = 1e6  # in pixels; a box beyond it is invalid


def get_box_sizes(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, 2:] - boxes[:, :2]


def get_box_areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def get_box_scales(boxes: np.ndarray) -> np.ndarray:
    """The side of a square of each box's area, (N, 1)."""
    return np.sqrt(get_box_areas(boxes))[:, None]


def convert_to_center_size(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([(boxes[:, :2] + boxes[:, 2:]) / 2, get_box_sizes(boxes)], axis=1)


def convert_to_corners(center_size: np.ndarray) -> np.ndarray:
    centers, half = center_size[:, :2], center_size[:, 2:] / 2
    return np.concatenate([centers - half, centers + half], axis=1)


def compute_intersections(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    width = np.minimum(a[:, 2:3], b[:, 2]) - np.maximum(a[:, 0:1], b[:, 0])
    height = np.minimum(a[:, 3:4], b[:, 3]) - np.maximum(a[:, 1:2], b[:, 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def compute_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(len(a), len(b)); 0 for empty boxes."""
    shared = compute_intersections(a, b)
    return shared / np.maximum(get_box_areas(a)[:, None] + get_box_areas(b) - shared, 1e-12)


def compute_inside_fractions(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The share of each box that lies in a picture of `size` (height, width)."""
    return compute_intersections(boxes, np.array([[0, 0, size[1], size[0]]]))[:, 0] / get_box_areas(
        boxes
    )
