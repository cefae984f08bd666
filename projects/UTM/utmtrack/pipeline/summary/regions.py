"""Lines that count crossings, and zones. Both test the point at which an object stands."""

from collections.abc import Iterator

import numpy as np
import supervision as sv

from ...structures.boxes import get_box_sizes
from .geometry import Numbers

# An object has changed sides once it is this far past the line, relative to the shorter side of
# its box. So one that lingers on the line counts once.
MARGIN = 0.25
MAX_ABSENT_FRAMES = 1000  # after which a line forgets the side that an id was on


def compute_anchors(boxes: np.ndarray, image_size: tuple[int, int] | None) -> np.ndarray:
    """Return the middle (N, 2) of each box's bottom edge, moved into the image."""
    anchors = np.column_stack([boxes[:, ::2].mean(axis=1), boxes[:, 3]])
    return anchors.clip(0, None if image_size is None else np.subtract(image_size[::-1], 1))


class CountingLine:
    """
    Attributes:
        points: (2, 2) its ends.
        directions: the names of the two ways to cross it, as they appear in the image.
    """

    def __init__(self, numbers: Numbers) -> None:
        self.points = np.reshape(numbers, (2, 2)).astype(float)
        start, end = (sv.Point(*point) for point in self.points.tolist())
        self._zone = sv.LineZone(
            start,
            end,
            triggering_anchors=[sv.Position.TOP_LEFT, sv.Position.BOTTOM_RIGHT],
            max_absent_frames=MAX_ABSENT_FRAMES,
        )
        dx, dy = self.points[1] - self.points[0]
        self._normal = np.array([dy, -dx]) / np.hypot(dx, dy)  # supervision's direction "in"
        axis = np.abs(self._normal).argmax()
        self.directions = [("right", "left"), ("down", "up")][axis]
        self._is_in_first = self._normal[axis] > 0

    def find_crossings(
        self, ids: np.ndarray, boxes: np.ndarray, anchors: np.ndarray
    ) -> Iterator[tuple[int, str]]:
        """Advance by one frame, and yield the id and the direction of each completed crossing."""
        # Supervision waits until both corners are on one side. Here they span the margins.
        margins = MARGIN * get_box_sizes(boxes).min(axis=1, keepdims=True) * self._normal
        spans = sv.Detections(np.hstack([anchors - margins, anchors + margins]), tracker_id=ids)
        masks = self._zone.trigger(spans)[:: 1 if self._is_in_first else -1]
        for direction, has_crossed in zip(self.directions, masks, strict=True):
            yield from ((track_id, direction) for track_id in ids[has_crossed].tolist())


class Zone:
    """A polygon with the vertices `points` (K, 2)."""

    def __init__(self, numbers: Numbers) -> None:
        self.points = np.reshape(numbers, (-1, 2)).round().astype(np.int64)
        self._zone = sv.PolygonZone(self.points)

    def find_inside(self, anchors: np.ndarray) -> np.ndarray:
        """Return (N,): whether each of `anchors` (N, 2) is in the zone."""
        return self._zone.trigger(sv.Detections(np.tile(anchors, 2)))
