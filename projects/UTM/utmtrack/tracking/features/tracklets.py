import numpy as np

from ...structures.boxes import convert_to_corners
from ..motion_bank import COMPENSATED_MEDIUM, COMPENSATED_SLOW, MEDIUM
from ..tracklets import TENTATIVE
from .colors import COLOR_DIM, compare_colors
from .context import (
    HEAD_DIM,
    MEASURED,
    NUM_GEOMETRIC_DESCRIPTORS,
    PROPAGATED,
    PROPOSED,
    FrameContext,
)
from .encoding import (
    SIZE,
    compress,
    compute_overlaps,
    compute_paired_iou,
    encode_probabilities,
    get_row_maxima,
    stack_features,
)

MAX_SECONDS = 15.0  # longer durations are not told apart


def describe_tracklets(context: FrameContext) -> np.ndarray:
    """Return (M, TRACKLET_DIM): history, motion, position, occlusion, flow, proposal, colour."""
    evidence, tracklets, signs = context.evidence, context.tracklets, context.signs
    sizes = tracklets.measured_boxes[:, SIZE]
    # The margins to the border behind the tracklet, at the top, ahead of it and at the bottom.
    boxes = context.references[:, [MEASURED, COMPENSATED_MEDIUM, COMPENSATED_SLOW]]
    margins = compress(context.compute_margins(boxes))
    margins = np.where(signs[:, :1, None] > 0, margins, margins[:, :, [2, 1, 0, 3]])
    ious, coverages = compute_overlaps(
        convert_to_corners(context.references[:, PROPAGATED]), evidence.detections.boxes
    )
    geometry = tracklets.averages[:, :, :NUM_GEOMETRIC_DESCRIPTORS]
    trends = geometry[:, :-1] - geometry[:, -1:]
    trends[:, :, 2] *= signs[:, :1]
    durations = [
        context.elapsed,
        evidence.time - tracklets.detected_times,
        tracklets.detected_times - tracklets.start_times + 0.03,
    ]
    counts = [context.elapsed / evidence.interval, tracklets.miss_counts + 1, tracklets.hit_counts]
    return stack_features(
        np.log(np.minimum(durations, MAX_SECONDS)).T / 2 + 1,
        np.log(np.clip(counts, 1, 150)).T / 2,
        compress(tracklets.velocity * (0.3 * signs / sizes)[:, None]),
        tracklets.averages[:, :, NUM_GEOMETRIC_DESCRIPTORS:],
        np.tanh(trends),
        margins / 2,
        np.exp(-5 * np.abs(margins[:, 0])),
        np.log(sizes[:, :2] / max(evidence.image_size)) / 2 + 1,
        np.log(tracklets.position_variance[:, MEDIUM, :2]) / 6 + 1,
        tracklets.hit_rates,
        _describe_flow(context, sizes),
        _describe_proposals(context),
        [
            tracklets.ids == TENTATIVE,
            tracklets.is_active,
            encode_probabilities(tracklets.scores),
            get_row_maxima(ious),
            np.minimum(coverages.sum(axis=1), 2),
        ],
        encode_probabilities(tracklets.match_scores),
        _describe_colors(context),
    )


def _describe_colors(context: FrameContext) -> np.ndarray:
    colors, count = context.propagated_colors, len(context.tracklets)
    if colors is None:
        return np.zeros((count, COLOR_DIM))
    return compare_colors(colors, context.tracklets, np.arange(count))


def _describe_flow(context: FrameContext, sizes: np.ndarray) -> np.ndarray:
    evidence, features = context.evidence, np.zeros((len(sizes), 5))
    if evidence.flow is not None:
        indices, shifts, disagreements = evidence.flow
        expected = context.tracklets.velocity[indices, COMPENSATED_MEDIUM, :2] * evidence.interval
        residuals = (shifts - expected) * context.signs[indices, :2]
        features[indices, 0] = 1
        features[indices, 1:] = compress(3 * np.hstack([residuals, disagreements]) / sizes[indices])
    return features


def _describe_proposals(context: FrameContext) -> np.ndarray:
    tracklets, statistics = context.tracklets, context.statistics
    features = np.zeros((len(tracklets), HEAD_DIM + 5))
    if (network := context.evidence.network) is not None:
        outputs, indices = network.proposals, network.proposal_indices
        references = context.references[indices]
        ious = compute_paired_iou(references[:, PROPOSED], references[:, PROPAGATED])
        cosines = (tracklets.embeddings[indices] @ outputs.embeddings[:, :, None])[:, :, 0]
        features[indices] = stack_features(
            context.describe_head_outputs(outputs, ious, is_proposal=True),
            statistics.normalize_cosines(cosines),
            statistics.normalize_cosines(cosines, tracklets.own_cosines[indices]),
            cosines[:, :1],
        )
    return features
