import cv2
import numpy as np


def track_points(
    previous: np.ndarray,
    current: np.ndarray,
    points: np.ndarray,
    initial_points: np.ndarray,
    window_size: int,
    max_level: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """
    Pyramidal Lucas-Kanade optical flow.

    Args:
        previous, current: uint8 gray images of equal size.
        points: (..., 2) x and y in `previous`; at least one point.
        initial_points: (..., 2) positions in `current` at which the search starts.
        window_size: side of the patch around each point, in pixels.
        max_level: number of pyramid levels above the full resolution.

    Returns:
        The positions in `current` (..., 2), whether each point was found (...), and the mean
        absolute difference between its two patches (...).
    """
    moved, status, errors = cv2.calcOpticalFlowPyrLK(
        previous,
        current,
        points.reshape(-1, 2).astype(np.float32, order="C"),
        initial_points.reshape(-1, 2).astype(np.float32, order="C"),
        winSize=(window_size, window_size),
        maxLevel=max_level,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03),
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    shape = points.shape[:-1]
    return moved.reshape(points.shape), status.reshape(shape) == 1, errors.reshape(shape)
