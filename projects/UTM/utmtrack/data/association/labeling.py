"""The ground truth of each step of a rollout."""

import numpy as np

from ...modeling.association import AssociationExample, AssociationTargets
from ...structures.boxes import compute_iou, convert_to_center_size, convert_to_corners
from ...tracking.assignment import solve_assignment
from ...tracking.features.encoding import SIZE, get_row_maxima
from ...tracking.learned_manager import StepRecord

MIN_IOU = 0.4  # for a detection to show an object
POOR_IOU = 0.25  # above it, a false detection may be a poor box of a missed object
# Where objects overlap, IoU alone would change a detection's object from frame to frame. As in
# HOTA, the object of the tracklet that took the detection is preferred, by this much IoU.
CONTINUITY_BONUS = 0.1
# A tracklet's claim on an object grows and fades over this many seconds of matches, so a wrong
# match that lasts longer changes its identity, and a shorter one is expected to be undone. That
# time hardly passes while the object overlaps another: a swap is wrong until the two have parted.
CLAIM_SECONDS = 0.7
LOST_CLAIM = 0.5  # weight of the claim of a tracklet that is not matched at present


class RolloutLabeler:
    """
    Follows which ground-truth object each tracklet of a rollout stands for: the one that it owns.
    Index -1 means none, and arrays that it may index have an extra last entry for it.
    """

    def __init__(self, object_count: int) -> None:
        self.claims = np.zeros((0, object_count))
        self.is_matched = np.zeros(0, bool)

    def label_step(
        self, step: StepRecord, gt_boxes: np.ndarray, interval: float
    ) -> AssociationExample:
        """
        Args:
            gt_boxes: (K, 4) of each object in this frame; NaN where it has none.
            interval: seconds since the detector's previous run.
        """
        claims = self.claims * np.where(self.is_matched, 1, LOST_CLAIM)[:, None]
        tracklets, objects = solve_assignment(claims - 1e-5)
        owners = np.full(len(gt_boxes) + 1, -1)
        owned_objects = np.full(len(step.row_boxes), -1)
        owners[objects], owned_objects[tracklets] = tracklets, objects

        ious = _compute_detection_ious(step, gt_boxes)
        row_detections = step.assignment.row_detections
        affinities = ious - MIN_IOU
        rows = tracklets[row_detections[tracklets] >= 0]
        pairs = row_detections[rows], owned_objects[rows]
        affinities[pairs] += CONTINUITY_BONUS * (affinities[pairs] > 0)
        detections, objects = solve_assignment(affinities)
        detection_objects = np.full(len(ious) + 1, -1)
        detection_objects[detections] = objects

        targets = (
            *_label_pairs(step, ious, detection_objects, owners, owned_objects),
            *_label_rows(step, gt_boxes, detection_objects, owners, owned_objects),
        )
        self._update_claims(step, gt_boxes, detection_objects[row_detections], interval)
        targets = AssociationTargets(*(target.astype(np.float32) for target in targets))
        return AssociationExample(step.graph, step.assignment, targets)

    def _update_claims(
        self, step: StepRecord, gt_boxes: np.ndarray, row_objects: np.ndarray, interval: float
    ) -> None:
        claims = np.zeros((len(row_objects), len(gt_boxes)))
        claims[: len(self.claims)] = self.claims
        rows = np.flatnonzero(row_objects >= 0)
        objects = row_objects[rows]
        ious = np.nan_to_num(compute_iou(gt_boxes[objects], gt_boxes))
        ious[range(len(rows)), objects] = 0
        seconds = min(interval, 0.2) * np.maximum(1 - 2 * get_row_maxima(ious), 0.15)
        weights = -np.expm1(-seconds / CLAIM_SECONDS)
        claims[rows] *= 1 - weights[:, None]
        claims[rows, objects] += weights
        if len(step.detection_boxes):
            self.is_matched = step.assignment.row_detections >= 0
        self.claims, self.is_matched = claims[step.kept_rows], self.is_matched[step.kept_rows]


def _compute_detection_ious(step: StepRecord, gt_boxes: np.ndarray) -> np.ndarray:
    """Return (N, K). A loose detection gets half of what the box head's refinement gains."""
    raw, refined = (
        np.nan_to_num(compute_iou(convert_to_corners(boxes), gt_boxes))
        for boxes in (step.detection_boxes, step.refined_boxes)
    )
    return np.maximum(raw, (raw + refined) / 2)


def _label_pairs(
    step: StepRecord,
    ious: np.ndarray,
    detection_objects: np.ndarray,
    owners: np.ndarray,
    owned_objects: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return `is_match` and `pair_weights`."""
    detections, tracklets = step.graph.pair_detections, step.graph.pair_tracklets
    objects, tracklet_objects = detection_objects[detections], owned_objects[tracklets]
    is_match = (objects >= 0) & (objects == tracklet_objects)
    is_missed = ~np.isin(tracklet_objects, detection_objects)
    is_poor_box = (objects < 0) & is_missed & (ious[detections, tracklet_objects] > POOR_IOU)
    # The model cannot return a detection to an owner that is not among its candidates.
    has_other_owner = (owners[objects] >= 0) & ~np.isin(detections, detections[is_match])
    return is_match, ~(is_poor_box | has_other_owner)


def _label_rows(
    step: StepRecord,
    gt_boxes: np.ndarray,
    detection_objects: np.ndarray,
    owners: np.ndarray,
    owned_objects: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Return `gt_boxes`, `owned_boxes`, `has_gt_box`, `is_owner` and `row_weights`."""
    # A row with a detection shows that detection's object; any other row, the one that it owns.
    count, objects = (
        len(step.graph.tracklet_frames),
        detection_objects[step.assignment.row_detections],
    )
    is_free = (objects < 0) & ~np.isin(owned_objects, objects[:count])
    objects = np.where(is_free, owned_objects, objects)
    targets = convert_to_center_size(np.concatenate([gt_boxes, np.full((1, 4), np.nan)]))
    offsets, owned_offsets = (
        (targets[indices] - step.row_boxes) / step.row_boxes[:, SIZE]
        for indices in (objects, owned_objects)
    )
    has_gt_box, row_owners = ~np.isnan(offsets[:, 0]), owners[objects]
    # An unmatched detection of an object that its owner still covers would be a duplicate.
    for row in count + np.flatnonzero(row_owners[count:] >= 0):
        if objects[owner := row_owners[row]] == objects[row]:
            has_gt_box[row if np.abs(offsets[owner]).sum() < 0.6 else owner] = False
    offsets = np.nan_to_num(offsets)
    return (
        offsets,
        np.where(np.isnan(owned_offsets), offsets, owned_offsets),
        has_gt_box,
        (objects >= 0) & ((row_owners < 0) | (row_owners == np.arange(len(objects)))),
        np.ones(len(objects)),
    )
