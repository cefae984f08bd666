import numpy as np

from ...modeling.association import Assignment
from ...modeling.association.model import NUM_HYPOTHESES, NUM_MEASUREMENTS
from ...structures.boxes import convert_to_corners
from ..motion_bank import COMPENSATED_MEDIUM, COMPENSATED_SLOW, FAST, MEDIUM, NUM_FILTERS
from .context import MEASURED, PROPOSED, FrameContext
from .encoding import SIZE, compress, compute_overlaps, get_row_maxima, stack_features


def build_assignment(
    context: FrameContext,
    row_detections: np.ndarray,
    match_scores: np.ndarray,
    common_shift: np.ndarray,
) -> tuple[Assignment[np.ndarray], np.ndarray]:
    """
    Args:
        row_detections: (R,) the detection of each tracklet, or -1; then the unmatched detections.
        match_scores: (R,) the probability of each row's match; 1 where it has none.
        common_shift: (2,) the displacement that the matched tracklets share.

    Returns:
        The input of `AssociationModel.predict_tracks`, and each row's first hypothesis (R, 4).
    """
    tracklets, count = context.tracklets, len(context.tracklets)
    rows, is_detected = np.arange(len(row_detections)), row_detections >= 0
    hypotheses = _collect_hypotheses(context, row_detections, common_shift)
    boxes = hypotheses[:, 0]
    offsets = ((hypotheses - boxes[:, None]) / boxes[:, None, SIZE]).astype(np.float32)
    mirrored = compress(offsets)
    mirrored[:count] *= context.signs[:, None]
    residuals = mirrored[:, NUM_MEASUREMENTS + np.array([FAST, MEDIUM, COMPENSATED_MEDIUM])]

    # Overlap with the rows that are likely to be reported, of which the matched ones rank first.
    ranks = is_detected.astype(float)
    ranks[:count] = 2 * ranks[:count] + tracklets.scores * tracklets.is_active
    others = np.flatnonzero(ranks)
    corners = convert_to_corners(boxes)
    ious, coverages = compute_overlaps(corners, corners[others])
    is_other = rows[:, None] != others
    is_matched = is_other & (ranks[others] >= 2)
    is_in_front = is_detected[others] & (corners[others, 3] > corners[:, 3:])
    matched_fraction = (is_detected[:count].sum() + 1) / (tracklets.is_active.sum() + 1)
    features = stack_features(
        mirrored[:, 1:],
        np.abs(residuals).sum(axis=2) / 4,
        [
            is_detected,
            rows >= count,
            get_row_maxima(ious * is_matched),
            get_row_maxima(ious * (is_other & (ranks[others] >= ranks[:, None]))),
            get_row_maxima(coverages * is_matched),
            np.minimum((coverages * is_in_front).sum(axis=1), 1.5),
            np.full(len(rows), min(matched_fraction, 2)),
            2 * (1 - match_scores),
        ],
    )
    return Assignment(features, offsets, row_detections, np.where(rows < count, rows, -1)), boxes


def _collect_hypotheses(
    context: FrameContext, row_detections: np.ndarray, common_shift: np.ndarray
) -> np.ndarray:
    """
    Return (R, NUM_HYPOTHESES, 4): the detection, its refined box and the tracklet's proposal, each
    replaced by another where it is missing; the tracklet's other references; and its last output
    box, moved at its long-term velocity.
    """
    tracklets, references = context.tracklets, context.references
    count, is_detected = len(tracklets), row_detections >= 0
    hypotheses = np.empty((len(row_detections), NUM_HYPOTHESES, 4))
    hypotheses[count:] = context.boxes[row_detections[count:], None]
    predictions = hypotheses[:count, NUM_MEASUREMENTS:]
    predictions[:, :NUM_FILTERS] = tracklets.position
    predictions[:, NUM_FILTERS:-1] = references[:, MEASURED:PROPOSED]
    predictions[:, -1] = tracklets.boxes
    velocities = tracklets.velocity[:, COMPENSATED_SLOW, :2]
    predictions[:, -1, :2] += velocities * context.evidence.interval + common_shift

    hypotheses[:count, :2] = references[:, None, PROPOSED]
    hypotheses[is_detected, 0] = context.boxes[row_detections[is_detected]]
    hypotheses[is_detected, 1] = context.refined_boxes[row_detections[is_detected]]
    hypotheses[:, 2] = hypotheses[:, 1]
    hypotheses[:count][context.has_proposal, 2] = references[context.has_proposal, PROPOSED]
    return hypotheses
