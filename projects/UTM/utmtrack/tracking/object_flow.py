"""The displacement of objects between two frames, from sparse optical flow."""

import numpy as np

from ..structures.boxes import compute_intersections, get_box_areas, get_box_sizes
from .optical_flow import track_points

# As fractions of a box's width and height. They lie in its upper part, because legs move
# independently of the body. Their number is odd, which `_compute_median` requires.
SAMPLE_POINTS = np.array([*((x, y) for x in (0.35, 0.65) for y in (0.15, 0.35, 0.55)), (0.5, 0.25)])
WINDOW_SIZE = 9  # in pixels
MIN_FOUND_FRACTION = 0.7  # of a box's sample points
MAX_OCCLUDED_FRACTION = 0.4  # of a box's area, covered by boxes whose bottom edge is lower


def measure_shifts(
    previous: np.ndarray,
    current: np.ndarray,
    transform: np.ndarray,
    boxes: np.ndarray,
    expected: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """
    Args:
        previous, current: gray images of equal size. All coordinates are in their pixels.
        transform: (2, 3) camera motion from `previous` to `current`.
        boxes: (N, 4) objects in `previous`, with N > 0.
        expected: (N, 2) predicted displacement of each object, without the camera motion.

    Returns:
        The indices (M,) of the boxes that were measured, their displacements (M, 2) without the
        camera motion, and the median absolute deviation (M, 2) among their sample points.
    """
    is_in_front = boxes[:, 3] > boxes[:, 3:]
    occluded_areas = (compute_intersections(boxes, boxes) * is_in_front).sum(axis=1)
    is_visible = occluded_areas < MAX_OCCLUDED_FRACTION * get_box_areas(boxes)
    points = boxes[:, None, :2] + SAMPLE_POINTS * get_box_sizes(boxes)[:, None]
    warped = points @ transform[:, :2].T + transform[:, 2]
    moved, is_found, _ = track_points(
        previous, current, points, warped + expected[:, None], WINDOW_SIZE, max_level=1
    )
    indices = np.flatnonzero(is_visible & (is_found.mean(axis=1) > MIN_FOUND_FRACTION))
    shifts = (moved - warped)[indices]
    medians = _compute_median(shifts)
    return indices, medians, _compute_median(np.abs(shifts - medians[:, None]))


def _compute_median(values: np.ndarray) -> np.ndarray:
    """Return the median over axis 1, the sample points, without the overhead of `np.median`."""
    return np.sort(values, axis=1)[:, len(SAMPLE_POINTS) // 2]
