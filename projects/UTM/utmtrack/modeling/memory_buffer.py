import torch
from torch import Tensor, nn

from ..structures.indexing import move_indices, select_rows


class MemoryBuffer:
    """
    A ring buffer of the last L observations in each of S tracklet slots, and their aggregate.
    Training and tracking both use it. The ROI features may be on another device than the rest.

    Attributes:
        embeddings: (S, D) aggregated unit vectors.
        roi_features: (S, H, W, C) aggregated ROI features.
        history_embeddings: (S, L, D).
        history_roi_features: (S, L, H, W, C).
        history_visibility: (S, L).
        counts: (S,) number of observations added to each slot.
    """

    def __init__(
        self, memory: nn.Module, length: int, embeddings: Tensor, roi_features: Tensor
    ) -> None:
        """
        Args:
            memory: the aggregation module, on the device of `embeddings`.
            length: L.
            embeddings, roi_features: the initial aggregates, which are updated in place.
        """
        slot_count = len(embeddings)
        self.memory = memory
        self.embeddings = embeddings
        self.roi_features = roi_features
        self.history_embeddings = embeddings.new_zeros(slot_count, length, embeddings.shape[1])
        self.history_roi_features = roi_features.new_zeros(
            slot_count, length, *roi_features.shape[1:]
        )
        self.history_visibility = embeddings.new_zeros(slot_count, length)
        self.counts = embeddings.new_zeros(slot_count, dtype=torch.long)

    def add_observations(
        self, slots: Tensor, embeddings: Tensor, roi_features: Tensor, visibility: Tensor
    ) -> None:
        """
        Replace the oldest observation of each of `slots` (N,) by the rows of `embeddings` (N, D),
        `roi_features` (N, H, W, C) and `visibility` (N,), and aggregate those slots again.
        """
        counts, length = self.counts[slots], self.history_visibility.shape[1]
        positions = counts % length
        device_slots = move_indices(roi_features, slots)
        self.history_embeddings[slots, positions] = embeddings
        self.history_roi_features[device_slots, move_indices(roi_features, positions)] = (
            roi_features
        )
        self.history_visibility[slots, positions] = visibility
        self.counts[slots] = counts + 1
        self.embeddings[slots], self.roi_features[device_slots] = self.memory(
            self.history_embeddings[slots],
            select_rows(self.history_roi_features, device_slots),
            self.history_visibility[slots],
            torch.arange(length, device=counts.device) <= counts[:, None],
        )
