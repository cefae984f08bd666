"""The tracklets of training clips: ground-truth identities with simulated tracking errors."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .batching import gather_rows, sample_indices
from .box_ops import is_nonempty
from .matching import Graph
from .memory_buffer import MemoryBuffer
from .proposals import TrackletFeatures
from .targets import GroundTruth, jitter_boxes

MAX_TRACKLETS = 24  # proposals in one frame
KEEP_PROBABILITY = 0.8  # that a tracklet is proposed at its object, or is a node of the graph
SWITCH_PROBABILITY = 0.35  # that a tracklet is also proposed at a random object
DRIFT_PROBABILITY = 0.2  # that it is also proposed in the surroundings of its object


class Identities(NamedTuple):
    """N embedded objects or tracklets in each of B clips."""

    embeddings: Tensor  # (B, N, D)
    ids: Tensor  # (B, N)
    is_valid: Tensor  # (B, N), False for padding


class ClipTracklets:
    """One tracklet for each identity of each of B clips, updated frame by frame."""

    def __init__(self, clip_ids: Tensor, memory: nn.Module, memory_length: int) -> None:
        """
        Args:
            clip_ids: (B, K) the identities in all frames of each clip, with repetitions.
            memory: the aggregation module.
            memory_length: number of observations kept for each tracklet.
        """
        sorted_ids = clip_ids.sort(dim=1).values
        ranks = F.pad(sorted_ids.diff(dim=1) > 0, (1, 0)).cumsum(dim=1)
        # (B, S) the distinct identities in ascending order. The last is repeated as padding.
        self.ids = sorted_ids[:, -1:].repeat(1, int(ranks.max()) + 1).scatter(1, ranks, sorted_ids)
        self.last_boxes = self.ids.new_zeros(*self.ids.shape, 4, dtype=torch.float)
        self.memory = memory
        self.memory_length = memory_length
        self.buffer: MemoryBuffer | None = None

    def update_memory(
        self,
        clip_indices: Tensor,
        ids: Tensor,
        boxes: Tensor,
        embeddings: Tensor,
        roi_features: Tensor,
        visibility: Tensor,
    ) -> None:
        """Add one frame's N observations. Each argument has one row for each."""
        if self.buffer is None:
            aggregates = (
                x.new_zeros(self.ids.numel(), *x.shape[1:]) for x in (embeddings, roi_features)
            )
            self.buffer = MemoryBuffer(self.memory, self.memory_length, *aggregates)
        positions = (self.ids[clip_indices] < ids[:, None]).sum(dim=1)
        self.last_boxes[clip_indices, positions] = boxes
        slots = clip_indices * self.ids.shape[1] + positions
        self.buffer.add_observations(slots, embeddings, roi_features, visibility)

    def get_identities(self) -> Identities:
        """Return the aggregated embeddings. A tracklet is valid once it has an observation."""
        assert self.buffer is not None, "call update_memory first"
        embeddings = self.buffer.embeddings.unflatten(0, self.ids.shape).clone()
        return Identities(embeddings, self.ids, self.buffer.counts.view_as(self.ids) > 0)

    def sample_proposals(self, ground_truth: GroundTruth) -> TrackletFeatures:
        """
        Return the tracklets for the frame of `ground_truth`. As in tracking, their boxes are noisy,
        some are missing, and some lie on another object or on none, so that IAFE cannot rely on
        the box.
        """
        assert self.buffer is not None, "call update_memory first"
        clip_count, slot_count = self.ids.shape
        is_observed = self.buffer.counts.view_as(self.ids) > 0
        object_indices = torch.multinomial(ground_truth.is_valid + 1e-9, slot_count, True)
        other_boxes = gather_rows(ground_truth.object_boxes, object_indices)
        own_boxes = self._get_current_boxes(ground_truth)
        boxes = torch.cat([own_boxes, other_boxes, jitter_boxes(own_boxes, 0.7, 2.5)[0]], dim=1)
        probabilities = KEEP_PROBABILITY, SWITCH_PROBABILITY, DRIFT_PROBABILITY
        is_drawn = torch.cat([_drop_randomly(is_observed, p) for p in probabilities], dim=1)
        indices, is_valid = sample_indices(is_drawn & is_nonempty(boxes), MAX_TRACKLETS)
        boxes, _ = jitter_boxes(gather_rows(boxes, indices) * is_valid[..., None], 0.03, 0.35)
        positions = indices % slot_count
        slots = positions + slot_count * torch.arange(clip_count, device=indices.device)[:, None]
        roi_features = self.buffer.roi_features.index_select(0, slots.flatten())
        return TrackletFeatures(
            boxes, roi_features.unflatten(0, slots.shape), self.ids.gather(1, positions)
        )

    def sample_graph(self, ground_truth: GroundTruth) -> Graph:
        """Return the tracklet graph: some nodes missing, with box noise from tracked to lost."""
        embeddings, _, is_observed = self.get_identities()
        boxes = fill_empty_boxes(self._get_current_boxes(ground_truth))
        is_valid = _drop_randomly(is_observed, KEEP_PROBABILITY)
        return Graph(embeddings, *jitter_boxes(boxes, 0.1, 4.0), is_valid=is_valid)

    def _get_current_boxes(self, ground_truth: GroundTruth) -> Tensor:
        """Return (B, S, 4) each identity's ground-truth box, or its last box if it has none."""
        is_same = self.ids[:, :, None] == ground_truth.ids[:, None]
        is_present, gt_indices = (is_same & is_nonempty(ground_truth.boxes)[:, None]).max(dim=2)
        gt_boxes = gather_rows(ground_truth.boxes, gt_indices)
        return torch.where(is_present[..., None], gt_boxes, self.last_boxes)


def fill_empty_boxes(boxes: Tensor) -> Tensor:
    """Replace padding in `boxes` (..., 4) by a unit box, for which the matchers are finite."""
    unit_box = torch.arange(4, device=boxes.device) // 2
    return torch.where(is_nonempty(boxes)[..., None], boxes, unit_box)


def _drop_randomly(mask: Tensor, keep_probability: float) -> Tensor:
    return mask & (torch.rand(mask.shape, device=mask.device) < keep_probability)
