"""What a summary keeps of one track. Its size does not depend on the track's length."""

import math
from collections import Counter

import numpy as np

# Positions are averaged over this many seconds, so that a box's jitter adds no distance.
SMOOTHING_SECONDS = 0.5
# Seconds. Result files round times to 1 ms, which must not move a frame into another window.
TIME_TOLERANCE = 0.002


class TrackRecord:
    """
    Attributes:
        first_time, last_time: in seconds.
        zone_seconds: (Z,) the time that it spent in each zone.
        is_in_zones: (Z,) where it was last.
        crop: JPEG of its best view so far, or None.
        crop_quality: ranks that view among the track's others.
    """

    def __init__(self, time: float, is_in_zones: np.ndarray) -> None:
        self.first_time = self.last_time = time
        self.is_in_zones, self.zone_seconds = is_in_zones, np.zeros(len(is_in_zones))
        self.crop: bytes | None = None
        self.crop_quality = -math.inf
        self._class_counts: Counter[str] = Counter()
        # The path runs from the first position, through each window's mean, to the last position.
        self._distance, self._window_start = 0.0, time
        self._vertex: complex | None = None
        self._window: list[complex] = []

    def add_frame(
        self, time: float, class_name: str, position: complex, is_in_zones: np.ndarray
    ) -> None:
        """`position` is x + iy on the ground; NaN if it is unknown."""
        self._class_counts[class_name] += 1
        # A border is taken to be crossed halfway between two frames.
        self.zone_seconds += (time - self.last_time) * (0.5 * is_in_zones + 0.5 * self.is_in_zones)
        self.last_time, self.is_in_zones = time, is_in_zones
        if math.isnan(position.real):
            return
        if self._vertex is None:
            self._vertex = position
        if self._window and time - self._window_start >= SMOOTHING_SECONDS - TIME_TOLERANCE:
            mean = sum(self._window) / len(self._window)
            self._distance += abs(mean - self._vertex)
            self._vertex, self._window_start, self._window = mean, time, []
        self._window.append(position)

    @property
    def class_name(self) -> str:
        """Its most frequent class."""
        return self._class_counts.most_common(1)[0][0]

    @property
    def distance(self) -> float:
        """The length of its path."""
        return (
            0.0 if self._vertex is None else self._distance + abs(self._window[-1] - self._vertex)
        )

    @property
    def mean_speed(self) -> float:
        return self.distance / (self.last_time - self.first_time or 1)
