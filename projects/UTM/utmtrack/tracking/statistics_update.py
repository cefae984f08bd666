"""Updates a video's statistics from the matches of one frame."""

import numpy as np

from .color_templates import compute_distances
from .evidence import NetworkOutputs
from .features.colors import encode_distances
from .features.context import PROPOSED, FrameContext
from .features.encoding import SIZE, compress, compute_paired_iou, get_row_maxima
from .motion_bank import COMPENSATED_MEDIUM

INITIAL_SECONDS = 0.3  # tracks that are confirmed earlier were in the video from its start


def record_matches(
    context: FrameContext, detections: np.ndarray, matched: np.ndarray, innovations: np.ndarray
) -> None:
    """
    Args:
        detections, matched: (K,) indices of the detections and of the tracklets they continue.
        innovations: (K, NUM_INNOVATIONS) of these pairs.
    """
    tracklets, statistics, evidence = context.tracklets, context.statistics, context.evidence
    if not statistics.age:
        return
    active_count, interval = tracklets.active_count, evidence.detector_interval
    return_count = (context.elapsed[matched] > 1 + interval).sum()
    statistics.add_total("return_rate", return_count, max(active_count, 1) * interval)
    statistics.add_total("active_count", 50 * interval * active_count, 50 * interval)
    statistics.add_innovations(innovations[tracklets.is_recent[matched]])

    is_active = tracklets.is_active[matched]
    detections, matched = detections[is_active], matched[is_active]
    statistics.add_total("recall", len(matched), active_count)
    statistics.add_total("precision", len(matched), len(evidence.detections))
    statistics.add_samples("matched_score", context.scores[detections])
    statistics.add_samples("detection_overlap", get_row_maxima(context.ious[detections]))
    margins = context.compute_margins(context.boxes[detections])
    statistics.add_samples("is_outside", margins.min(axis=1) < -0.1)
    if context.colors is not None and len(detections) > 1:
        distances = compute_distances(np.diff(context.colors.values[detections], axis=0))
        statistics.add_samples("color_contrast", encode_distances(distances).mean(axis=1))
    if evidence.network is not None:
        _record_cosines(context, detections, matched)
        is_supported = evidence.network.is_supported[detections]
        _record_refinements(
            context, evidence.network, detections[is_supported], matched[is_supported]
        )
        _record_proposals(context, evidence.network, detections, matched)


def record_confirmations(context: FrameContext, boxes: np.ndarray, active_count: int) -> None:
    """`boxes` (K, 4) are those of the tracks that this frame confirms, among `active_count`."""
    statistics = context.statistics
    if statistics.age > INITIAL_SECONDS:
        exposure = max(active_count, 1) * context.evidence.interval
        statistics.add_total("birth_rate", len(boxes), exposure)
        if len(boxes):
            is_interior = context.compute_margins(boxes).min(axis=1) > 1
            statistics.add_samples("is_interior_birth", is_interior)


def _record_cosines(context: FrameContext, detections: np.ndarray, matched: np.ndarray) -> None:
    tracklets, statistics = context.tracklets, context.statistics
    if (count := len(detections)) > 1:
        cosines = context.detection_cosines[detections[:, None], detections]
        statistics.add_total("negative_cosine", (cosines.sum() - count) / (count - 1), count)
        np.fill_diagonal(cosines, -1)
        statistics.add_samples("hardest_negative_cosine", cosines.max(axis=1))
    has_embedding = tracklets.has_embedding[matched]
    detections, matched = detections[has_embedding], matched[has_embedding]
    cosines, own = context.cosines[:, detections, matched].T, tracklets.own_cosines[matched]
    statistics.add_samples("positive_cosine", cosines[:, 0])
    tracklets.own_cosines[matched] = np.where(own, own + 0.2 * (cosines - own), cosines)


def _record_refinements(
    context: FrameContext, network: NetworkOutputs, detections: np.ndarray, matched: np.ndarray
) -> None:
    statistics, references = context.statistics, context.references[matched]
    refined = context.refined_boxes[detections]
    statistics.add_samples("head_score", network.detections.scores[detections])
    statistics.add_samples("head_iou", compute_paired_iou(refined, context.boxes[detections]))
    innovations = compress((refined - references[:, COMPENSATED_MEDIUM]) / refined[:, SIZE])
    statistics.add_samples("head_innovation", np.abs(innovations).mean(axis=1))


def _record_proposals(
    context: FrameContext, network: NetworkOutputs, detections: np.ndarray, matched: np.ndarray
) -> None:
    statistics = context.statistics
    proposals, has_proposal = network.proposals, context.has_proposal[matched]
    indices = np.searchsorted(network.proposal_indices, matched[has_proposal])
    scores = proposals.scores[indices] * proposals.same_identity_scores[indices]
    statistics.add_samples("proposal_score", scores)
    ious = compute_paired_iou(
        context.references[matched, PROPOSED], context.refined_boxes[detections]
    )
    statistics.add_samples("proposal_iou", ious[has_proposal])
