"""The CLEAR MOT match of each ground-truth box."""

from dataclasses import dataclass

import motmetrics
import numpy as np

from .comparison import Comparison
from .preprocessing import MATCH_IOU, iterate_scored_rows, split_by_class

UNTRACKED = -1


@dataclass
class Events:
    """
    One entry for each of the N targets in the ground truth, in frame order.

    Attributes:
        rows: (N,) index in the ground truth.
        result_rows: (N,) index of the matched result, or `UNTRACKED`.
        switches: (N,) whether the object's previous match had another id.
    """

    rows: np.ndarray
    result_rows: np.ndarray
    switches: np.ndarray


def find_events(comparison: Comparison) -> Events:
    """Match results to ground truth with motmetrics, within each class if results have classes."""
    classes = comparison.ground_truth.classes
    result_rows, switches = np.full(len(classes), UNTRACKED), np.zeros(len(classes), bool)
    for class_rows in split_by_class(comparison).values():
        for gt_row, result_row, is_switch in _find_matches(class_rows.select(comparison)):
            result_rows[class_rows.gt_rows[gt_row]] = class_rows.result_rows[result_row]
            switches[class_rows.gt_rows[gt_row]] = is_switch
    rows = np.flatnonzero(classes >= 0)
    return Events(rows, result_rows[rows], switches[rows])


def _find_matches(comparison: Comparison) -> list[tuple[int, int, bool]]:
    """Return the ground-truth row, the result row and the switch flag of each match."""
    # motmetrics stores ids as floats, so they are renumbered to stay exact.
    gt_ids = np.unique(comparison.ground_truth.table.ids, return_inverse=True)[1]
    result_ids = np.unique(comparison.results.ids, return_inverse=True)[1]
    accumulator = motmetrics.MOTAccumulator(auto_id=True)
    gt_row_by_key: dict[tuple[int, int], int] = {}
    result_row_by_key: dict[tuple[int, int], int] = {}
    for frame, (gt_rows, result_rows, ious) in enumerate(iterate_scored_rows(comparison)):
        distances = np.where(ious < MATCH_IOU, np.nan, 1 - ious)
        accumulator.update(gt_ids[gt_rows], result_ids[result_rows], distances)
        gt_row_by_key |= {(frame, int(gt_ids[row])): row for row in gt_rows}
        result_row_by_key |= {(frame, int(result_ids[row])): row for row in result_rows}
    events = accumulator.mot_events
    matches = events[events.Type.isin(["MATCH", "SWITCH"])]
    frames = matches.index.get_level_values("FrameId")
    return [
        (gt_row_by_key[frame, gt_id], result_row_by_key[frame, result_id], event_type == "SWITCH")
        for frame, gt_id, result_id, event_type in zip(
            frames, matches.OId, matches.HId, matches.Type, strict=True
        )
    ]
