"""The colour cue, against plain loops."""

from itertools import pairwise, product

import numpy as np
import pytest

from utmtrack.tracking import color_templates
from utmtrack.tracking.color_templates import (
    NUM_CELLS,
    BoxColors,
    ColorTemplates,
    compute_cell_visibility,
    sample_colors,
)
from utmtrack.tracking.features.colors import compare_colors


def create_colors(values, visibility=1.0):
    return BoxColors(np.float32(values)[None], np.full((1, NUM_CELLS), visibility, np.float32))


def test_luminance_of_each_cell_equals_that_of_its_mean_pixel():
    rng = np.random.default_rng(0)
    thumbnail = rng.integers(0, 256, (90, 120, 3), np.uint8)
    corners = rng.uniform(0, 100, (20, 2))
    boxes = np.c_[corners, corners + rng.uniform(20, 80, (20, 2))]
    colors = sample_colors(thumbnail, (180, 240), boxes)
    for (x1, y1, x2, y2), (luminances, *_) in zip(boxes / 2, colors, strict=True):
        rows = [round(y1 + (y2 - y1) * edge) for edge in color_templates.ROW_EDGES]
        columns = [round(x1 + (x2 - x1) * edge) for edge in color_templates.COLUMN_EDGES]
        expected = [
            np.log(thumbnail[slice(*y), slice(*x)].mean(axis=(0, 1)) + 10).mean()
            for y, x in product(pairwise(rows), pairwise(columns))
        ]
        np.testing.assert_allclose(luminances, expected, rtol=1e-5)


def test_tiny_boxes_and_those_outside_the_image_have_finite_colors():
    boxes = np.array([[5, 5, 5.1, 5.1], [-90, -90, -10, -10], [30, 15, 1e5, 1e5]])
    assert np.isfinite(sample_colors(np.zeros((20, 40, 3), np.uint8), (20, 40), boxes)).all()


def test_cells_outside_the_image_or_behind_a_region_are_less_visible():
    boxes, regions = np.array([[0.0, -20, 30, 40]]), np.array([[20.0, 0, 99, 99]])
    visibility = compute_cell_visibility(boxes, regions, (100, 100), np.array([0.75]))
    assert visibility.reshape(6, 3).tolist() == [[0, 0, 0]] * 2 + [[1, 1, 0.25]] * 4


def test_young_template_is_the_weighted_mean_of_its_observations():
    rng, templates = np.random.default_rng(0), ColorTemplates.create_empty(1)
    values, visibility = rng.normal(size=(9, 3, NUM_CELLS)), rng.uniform(0.1, 1, (9, NUM_CELLS))
    for observation in zip(values, visibility, strict=True):
        templates.add_colors(np.array([0]), create_colors(*observation), np.array([0.1]))
    expected = (values * visibility[:, None]).sum(axis=0) / visibility.sum(axis=0)
    np.testing.assert_allclose(templates.colors[0, 0], expected, atol=1e-4)


def test_comparison_ignores_occluded_cells_and_is_zero_without_a_template():
    values, indices = np.random.default_rng(0).normal(size=(3, NUM_CELLS)), np.array([0])
    templates = ColorTemplates.create_empty(1)
    assert not compare_colors(create_colors(values), templates, indices).any()
    templates.add_colors(indices, create_colors(values), np.ones(1))
    is_visible = np.arange(NUM_CELLS) < 6
    same, occluded, other = (
        compare_colors(create_colors(*colors), templates, indices)[0, 0]
        for colors in [[values], [values + ~is_visible, is_visible], [values + ~is_visible]]
    )
    assert occluded == pytest.approx(same, abs=0.01) and other > same + 2
