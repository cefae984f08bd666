"""Bounds on the number of tracklets, which keep time and memory per frame constant."""

import numpy as np

from ..errors import InputError

MAX_OBJECTS = 2000  # in one frame, after duplicates are removed


def check_object_count(count: int) -> None:
    """Raise `InputError` if a frame's `count` of objects exceeds `MAX_OBJECTS`."""
    if count > MAX_OBJECTS:
        raise InputError(
            f"{count:,} objects in one frame exceed the limit of {MAX_OBJECTS:,} tracks"
        )


def find_expired(
    time_since_update: np.ndarray, is_lost: np.ndarray, lost_seconds: float, max_lost: int
) -> np.ndarray:
    """
    Args:
        time_since_update: (N,) seconds since each tracklet was last observed.
        is_lost: (N,) True for the tracklets that were not observed when a detector last ran.
        lost_seconds: maximum `time_since_update` of a tracklet that is kept.
        max_lost: maximum number of lost tracklets that are kept; the most recent have priority.

    Returns:
        (N,) True for the tracklets to remove.
    """
    is_expired = time_since_update > lost_seconds
    lost = np.flatnonzero(is_lost & ~is_expired)
    is_expired[lost[np.argsort(time_since_update[lost], kind="stable")[max_lost:]]] = True
    return is_expired
