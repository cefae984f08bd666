from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.utils.registry import Registry
from torch import Tensor, nn

from .box_ops import compute_iou, convert_to_center_size, get_areas
from .message_passing import CrossGraphMessagePassing

MATCHER_REGISTRY = Registry("MATCHER")
MATCHER_REGISTRY.__doc__ = """
Subclasses of `HungarianMatcher` that override `forward`. Called as `cls(cfg)`.
"""

TEMPERATURE = 0.07  # converts affinities to logits
MIN_MOTION_LOG_LIKELIHOOD = -7.0
EXCLUDED_AFFINITY = -2.0  # of gated pairs, and of padding


class Graph(NamedTuple):
    """
    The N nodes of the detection graph or of the tracklet graph. In training, the matchers of this
    module receive a padded batch, in which each field has a leading dimension.
    """

    embeddings: Tensor  # (N, D) unit vectors
    boxes: Tensor  # (N, 4); for a tracklet, the prediction of its motion model
    box_std: Tensor  # (N, 4) standard deviations of center x, center y, width and height
    appearance_weights: Tensor | None = None  # (N,) reliability of each embedding; default 1
    is_valid: Tensor | None = None  # (N,) False for padding, whose boxes must not be empty

    def select_graph(self, index: int) -> "Graph":
        """Return one graph of a batch, without its padding."""
        assert self.is_valid is not None
        mask = self.is_valid[index]
        return Graph._make(None if field is None else field[index, mask] for field in self)


@MATCHER_REGISTRY.register()
class HungarianMatcher(nn.Module):
    """Scores each pair by node similarity alone."""

    @configurable
    def __init__(self, *, threshold: float, motion_weight: float, motion_gate: bool = True) -> None:
        """
        Args:
            threshold: the cosine similarity at which the affinity is zero (gamma).
            motion_weight: weight of the motion log-likelihood in the affinity.
            motion_gate: exclude the pairs for which it is below MIN_MOTION_LOG_LIKELIHOOD.
        """
        super().__init__()
        self.threshold = threshold
        self.motion_weight = motion_weight
        self.motion_gate = motion_gate

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        options = cfg.MODEL.MATCHER
        return {
            "threshold": options.THRESHOLD,
            "motion_weight": options.MOTION_WEIGHT,
            "motion_gate": options.MOTION_GATE,
        }

    def forward(self, detections: Graph, tracklets: Graph) -> Tensor:
        """
        Returns:
            (N, M) affinity of each pair, relative to leaving both nodes unmatched. Only pairs
            with a positive affinity may match.
        """
        cosines = detections.embeddings @ tracklets.embeddings.mT
        return self.compute_node_affinities(cosines, detections, tracklets)

    def compute_node_affinities(
        self, cosines: Tensor, detections: Graph, tracklets: Graph
    ) -> Tensor:
        """Combine `cosines` (N, M) with the motion log-likelihood."""
        motion = compute_motion_log_likelihood(detections, tracklets)
        appearance = cosines - self.threshold
        if detections.appearance_weights is not None:
            appearance = appearance * detections.appearance_weights[..., None]
        is_allowed = get_pair_mask(detections, tracklets)
        if self.motion_gate:
            is_allowed = is_allowed & (motion >= MIN_MOTION_LOG_LIKELIHOOD)
        affinities = appearance + self.motion_weight * motion
        return affinities.masked_fill(~is_allowed, EXCLUDED_AFFINITY)


@MATCHER_REGISTRY.register()
class GraphMatcher(HungarianMatcher):
    """Eq 7 and 8: message passing, then matching on node and edge similarity."""

    POWER_ITERATIONS = 2

    @configurable
    def __init__(
        self,
        *,
        message_passing: CrossGraphMessagePassing,
        edge_weight: float,
        edge_geometry: float,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            edge_weight: weight of edge similarity relative to node similarity.
            edge_geometry: fraction of the edge similarity that compares relative positions.
            kwargs: the arguments of `HungarianMatcher`.
        """
        super().__init__(**kwargs)
        self.message_passing = message_passing
        self.edge_weight = edge_weight
        self.edge_geometry = edge_geometry

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        options = cfg.MODEL.MATCHER
        return super().from_config(cfg) | {
            "message_passing": CrossGraphMessagePassing(
                cfg.MODEL.EMBEDDING_HEAD.DIM, options.MESSAGE_TYPE, options.MESSAGE_STEPS
            ),
            "edge_weight": options.EDGE_WEIGHT,
            "edge_geometry": options.EDGE_GEOMETRY,
        }

    def forward(self, detections: Graph, tracklets: Graph) -> Tensor:
        detection_embeddings, tracklet_embeddings = self.message_passing(
            detections.embeddings,
            tracklets.embeddings,
            compute_iou(detections.boxes, tracklets.boxes),
            get_pair_mask(detections, tracklets),
        )
        cosines = detection_embeddings @ tracklet_embeddings.mT
        affinities = node_affinities = self.compute_node_affinities(cosines, detections, tracklets)

        pairs = (node_affinities > 0).nonzero(as_tuple=True)
        *graph_indices, rows, columns = pairs
        codes = encode_offsets(
            detections.boxes[*graph_indices, rows], tracklets.boxes[*graph_indices, columns]
        )
        for _ in range(self.POWER_ITERATIONS):
            assignment = run_sinkhorn(affinities)[pairs]
            support = self.compute_edge_support(
                assignment, cosines[pairs], codes, pairs, cosines.shape
            )
            # Edges only rank the pairs that pass the threshold: the factor is positive.
            factors = 1 + self.edge_weight * support
            affinities = node_affinities.index_put(pairs, node_affinities[pairs] * factors)
        return affinities

    def compute_edge_support(
        self,
        assignment: Tensor,
        cosines: Tensor,
        codes: Tensor,
        pairs: tuple[Tensor, ...],
        shape: tuple[int, ...],
    ) -> Tensor:
        """
        Compute the edge term of the product M Y in Eq 8 without forming M. The cosine of two
        concatenated pairs of unit vectors is the mean of the two node cosines, and geometric
        similarity is a dot product of `codes`, so sums over pairs suffice.

        Args:
            assignment, cosines, codes: (P,), (P,) and (P, 8) for P candidate pairs.
            pairs: their indices in an affinity matrix of `shape`, (N, M) or (B, N, M).

        Returns:
            (P,) similarity of each pair's edges to the pairs that share no node with it, averaged
            under `assignment`.
        """
        terms = assignment[:, None] * torch.column_stack([torch.ones_like(cosines), cosines, codes])
        *graph_indices, rows, columns = pairs
        *batch_shape, row_count, column_count = shape
        row_sums, column_sums = (
            terms.new_zeros(*batch_shape, count, terms.shape[1]).index_put(
                (*graph_indices, indices), terms, accumulate=True
            )
            for indices, count in ((rows, row_count), (columns, column_count))
        )
        others = row_sums.sum(dim=-2)[tuple(graph_indices)] + terms
        others = others - row_sums[*graph_indices, rows] - column_sums[*graph_indices, columns]
        mass, other_cosines, other_codes = others[:, 0], others[:, 1], others[:, 2:]
        appearance = (cosines * mass + other_cosines) / 2
        geometry = (codes * other_codes).sum(dim=1)
        return torch.lerp(appearance, geometry, self.edge_geometry) / mass.clamp(min=1)


@MATCHER_REGISTRY.register()
class LearnedMatcher(GraphMatcher):
    """
    Leaves matching to the association model. The weights of `GraphMatcher` are still trained and
    stored, so that `MODEL.MATCHER.NAME` can select that matcher without retraining.
    """


def get_pair_mask(detections: Graph, tracklets: Graph) -> Tensor:
    """Return the mask (..., N, M), or a scalar True, of the pairs without a padding node."""
    if detections.is_valid is None or tracklets.is_valid is None:
        return torch.tensor(True)
    return detections.is_valid.unsqueeze(-1) & tracklets.is_valid.unsqueeze(-2)


def match_graph_batch(matcher: nn.Module, detections: Graph, tracklets: Graph) -> Tensor:
    """Return the affinities (B, N, M) of padded graphs. A custom matcher gets one at a time."""
    if type(matcher) in (HungarianMatcher, GraphMatcher, LearnedMatcher):
        return matcher(detections, tracklets)
    is_pair = get_pair_mask(detections, tracklets)
    affinities = [
        matcher(detections.select_graph(index), tracklets.select_graph(index)).flatten()
        for index in range(len(is_pair))
    ]
    padded = detections.embeddings.new_full(is_pair.shape, EXCLUDED_AFFINITY)
    return padded.masked_scatter(is_pair, torch.cat(affinities))


def encode_offsets(boxes: Tensor, predicted_boxes: Tensor) -> Tensor:
    """
    Encode the offsets of `boxes` from `predicted_boxes` (P, 4) as unit vectors (P, 8). The dot
    product of two decreases from 1 as the two objects' relative position differs between graphs.
    """
    offsets = convert_to_center_size(boxes - predicted_boxes)[:, :2]
    offsets = offsets / get_areas(predicted_boxes).sqrt()[:, None]
    phases = torch.cat([2 * offsets, 5 * offsets], dim=1)
    return torch.cat([phases.cos(), phases.sin()], dim=1) / 2


def compute_motion_log_likelihood(detections: Graph, tracklets: Graph) -> Tensor:
    """
    Return the log-likelihood ratio (..., N, M) of each detection under each tracklet's motion
    model against a nearby clutter box. Student's t on center and size tolerates outliers.
    """
    degrees_of_freedom = 6
    measurements = convert_to_center_size(detections.boxes).unsqueeze(-2)
    errors = measurements - convert_to_center_size(tracklets.boxes).unsqueeze(-3)
    variances = detections.box_std.unsqueeze(-2) ** 2 + tracklets.box_std.unsqueeze(-3) ** 2
    distances = (errors**2 / variances).sum(dim=-1)
    log_areas = get_areas(tracklets.boxes).log().unsqueeze(-2)
    log_normalizers = log_areas - variances[..., :2].log().sum(dim=-1) / 2
    return log_normalizers - (degrees_of_freedom + 4) / 2 * (distances / degrees_of_freedom).log1p()


def run_sinkhorn(affinities: Tensor, iterations: int = 3) -> Tensor:
    """Return the soft assignment (..., N, M) in which a node may stay unmatched at affinity 0."""
    kernel = (affinities / TEMPERATURE).clamp(max=30).exp()
    column_scales = kernel.new_ones(*kernel.shape[:-2], 1, kernel.shape[-1])
    for _ in range(iterations):
        row_scales = 1 / (1 + kernel @ column_scales.mT)
        column_scales = 1 / (1 + row_scales.mT @ kernel)
    return row_scales * kernel * column_scales


def compute_association_loss(affinities: Tensor, is_match: Tensor, is_pair: Tensor) -> Tensor:
    """
    Return the class-balanced binary cross-entropy (...) of the soft assignment.

    Args:
        affinities: (..., N, M).
        is_match: (..., N, M) whether both nodes have the same identity.
        is_pair: (..., N, M) False where either node is padding.
    """
    assignment = run_sinkhorn(affinities).clamp(1e-6, 1 - 1e-6)
    losses = F.binary_cross_entropy(assignment, is_match.float(), reduction="none")
    positive_loss, negative_loss = (
        (losses * mask).sum(dim=(-2, -1)) / mask.sum(dim=(-2, -1)).clamp(min=1)
        for mask in (is_pair & is_match, is_pair & ~is_match)
    )
    return (positive_loss + negative_loss) / 2
