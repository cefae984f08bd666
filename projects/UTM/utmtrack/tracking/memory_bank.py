import numpy as np
import torch
from torch import Tensor

from ..modeling.memory_buffer import MemoryBuffer
from ..structures.indexing import select_rows
from .slot_bank import SlotBank


class MemoryBank(MemoryBuffer, SlotBank):
    """One video's memory: a `MemoryBuffer` with slot allocation and NumPy arguments."""

    def update(
        self,
        slots: np.ndarray,
        embeddings: np.ndarray,
        roi_features: Tensor,
        visibility: np.ndarray,
    ) -> None:
        """Add one observation to each of `slots` (N,). See `MemoryBuffer.add_observations`."""
        self.add_observations(
            torch.from_numpy(slots),
            torch.from_numpy(embeddings).float(),
            roi_features,
            torch.from_numpy(visibility).float(),
        )

    def get_embeddings(self, slots: np.ndarray) -> np.ndarray:
        """Return the aggregated embeddings (N, D) of `slots`."""
        return self.embeddings.numpy()[slots]

    def get_roi_features(self, slots: np.ndarray) -> Tensor:
        """Return the aggregated ROI features (N, H, W, C) of `slots`, on the model's device."""
        return select_rows(self.roi_features, slots)
