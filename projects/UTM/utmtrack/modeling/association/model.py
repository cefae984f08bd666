from itertools import pairwise
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

# Lengths of the feature vectors that `tracking.features` computes.
VIDEO_DIM, TRACKLET_DIM, DETECTION_DIM, PAIR_DIM, ROW_DIM = 49, 159, 30, 135, 51
# Each row's output box is a convex combination of this many boxes. The first NUM_MEASUREMENTS are
# from the current frame; the others are predictions.
NUM_HYPOTHESES, NUM_MEASUREMENTS = 11, 3
# Spatial frequencies, in radians per box size, at which displacements are compared.
EDGE_FREQUENCIES = (1.0, 3.0, 9.0)


class AssociationGraph[T](NamedTuple):
    """
    The bipartite graph of N detections and M tracklets, with P candidate pairs, in each of B
    frames. `T` is an array or a tensor type.

    Attributes:
        video_features: (B, VIDEO_DIM) running statistics of each frame's video.
        detection_features: (N, DETECTION_DIM).
        tracklet_features: (M, TRACKLET_DIM).
        pair_features: (P, PAIR_DIM).
        pair_displacements: (P, 3) x and y from the tracklet's prediction to the detection, in a
            unit that is common to the frame, and 1 if the tracklet was just observed, else 0.
        detection_frames: (N,) frame index of each detection.
        tracklet_frames: (M,) frame index of each tracklet.
        pair_detections: (P,) detection index of each pair.
        pair_tracklets: (P,) tracklet index of each pair.
    """

    video_features: T
    detection_features: T
    tracklet_features: T
    pair_features: T
    pair_displacements: T
    detection_frames: T
    tracklet_frames: T
    pair_detections: T
    pair_tracklets: T


class Assignment[T](NamedTuple):
    """
    R rows after matching: one for each tracklet and one for each unmatched detection.

    Attributes:
        row_features: (R, ROW_DIM).
        hypotheses: (R, NUM_HYPOTHESES, 4) offsets of centre x, centre y, width and height from the
            row's first hypothesis, relative to its size.
        row_detections: (R,) detection index, or -1 for an unmatched tracklet.
        row_tracklets: (R,) tracklet index, or -1 for an unmatched detection.
    """

    row_features: T
    hypotheses: T
    row_detections: T
    row_tracklets: T


class NodeStates(NamedTuple):
    """Hidden states (N, 2 C) of the detections and (M, 2 C) of the tracklets after matching."""

    detections: Tensor
    tracklets: Tensor


class TrackPredictions(NamedTuple):
    """
    The decisions for the R rows of an `Assignment`. Boxes are offsets, as its `hypotheses` are.

    Attributes:
        boxes: (R, 4) the box to report.
        measurements: (R, 4) the best box from the current frame alone, for the motion filters.
        measurement_log_std: (R, 4) log of the expected distance of `measurements` from the
            tracklet's own object, which is large if the match is doubtful.
        logits: (R, 3) that `boxes` is on an object; that `measurements` is; and that the row is
            the only tracklet of a real object.
    """

    boxes: Tensor
    measurements: Tensor
    measurement_log_std: Tensor
    logits: Tensor


def _build_mlp(*dims: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for in_dim, out_dim in pairwise(dims):
        layers += [nn.Linear(in_dim, out_dim), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def _pool_pairs(
    weights: Tensor, hidden: Tensor, index: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """
    Softmax over the pairs of each of `count` nodes, with a weight of 1 for staying unmatched.

    Returns:
        Each pair's probability (P, 1), and each node's mean (count, C) of `hidden` under it.
    """
    totals = weights.new_ones(count, 1).index_add_(0, index, weights)
    probabilities = weights / totals.index_select(0, index)
    pooled = hidden.new_zeros(count, hidden.shape[1]).index_add_(0, index, probabilities * hidden)
    return probabilities, pooled


class PairMessagePassing(nn.Module):
    """
    One round in which pairs compete for their detection and their tracklet (Eq 7), and support the
    pairs of their frame that have the same displacement (the edge term of Eq 8).
    """

    def __init__(self, dim: int, code_dim: int) -> None:
        super().__init__()
        self.detection_message = nn.Linear(dim, dim, bias=False)
        self.tracklet_message = nn.Linear(dim, dim, bias=False)
        self.pair_input = nn.Linear(dim + 2 + code_dim, dim)
        self.pair_output = nn.Linear(dim, dim)

    def forward(
        self, hidden: Tensor, graph: AssociationGraph[Tensor], codes: Tensor, pair_frames: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """
        Args:
            hidden: (P, C) pair states, whose first channel is the match logit.
            codes: (P, code_dim) Fourier features of the displacements.
            pair_frames: (P,) frame index of each pair.

        Returns:
            The new pair states, and the pooled states of the detections and of the tracklets.
        """
        weights = hidden[:, :1].clamp(max=15).exp()
        detection_probabilities, detection_states = _pool_pairs(
            weights, hidden, graph.pair_detections, len(graph.detection_features)
        )
        tracklet_probabilities, tracklet_states = _pool_pairs(
            weights, hidden, graph.pair_tracklets, len(graph.tracklet_features)
        )
        # The product of two codes sums to a kernel of the displacements' difference, so the
        # support from all other pairs takes one sum for each frame.
        votes = codes * (
            detection_probabilities * tracklet_probabilities * graph.pair_displacements[:, 2:]
        )
        totals = votes.new_zeros(len(graph.video_features), votes.shape[1])
        others = totals.index_add_(0, pair_frames, votes).index_select(0, pair_frames) - votes
        support = codes * others / (others[:, :1] + 1)

        inputs = torch.cat([hidden, detection_probabilities, tracklet_probabilities, support], 1)
        update = (
            self.pair_input(inputs)
            + self.detection_message(detection_states).index_select(0, graph.pair_detections)
            + self.tracklet_message(tracklet_states).index_select(0, graph.pair_tracklets)
        )
        return hidden + self.pair_output(update.relu_()), detection_states, tracklet_states


class AssociationModel(nn.Module):
    """
    Scores the pairs of an `AssociationGraph`; then, given the `Assignment`, decides which
    tracklets exist and are reported, and with which box.
    """

    @configurable
    def __init__(self, *, dim: int, num_rounds: int) -> None:
        """
        Args:
            dim: channels of a pair's state. Nodes and rows have twice as many hidden units.
            num_rounds: rounds of `PairMessagePassing`.
        """
        super().__init__()
        # Frequency 0 comes first: its cosine counts the votes.
        axes = torch.eye(2).repeat_interleave(len(EDGE_FREQUENCIES), 1)
        frequencies = F.pad(axes * torch.tensor(EDGE_FREQUENCIES).repeat(2), (1, 0))
        self.frequencies: Tensor
        self.register_buffer("frequencies", frequencies, persistent=False)

        self.detection_encoder = _build_mlp(DETECTION_DIM + VIDEO_DIM, 2 * dim, dim)
        self.tracklet_encoder = _build_mlp(TRACKLET_DIM + VIDEO_DIM, 2 * dim, 2 * dim, 2 * dim)
        self.pair_input = nn.Linear(PAIR_DIM, dim)
        self.pair_encoder = _build_mlp(dim, dim, dim)
        self.rounds = nn.ModuleList(
            PairMessagePassing(dim, 2 * frequencies.shape[1]) for _ in range(num_rounds)
        )
        self.output_dims = [4 * NUM_HYPOTHESES, 4 * NUM_MEASUREMENTS, 4, 3]
        self.track_head = _build_mlp(ROW_DIM + 4 * dim, 2 * dim, 2 * dim, sum(self.output_dims))

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {"dim": cfg.MODEL.ASSOCIATION.DIM, "num_rounds": cfg.MODEL.ASSOCIATION.NUM_ROUNDS}

    @property
    def device(self) -> torch.device:
        return self.frequencies.device

    def score_pairs(self, graph: AssociationGraph[Tensor]) -> tuple[list[Tensor], NodeStates]:
        """
        Returns:
            The match logits (P,) before the first round and after each, and the nodes' states.
        """
        video = graph.video_features
        detections = self.detection_encoder(
            torch.cat([graph.detection_features, video.index_select(0, graph.detection_frames)], 1)
        )
        tracklet_keys, tracklets = self.tracklet_encoder(
            torch.cat([graph.tracklet_features, video.index_select(0, graph.tracklet_frames)], 1)
        ).chunk(2, dim=1)
        hidden = (
            self.pair_input(graph.pair_features)
            + detections.index_select(0, graph.pair_detections)
            + tracklet_keys.index_select(0, graph.pair_tracklets)
        )
        hidden = self.pair_encoder(hidden.relu_())

        phases = graph.pair_displacements[:, :2] @ self.frequencies
        codes = torch.cat([phases.cos(), phases.sin()], 1)
        pair_frames = graph.detection_frames.index_select(0, graph.pair_detections)
        logits = [hidden[:, 0]]
        for layer in self.rounds:
            hidden, detection_states, tracklet_states = layer(hidden, graph, codes, pair_frames)
            logits.append(hidden[:, 0])
        return logits, NodeStates(
            torch.cat([detections, detection_states], 1), torch.cat([tracklets, tracklet_states], 1)
        )

    def predict_tracks(self, nodes: NodeStates, assignment: Assignment[Tensor]) -> TrackPredictions:
        # Index -1 selects the row of zeros that is prepended.
        inputs = [
            assignment.row_features,
            F.pad(nodes.detections, (0, 0, 1, 0)).index_select(0, assignment.row_detections + 1),
            F.pad(nodes.tracklets, (0, 0, 1, 0)).index_select(0, assignment.row_tracklets + 1),
        ]
        outputs = self.track_head(torch.cat(inputs, 1))
        box_logits, measurement_logits, log_std, logits = outputs.split(self.output_dims, dim=1)
        hypotheses = assignment.hypotheses
        return TrackPredictions(
            boxes=_blend_hypotheses(box_logits, hypotheses),
            measurements=_blend_hypotheses(measurement_logits, hypotheses[:, :NUM_MEASUREMENTS]),
            measurement_log_std=(log_std - 3).clamp(-5.5, 1),
            logits=logits,
        )


def _blend_hypotheses(logits: Tensor, hypotheses: Tensor) -> Tensor:
    """A convex combination (R, 4) of `hypotheses` (R, H, 4), for each coordinate apart."""
    return (logits.view(hypotheses.shape).softmax(dim=1) * hypotheses).sum(dim=1)
