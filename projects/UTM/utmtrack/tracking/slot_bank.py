import numpy as np
import torch
from torch import Tensor

from ..structures.indexing import move_indices


class SlotBank:
    """
    Base of classes whose tensor attributes have one row, or slot, for each tracklet. A tracklet
    keeps its slot until it is removed, so adding and removing tracklets copies no tensor.

    Attributes:
        counts: (slots,) number of observations that each slot has received.
    """

    counts: Tensor

    def allocate(self, count: int, used_slots: np.ndarray) -> np.ndarray:
        """Return `count` zero-filled slots outside `used_slots`; grow the bank if necessary."""
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        capacity = len(self.counts)
        if len(used_slots) + count > capacity:
            extra = len(used_slots) + count - capacity + capacity // 2
            for name, value in tensors.items():
                setattr(self, name, torch.cat([value, value.new_zeros(extra, *value.shape[1:])]))
        slots = np.delete(np.arange(len(self.counts)), used_slots)[:count]
        for value in (getattr(self, name) for name in tensors):
            value.index_fill_(0, move_indices(value, slots), 0)
        return slots

    def check_slots(self, slots: np.ndarray) -> None:
        """Raise `ValueError` unless `slots` are distinct slots of this bank."""
        if len(np.intersect1d(slots, np.arange(len(self.counts)))) != len(slots):
            raise ValueError(f"expected distinct slots from 0 to {len(self.counts) - 1}")
