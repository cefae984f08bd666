import numpy as np

from ...structures.boxes import convert_to_corners
from .context import HEAD_DIM, NUM_GEOMETRIC_DESCRIPTORS, FrameContext
from .encoding import compress, compute_overlaps, compute_paired_iou, get_row_maxima, stack_features


def describe_detections(context: FrameContext) -> np.ndarray:
    """Return (N, DETECTION_DIM): score, size, position, and overlap with stronger detections."""
    statistics, scores = context.statistics, context.scores
    raw_scores = context.evidence.detections.scores
    is_stronger = scores >= scores[:, None]
    margins = compress(context.compute_margins(context.boxes))
    margins[:, 2] = np.minimum(margins[:, 0], margins[:, 2])
    return stack_features(
        context.descriptors[:, NUM_GEOMETRIC_DESCRIPTORS:],
        context.descriptors[:, :2] / 8 + 1,
        margins[:, 1:] / 2,
        np.exp(-5 * np.abs(margins[:, 1:])),
        _describe_network_outputs(context, is_stronger),
        [
            np.tanh((raw_scores - statistics.means["score"]) / (3 * statistics.score_std + 1e-4)),
            3 * (scores - statistics.means["matched_score"]),
            raw_scores == 0,
            2 * get_row_maxima(context.ious * is_stronger),
            get_row_maxima(context.coverages * is_stronger),
            get_row_maxima(context.coverages.T * is_stronger),
        ],
    )


def _describe_network_outputs(context: FrameContext, is_stronger: np.ndarray) -> np.ndarray:
    if (network := context.evidence.network) is None:
        return np.zeros((len(context.boxes), HEAD_DIM + 2))
    ious = compute_paired_iou(context.boxes, context.refined_boxes)
    head_features = context.describe_head_outputs(network.detections, ious, is_proposal=False)
    # A duplicate of a stronger detection resembles it, and is refined to the same box.
    similarities = context.statistics.normalize_cosines(context.detection_cosines) + 1
    is_nested = np.maximum(context.coverages, context.coverages.T) > 0.5
    corners = convert_to_corners(context.refined_boxes)
    refined_ious = compute_overlaps(corners, corners)[0] * (context.ious > 0)
    return stack_features(
        head_features * network.is_supported[:, None],
        [
            get_row_maxima(similarities * (is_stronger & is_nested)),
            get_row_maxima(refined_ious * is_stronger),
        ],
    )
