"""
Selects the boxes that are scored, by the rules of TrackEval's MOTChallenge and BDD100K datasets.
TrackEval's own preprocessing allocates arrays by the largest id and the last frame number.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..structures.boxes import compute_intersections, compute_iou, get_box_areas
from .comparison import Comparison

MATCH_IOU = 0.5
MAX_CROWD_FRACTION = 0.5  # of an unmatched result's area, inside one crowd region
EPSILON = np.finfo(float).eps


class ClassRows(NamedTuple):
    """The indices of the rows that are matched with each other."""

    gt_rows: np.ndarray
    result_rows: np.ndarray

    def select(self, comparison: Comparison) -> Comparison:
        name, ground_truth, results = comparison
        return Comparison(name, ground_truth[self.gt_rows], results[self.result_rows])


def split_by_class(comparison: Comparison) -> dict[str | None, ClassRows]:
    """
    Return the rows of each class that has a target or a result, by lowercase name. Ground truth
    that is no target belongs to every class. Results without classes give one entry, None.
    """
    _, ground_truth, results = comparison
    if results.classes is None and len(results):
        return {None: ClassRows(np.arange(len(ground_truth.table)), np.arange(len(results)))}
    # Class -1 selects the empty name.
    gt_names = np.strings.lower([*ground_truth.class_names, ""])[ground_truth.classes]
    result_classes = np.zeros(0, int) if results.classes is None else results.classes
    result_names = np.strings.lower([*results.class_names, ""])[result_classes]
    return {
        name: ClassRows(
            np.flatnonzero(np.isin(gt_names, [name, ""])), np.flatnonzero(result_names == name)
        )
        for name in np.union1d(gt_names[gt_names != ""], result_names).tolist()
    }


def iterate_scored_rows(
    comparison: Comparison,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """
    For each frame that has a box, yield the (G,) indices of the targets, the (R,) indices of the
    results that are neither on a distractor nor inside a crowd region, and their (G, R) IoU.
    """
    _, ground_truth, results = comparison
    gt_boxes, result_boxes = ground_truth.table.boxes, results.boxes
    frames = np.union1d(ground_truth.table.frames, results.frames)
    ranges = [
        np.searchsorted(table.frames, [frames, frames + 1]).T
        for table in (ground_truth.table, results)
    ]
    for gt_range, result_range in zip(*ranges, strict=True):
        gt_rows, result_rows = np.arange(*gt_range), np.arange(*result_range)
        boxes = result_boxes[result_rows]
        ious = compute_iou(gt_boxes[gt_rows], boxes)
        is_target, keep = ground_truth.classes[gt_rows] >= 0, np.ones(len(boxes), bool)
        if (is_crowd := ground_truth.is_crowd[gt_rows]).any():
            intersections = compute_intersections(boxes, gt_boxes[gt_rows[is_crowd]]).max(axis=1)
            fractions = intersections / np.maximum(get_box_areas(boxes), EPSILON)
            keep = fractions <= MAX_CROWD_FRACTION + EPSILON
            keep[_match_boxes(ious[is_target])[1]] = True
        if (is_distractor := ground_truth.is_distractor[gt_rows]).any():
            rows, columns = _match_boxes(ious)
            keep[columns[is_distractor[rows]]] = False
        yield gt_rows[is_target], result_rows[keep], ious[is_target][:, keep]


def _match_boxes(ious: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column indices of the best one-to-one matching at `MATCH_IOU`."""
    ious = ious * (ious >= MATCH_IOU - EPSILON)
    rows, columns = linear_sum_assignment(-ious)
    is_matched = ious[rows, columns] > 0
    return rows[is_matched], columns[is_matched]
