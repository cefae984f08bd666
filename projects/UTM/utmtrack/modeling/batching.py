"""Padded tensors and masks. The number of operations here is independent of the batch size."""

import numpy as np
import torch
from torch import Tensor


def pad_rows(tensors: list[Tensor], value: float = 0) -> Tensor:
    """Stack B tensors (N_i, ...) into (B, max(N_i, 1), ...), padded with `value`."""
    counts = np.array([tensor.shape[0] for tensor in tensors])
    rows = torch.cat([*tensors, tensors[0].new_full((1, *tensors[0].shape[1:]), value)])
    is_row = np.arange(max(counts.max(), 1)) < counts[:, None]
    indices = np.where(is_row, is_row.cumsum().reshape(is_row.shape) - 1, counts.sum())
    return rows[torch.from_numpy(indices).to(rows.device, non_blocking=True)]


def gather_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Return (B, K, ...) with `values[b, indices[b, k]]`, for `values` (B, N, ...)."""
    return values[torch.arange(len(values), device=values.device)[:, None], indices]


def sample_indices(mask: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """
    Draw up to `count` True positions from each row of `mask` (B, N), without replacement.

    Returns:
        The indices (B, K), K = min(count, N), and which of them are valid. The valid come first.
    """
    keys = torch.rand(mask.shape, device=mask.device) + mask
    indices = keys.topk(min(count, mask.shape[1]), dim=1).indices
    return indices, mask.gather(1, indices)


def sample_examples(
    is_positive: Tensor, is_negative: Tensor, counts: Tensor, positive_fraction: float
) -> Tensor:
    """
    Detectron2's `subsample_labels` for a batch.

    Args:
        is_positive, is_negative: (B, N) disjoint masks.
        counts: (B,) maximum number of examples in each row.
        positive_fraction: maximum fraction of `counts` that is positive.

    Returns:
        (B, N) mask of the sampled examples.
    """
    max_count = int(counts.max())

    def sample_mask(mask: Tensor, limits: Tensor) -> Tensor:
        indices, is_valid = sample_indices(mask, max_count)
        is_valid &= is_valid.cumsum(dim=1) <= limits[:, None]
        return torch.zeros_like(mask).scatter(1, indices, is_valid)

    positives = sample_mask(is_positive, counts * positive_fraction)
    return positives | sample_mask(is_negative, counts - positives.sum(dim=1))
