"""Several Kalman filters for each tracklet, from which the association model chooses."""

import numpy as np

from .kalman import KalmanFilters

# One row for each filter: a fast, a medium and a slow one in image coordinates, and a medium and a
# slow one that are compensated for camera motion. Units are box sizes and seconds.
_SETTINGS = np.array(
    [
        # position noise, velocity noise, initial velocity variance, time constant when lost
        [0.05, 100.0, 100.0, 0.2],
        [0.02, 3.0, 25.0, 1.0],
        [0.004, 0.05, 4.0, 10.0],
        [0.02, 1.5, 25.0, 0.5],
        [0.004, 0.03, 4.0, 10.0],
    ]
).T[:, :, None]
NUM_FILTERS = _SETTINGS.shape[1]
FAST, MEDIUM, SLOW, COMPENSATED_MEDIUM, COMPENSATED_SLOW = range(NUM_FILTERS)
COMPENSATED = slice(COMPENSATED_MEDIUM, None)

# Sizes change more slowly than centres, and soon stop changing while a tracklet is lost.
_POSITION_NOISE = _SETTINGS[0] * np.ones(4)
_VELOCITY_NOISE = _SETTINGS[1] * [1, 1, 0.1, 0.1]
_INITIAL_VELOCITY_VARIANCE = _SETTINGS[2] * [1, 1, 0.05, 0.05]
_DECAY_RATES = 1 / np.minimum(_SETTINGS[3], [np.inf, np.inf, 0.4, 0.4])
# Seconds over which a displacement that all objects share becomes part of their velocity.
_COMMON_MOTION_SECONDS = 0.2
MIN_SIZE = 0.5  # pixels


def create_filters(boxes: np.ndarray, std: np.ndarray) -> KalmanFilters:
    """
    Args:
        boxes: (N, 4) centre x, centre y, width and height.
        std: (N, 4) their errors, relative to the size.

    Returns:
        Filters whose fields are (N, NUM_FILTERS, 4). Variances are relative to the box size.
    """
    zeros = np.zeros((len(boxes), NUM_FILTERS, 4))
    return KalmanFilters(
        position=zeros + boxes[:, None],
        velocity=zeros.copy(),
        position_variance=zeros + std[:, None] ** 2,
        covariance=zeros.copy(),
        velocity_variance=zeros + _INITIAL_VELOCITY_VARIANCE,
    )


def advance_filters(filters: KalmanFilters, interval: float, is_lost: np.ndarray) -> None:
    """Predict `interval` seconds ahead. The velocity of the tracklets `is_lost` (N,) decays."""
    filters.velocity[is_lost] *= np.exp(-interval * _DECAY_RATES)
    sizes = filters.position[:, :, 2:]
    min_sizes = np.maximum(sizes / 2, MIN_SIZE)
    filters.predict(interval, _POSITION_NOISE, _VELOCITY_NOISE)
    np.maximum(sizes, min_sizes, out=sizes)


def transform_boxes(boxes: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Apply a 2x3 similarity transform to boxes (..., 4) of centre and size."""
    centers = boxes[..., :2] @ transform[:, :2].T + transform[:, 2]
    return np.concatenate([centers, boxes[..., 2:] * np.hypot(*transform[0, :2])], axis=-1)


def compensate_common_motion(
    filters: KalmanFilters, innovations: np.ndarray, interval: float
) -> np.ndarray:
    """
    Move all compensated filters by the displacement that the matched tracklets share, which is
    the camera motion that no image revealed.

    Args:
        innovations: (N, 2) centres of the matched detections minus their predictions.

    Returns:
        The displacement (2,).
    """
    count = len(innovations)
    if count < 3:
        return np.zeros(2)
    ordered = np.sort(innovations, axis=0)
    shift = (ordered[count // 2] + ordered[(count - 1) // 2]) * (count / (count + 2) / 2)
    filters.position[:, COMPENSATED, :2] += shift
    filters.velocity[:, COMPENSATED, :2] += shift / (interval + _COMMON_MOTION_SECONDS)
    return shift
