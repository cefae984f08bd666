"""
An appearance cue that needs no network, and so exists in every frame and for any class: the mean
colours of a grid of cells in a box. Colours are (..., 3, NUM_CELLS): log luminance and two chromas.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from ..structures import Table
from ..structures.boxes import get_box_sizes

# As fractions of a box. Its left and right margins are mostly background.
COLUMN_EDGES, ROW_EDGES = np.linspace(0.15, 0.85, 4), np.linspace(0.02, 0.98, 7)
NUM_CELLS = (len(COLUMN_EDGES) - 1) * (len(ROW_EDGES) - 1)
TEMPLATE_SECONDS = np.array([[2.0], [0.1]], np.float32)  # time constants of a tracklet's templates
INITIAL_DEVIATION = 0.2
_OPPONENT_AXES = np.array([[1 / 3] * 3, [-1.2, 0, 1.2], [-0.7, 1.4, -0.7]], np.float32)


@dataclass
class BoxColors(Table):
    """
    Attributes:
        values: (N, 3, NUM_CELLS).
        visibility: (N, NUM_CELLS) from 0 to 1; low where a cell is occluded or outside the image.
    """

    values: np.ndarray
    visibility: np.ndarray


@dataclass
class ColorTemplates(Table):
    """
    Attributes:
        colors: (M, 2, 3, NUM_CELLS) averaged over each of TEMPLATE_SECONDS.
        color_deviations: (M, NUM_CELLS) mean distance of a new colour from the first template.
        color_weights: (M, NUM_CELLS) seconds for which each cell was seen; 0 without a template.
    """

    colors: np.ndarray
    color_deviations: np.ndarray
    color_weights: np.ndarray

    @classmethod
    def create_empty(cls, count: int) -> Self:
        return cls(
            np.zeros((count, len(TEMPLATE_SECONDS), 3, NUM_CELLS), np.float32),
            np.full((count, NUM_CELLS), INITIAL_DEVIATION, np.float32),
            np.zeros((count, NUM_CELLS), np.float32),
        )

    def add_colors(self, indices: np.ndarray, colors: BoxColors, seconds: np.ndarray) -> None:
        """Blend `colors` into the templates `indices` (N,), with the weights `seconds` (N,)."""
        weights = (colors.visibility * seconds[:, None] + 1e-6).astype(np.float32)
        previous_weights = self.color_weights[indices]
        totals = np.minimum(previous_weights[:, None], TEMPLATE_SECONDS) + weights[:, None]
        rates = weights[:, None] / totals
        differences = colors.values[:, None] - self.colors[indices]
        self.colors[indices] += rates[:, :, None] * differences
        changes = compute_distances(differences[:, 0]) - self.color_deviations[indices]
        self.color_deviations[indices] += rates[:, 0] * (1 - rates[:, 0]) * changes
        self.color_weights[indices] = totals[:, 0]


def sample_colors(
    thumbnail: np.ndarray, image_size: tuple[int, int], boxes: np.ndarray
) -> np.ndarray:
    """Return the colours (N, 3, NUM_CELLS) of corners (N, 4) in an image of `image_size`."""
    (height, width), sums = thumbnail.shape[:2], cv2.integral(thumbnail).reshape(-1, 3)
    x, y = _get_cell_edges(boxes)
    left, right = _round_cells(x[:, None] * (width / image_size[1]), width)
    top, bottom = (
        rows.swapaxes(1, 2) for rows in _round_cells(y[:, None] * (height / image_size[0]), height)
    )
    corners = [row * (width + 1) + column for row in (top, bottom) for column in (left, right)]
    first, second, third, fourth = sums.take(corners, axis=0)
    areas = ((right - left) * (bottom - top)).astype(np.float32)
    means = (first - second - third + fourth).astype(np.float32) / areas[..., None]
    return _OPPONENT_AXES @ np.log(means + 10).reshape(-1, NUM_CELLS, 3).swapaxes(1, 2)


def compute_cell_visibility(
    boxes: np.ndarray, regions: np.ndarray, image_size: tuple[int, int], opacities: np.ndarray
) -> np.ndarray:
    """
    Return `BoxColors.visibility` of corners `boxes` (N, 4), each of which is behind one of the
    corners `regions` (N, 4) with `opacities` (N,) from 0 to 1.
    """
    x, y = ((edges[:, 1:] + edges[:, :-1]) / 2 for edges in _get_cell_edges(boxes))

    def find_cells_inside(left: np.ndarray, top: np.ndarray, *ends: np.ndarray) -> np.ndarray:
        rows, columns = (y > top) & (y < ends[1]), (x > left) & (x < ends[0])
        return (rows[:, :, None] & columns[:, None]).reshape(-1, NUM_CELLS)

    is_in_image = find_cells_inside(*np.array([0, 0, *image_size[::-1]]))
    is_covered = find_cells_inside(*regions.T[:, :, None])
    return (is_in_image * (1 - is_covered * opacities[:, None])).astype(np.float32)


def compute_distances(differences: np.ndarray) -> np.ndarray:
    """Return the lengths (..., K) of colour `differences` (..., channels, K)."""
    return np.sqrt(np.einsum("...ck,...ck->...k", differences, differences))


def _get_cell_edges(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sizes = get_box_sizes(boxes)
    return boxes[:, :1] + sizes[:, :1] * COLUMN_EDGES, boxes[:, 1:2] + sizes[:, 1:] * ROW_EDGES


def _round_cells(edges: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's first pixel and its end, with at least one pixel inside `length`."""
    pixels = np.clip(edges + 0.5, 0, length).astype(np.int64)
    starts = np.minimum(pixels[..., :-1], length - 1)
    return starts, np.maximum(pixels[..., 1:], starts + 1)
