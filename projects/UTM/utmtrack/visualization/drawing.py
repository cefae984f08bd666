"""Drawing of boxes, ids and trails."""

import colorsys
from collections import deque

import cv2
import numpy as np

TRAIL_SECONDS = 1.5
TRAIL_STEP = 0.15  # seconds between a trail's points; thick lines are slow to draw


def get_id_color(track_id: int) -> tuple[int, ...]:
    """Return a BGR color. Hues step by the golden angle, so consecutive ids differ clearly."""
    return tuple(round(255 * c) for c in colorsys.hsv_to_rgb(track_id * 0.618034 % 1, 0.7, 1))


class TrackPainter:
    """Draws boxes, labels and trails on the frames of one video."""

    def __init__(self) -> None:
        self.trails: dict[int, deque[tuple[float, int, int]]] = {}

    def draw(
        self, image: np.ndarray, time: float, ids: np.ndarray, boxes: np.ndarray, labels: list[str]
    ) -> None:
        """Draw N XYXY `boxes` with their `labels` on `image` in place. `time` is in seconds."""
        thickness = max(round(max(image.shape) / 700), 1)
        line_thickness = max(thickness, 2)  # chroma subsampling fades a line of one pixel
        self.trails = {i: t for i, t in self.trails.items() if time - t[-1][0] < TRAIL_SECONDS}
        corners, colors = boxes.round().astype(int).tolist(), list(map(get_id_color, ids.tolist()))
        for track_id, color, (x1, y1, x2, y2) in zip(ids.tolist(), colors, corners, strict=True):
            trail = self.trails.setdefault(track_id, deque())
            bottom_center = (x1 + x2) // 2, y2
            if not trail or time - trail[-1][0] >= TRAIL_STEP:
                trail.append((time, *bottom_center))
            while time - trail[0][0] > TRAIL_SECONDS:
                trail.popleft()
            points = np.array([*(point[1:] for point in trail), bottom_center], np.int32)
            cv2.polylines(image, [points], False, color, line_thickness)
            cv2.rectangle(image, (x1, y1), (x2, y2), color, line_thickness)

        font = cv2.FONT_HERSHEY_SIMPLEX, 0.15 + 0.25 * thickness
        is_occupied = np.zeros(image.shape[:2], bool)
        for label, color, (x1, y1, _, _) in zip(labels, colors, corners, strict=True):
            width, height = (side + 4 for side in cv2.getTextSize(label, *font, thickness)[0])
            x, y = _reserve_label_area(is_occupied, x1, y1, width, height)
            cv2.rectangle(image, (x, y - height, width, height), color, cv2.FILLED)
            cv2.putText(image, label, (x + 2, y - 2), *font, (0, 0, 0), thickness, cv2.LINE_AA)


def _reserve_label_area(
    is_occupied: np.ndarray, left: int, top: int, width: int, height: int
) -> tuple[int, int]:
    """
    Return the bottom left corner of a label for the box at `left` and `top`: inside the image,
    and up to two lines away if `is_occupied` (H, W), which is updated, has another label there.
    """
    x = max(min(left, is_occupied.shape[1] - width), 0)
    bottoms = [max(max(top, height) + line * height, height) for line in (0, -1, 1, -2, 2)]
    y = min(bottoms, key=lambda y: is_occupied[y - height : y, x : x + width].any())
    is_occupied[y - height : y, x : x + width] = True
    return x, y
