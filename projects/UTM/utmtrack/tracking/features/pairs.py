import math

import numpy as np

from ..class_votes import has_class
from ..motion_bank import COMPENSATED_MEDIUM, FAST
from ..statistics import NUM_INNOVATIONS
from .colors import COLOR_DIM, compare_colors
from .context import (
    INNOVATION_REFERENCES,
    MEASURED,
    NUM_DESCRIPTORS,
    PROPAGATED,
    PROPOSED,
    FrameContext,
)
from .encoding import SIZE, compress, compute_paired_iou, stack_features

MAX_PAIRS = 6  # candidate tracklets for each detection
# For this long after a tracklet was observed, it may take a detection of a class it never had.
CLASS_CHANGE_SECONDS = 0.5
NETWORK_DIM = 20


def select_pairs(context: FrameContext) -> tuple[np.ndarray, np.ndarray]:
    """
    Pair each detection with its MAX_PAIRS most plausible tracklets, however far away they are.

    Returns:
        The detection index (P,) and the tracklet index (P,) of each pair.
    """
    evidence, tracklets = context.evidence, context.tracklets
    is_eligible = (tracklets.shot_indices == evidence.shot_index) & (
        has_class(tracklets.class_votes, evidence.detections.classes)
        | (context.elapsed <= CLASS_CHANGE_SECONDS + evidence.detector_interval)
    )
    if len(tracklets) > MAX_PAIRS:
        costs = np.where(is_eligible, _compute_costs(context), np.inf)
        nearest = np.argpartition(costs, MAX_PAIRS, axis=1)[:, MAX_PAIRS:]
        np.put_along_axis(is_eligible, nearest, False, axis=1)
    detection_indices, tracklet_indices = np.nonzero(is_eligible)
    return detection_indices, tracklet_indices


def _compute_costs(context: FrameContext) -> np.ndarray:
    """A heavy-tailed negative log-likelihood (N, M) whose scale grows while a tracklet is lost."""
    boxes = context.boxes.T[:, None, :, None].astype(np.float32)
    references = context.references[:, [MEASURED, FAST, COMPENSATED_MEDIUM]]
    references = references.T[:, :, None].astype(np.float32, order="C")
    x, y, width, height = np.abs(boxes - references)
    widths, heights = (boxes[2:, 0] + references[2:, 0]) / 2
    distances = ((x + width / 2) / widths + (y + height) / heights).min(axis=0)
    scales = 0.15 + np.sqrt(context.elapsed)
    costs = 2 * np.log(distances + scales) - np.log(scales)
    if context.evidence.network is not None:
        similarities = context.statistics.normalize_cosines(context.cosines[0])
        costs -= 2 * np.maximum(similarities, -1) * context.tracklets.has_embedding
    return costs


def describe_pairs(
    context: FrameContext, detection_indices: np.ndarray, tracklet_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `pair_features` and `pair_displacements` of an `AssociationGraph`."""
    tracklets, evidence = context.tracklets, context.evidence
    boxes = context.boxes.astype(np.float32)[detection_indices, None]
    references = context.references.astype(np.float32)[tracklet_indices]
    signs = context.signs.astype(np.float32)[tracklet_indices, None]
    sizes = (boxes + references[:, MEASURED, None])[..., SIZE] / 2
    differences, scales = boxes - references, signs / sizes
    offsets = differences * scales
    # A box that is clipped or partly occluded keeps one true edge on each axis.
    edges = np.abs(np.abs(offsets[..., :2]) - np.abs(offsets[..., 2:]) / 2)
    offsets = compress(offsets)
    # An object that turns changes its width and height, but hardly its diagonal.
    lengths = np.hypot(differences[:, [FAST, MEASURED], 0], differences[:, [FAST, MEASURED], 1])
    diagonals = np.hypot(boxes[..., 2], boxes[..., 3])
    growth = diagonals - np.hypot(references[:, MEASURED, 2:3], references[:, MEASURED, 3:])

    averages = tracklets.averages.astype(np.float32)[tracklet_indices]
    innovations = np.abs(offsets[:, INNOVATION_REFERENCES]).reshape(-1, NUM_INNOVATIONS)
    changes = context.descriptors[detection_indices, None] - averages[:, :, :NUM_DESCRIPTORS]
    changes[:, :, 2] *= signs[:, :, 0]

    network_features = np.zeros((len(boxes), NETWORK_DIM), np.float32)
    if evidence.network is not None:
        refined = context.refined_boxes[detection_indices, None]
        predicted = references[:, [PROPAGATED, PROPOSED]]
        network_features = stack_features(
            _describe_appearance(context, detection_indices, tracklet_indices),
            compress((refined - predicted) * scales) / 2,
            compute_paired_iou(refined, predicted),
        )
    color_features = np.zeros((len(boxes), COLOR_DIM), np.float32)
    if context.colors is not None:
        colors = context.colors[detection_indices]
        color_features = compare_colors(colors, tracklets, tracklet_indices)
    features = stack_features(
        offsets / 2,
        compress(edges) / 2,
        compress(np.concatenate([lengths, growth], axis=1) / diagonals),
        2 * compute_paired_iou(boxes, references),
        (innovations - averages[:, -1, NUM_DESCRIPTORS:]) / 2,
        compress(changes / 5),
        network_features,
        [evidence.detections.classes[detection_indices] != tracklets.classes[tracklet_indices]],
        color_features,
    )
    unit = math.sqrt((context.boxes[:, 2] @ context.boxes[:, 3] + 1) / max(len(context.boxes), 1))
    displacements = differences[:, COMPENSATED_MEDIUM, :2] / unit
    return features, stack_features(displacements, [tracklets.is_recent[tracklet_indices]])


def _describe_appearance(
    context: FrameContext, detection_indices: np.ndarray, tracklet_indices: np.ndarray
) -> np.ndarray:
    """Cosines, also relative to those of competing pairs; zeros without an embedding."""
    tracklets, statistics = context.tracklets, context.statistics
    cosines = context.cosines[:, detection_indices, tracklet_indices].T
    competitors = [
        context.cosines[0].max(axis=1, initial=-1)[detection_indices],
        context.cosines[0].max(axis=0, initial=-1)[tracklet_indices],
        np.full(len(cosines), statistics.means["hardest_negative_cosine"]),
    ]
    features = stack_features(
        3 * cosines - 2,
        statistics.normalize_cosines(cosines),
        statistics.normalize_cosines(cosines, tracklets.own_cosines[tracklet_indices]),
        statistics.normalize_cosines(cosines[:, :1], np.array(competitors).T),
        np.ones((len(cosines), 1)),
    )
    return features * tracklets.has_embedding[tracklet_indices, None]
