"""The lines, zones and ground plane that a user marks in a video."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from ...errors import InputError
from ...io.images import MAX_SIDE

MAX_REGIONS = 1000  # lines and zones together
MAX_VERTICES = 1000  # of one zone

type Numbers = Sequence[float]


@dataclass
class SceneGeometry:
    """
    Coordinates are in pixels.

    Attributes:
        lines: x1, y1, x2, y2 of each counting line.
        zones: x, y of each vertex of each polygon.
        ground: x, y of four points on the ground, in the order of a walk around them.
        distances: in metres, between the `ground` points 1 and 2, and 2 and 3, if they form a
            rectangle; otherwise also between 3 and 4, 4 and 1, and 1 and 3.
    """

    lines: Sequence[Numbers] = ()
    zones: Sequence[Numbers] = ()
    ground: Numbers | None = None
    distances: Numbers | None = None
    _homography: np.ndarray | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if len(self.lines) + len(self.zones) > MAX_REGIONS:
            raise InputError(f"more lines and zones than the limit of {MAX_REGIONS:,}")
        for number, line in enumerate(self.lines, 1):
            start, end = _check_points(line, f"line {number}", "X1,Y1,X2,Y2", range(2, 3))
            if (start == end).all():
                raise InputError(f"line {number}: its two ends are the same point")
        for number, zone in enumerate(self.zones, 1):
            form = f"X,Y of 3 to {MAX_VERTICES:,} vertices"
            _check_polygon(
                _check_points(zone, f"zone {number}", form, range(3, MAX_VERTICES + 1)),
                f"zone {number}",
            )
        if self.ground is not None and self.distances is not None:
            self._homography = _compute_homography(self.ground, self.distances)
        elif self.ground is not None or self.distances is not None:
            raise InputError("the ground points and their distances are needed together")

    @property
    def unit(self) -> str:
        """The unit of `convert_to_ground`."""
        return "px" if self._homography is None else "m"

    def convert_to_ground(self, points: np.ndarray) -> np.ndarray:
        """Return image `points` (N, 2) in `unit`; NaN for those above the horizon."""
        if self._homography is None:
            return points
        projected = points @ self._homography[:, :2].T + self._homography[:, 2]
        return projected[:, :2] / np.where(projected[:, 2:] > 0, projected[:, 2:], np.nan)


def _check_points(numbers: Numbers, name: str, form: str, counts: range) -> np.ndarray:
    """Return `numbers` as (K, 2), where K is one of `counts`."""
    if len(numbers) % 2 or len(numbers) // 2 not in counts:
        raise InputError(f"{name}: expected {form}, got {len(numbers)} numbers")
    points = np.array(numbers, float).reshape(-1, 2)
    if not (np.abs(points) <= MAX_SIDE).all():
        raise InputError(f"{name}: expected coordinates from {-MAX_SIDE} to {MAX_SIDE}")
    if np.abs(points).max() <= 1:
        raise InputError(f"{name}: expected pixels, got coordinates from 0 to 1")
    return points


def _check_polygon(vertices: np.ndarray, name: str) -> None:
    edges, offsets = np.roll(vertices, -1, axis=0) - vertices, vertices - vertices[:, None]
    sides = np.sign(edges[:, :1] * offsets[..., 1] - edges[:, 1:] * offsets[..., 0])
    is_straddled = sides * np.roll(sides, -1, axis=1) < 0
    if (is_straddled & is_straddled.T).any():
        raise InputError(f"{name}: its edges cross; list the vertices in the order of its outline")
    if cv2.contourArea(vertices.astype(np.float32)) < 1 or (vertices.max(axis=0) <= 0).any():
        raise InputError(f"{name}: it covers no pixel")


def _compute_homography(ground: Numbers, distances: Numbers) -> np.ndarray:
    """Return the map from pixels to metres, whose denominator is positive below the horizon."""
    points = _check_points(ground, "ground", "X,Y of 4 points", range(4, 5)).astype(np.float32)
    if len(distances) not in (2, 5) or not all(0 < d < math.inf for d in distances):
        raise InputError(f"distances: expected 2 or 5 positive numbers, got {list(distances)}")
    if len(distances) == 2:
        distances = [*distances, *distances, math.hypot(*distances)]
    *sides, diagonal = distances

    def locate_corner(from_first: float, from_third: float) -> complex:
        """Points 1 and 3 are at 0 and at `diagonal`."""
        x = (from_first**2 - from_third**2 + diagonal**2) / (2 * diagonal)
        return complex(x, math.sqrt(max(from_first**2 - x**2, 0)))

    corners = [0, locate_corner(*sides[:2]), diagonal, locate_corner(*sides[:1:-1]).conjugate()]
    metres = np.array(corners, np.complex64).view(np.float32).reshape(4, 2)
    for name, polygon in (("ground", points), ("distances", metres)):
        if len(cv2.convexHull(polygon)) < 4 or not cv2.isContourConvex(polygon):
            raise InputError(
                f"{name}: expected a convex quadrilateral, in the order of its outline"
            )
    homography = cv2.getPerspectiveTransform(points, metres)
    return homography * np.sign(homography[2] @ [*points[0], 1])
