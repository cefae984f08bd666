"""Drawing of counting lines and zones."""

import numpy as np
import supervision as sv

LINE_COLOR, ZONE_COLOR = sv.Color(255, 220, 0), sv.Color(0, 220, 255)


def draw_line(image: np.ndarray, points: np.ndarray, text: str) -> None:
    """Draw the line between `points` (2, 2) on `image` in place, with `text` at its middle."""
    start, end = (sv.Point(*point) for point in points.tolist())
    sv.draw_line(image, start, end, LINE_COLOR, 2 * _get_thickness(image))
    _draw_label(image, points.mean(axis=0), text, LINE_COLOR)


def draw_zone(image: np.ndarray, points: np.ndarray, text: str) -> None:
    """Draw the polygon `points` (K, 2) on `image` in place, with `text` at its centre."""
    sv.draw_polygon(image, points, ZONE_COLOR, 2 * _get_thickness(image))
    _draw_label(image, points.mean(axis=0), text, ZONE_COLOR)


def _get_thickness(image: np.ndarray) -> int:
    return max(round(max(image.shape) / 1000), 1)


def _draw_label(image: np.ndarray, center: np.ndarray, text: str, color: sv.Color) -> None:
    thickness = _get_thickness(image)
    margins = thickness * np.array([4.5 * len(text), 14])
    x, y = center.clip(margins, image.shape[1::-1] - margins).tolist()
    sv.draw_text(
        image,
        text,
        sv.Point(x, y),
        text_scale=0.5 * thickness,
        text_thickness=thickness,
        text_padding=3 * thickness,
        background_color=color,
    )
