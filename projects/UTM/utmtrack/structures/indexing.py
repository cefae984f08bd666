"""Indexing of device tensors by host indices, without a host-device synchronization."""

import numpy as np
import torch
from torch import Tensor


def move_indices(values: Tensor, indices: np.ndarray | Tensor) -> Tensor:
    """Return `indices` on the device of `values`, copied asynchronously."""
    return torch.as_tensor(indices).to(values.device, non_blocking=True)


def select_rows(values: Tensor, indices: np.ndarray | Tensor) -> Tensor:
    """Return `values[indices]` for integer `indices` (N,)."""
    return values.index_select(0, move_indices(values, indices))
