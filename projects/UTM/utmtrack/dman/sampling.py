"""Samples training pairs and tracks from the crops of one clip, as indices of those crops."""

import torch
from torch import Tensor

MAX_SWAP_PROBABILITY = 0.5  # that a sample of a training track shows another identity


def _sample_columns(mask: Tensor, count: int = 1) -> Tensor:
    """Return for each row `count` random columns where `mask` is True, or any if there is none."""
    return torch.multinomial(mask + 1e-9, count, replacement=True)


def sample_pairs(ids: Tensor, similarity: Tensor) -> tuple[Tensor, Tensor]:
    """
    Pair each crop with two positives, a random negative and the hardest negative.

    Args:
        ids: (N,) identity of each crop.
        similarity: (N, N) appearance similarity of the crops.

    Returns:
        The first and the second crop of each pair, both (4 N,).
    """
    is_same, indices = ids[:, None] == ids, torch.arange(len(ids), device=ids.device)
    positives = _sample_columns(is_same & (indices[:, None] != indices), 2)
    hardest = similarity.masked_fill(is_same, -2).argmax(dim=1, keepdim=True)
    partners = torch.cat([positives, _sample_columns(~is_same), hardest], dim=1)
    return indices[:, None].expand_as(partners).flatten(), partners.flatten()


def sample_tracks(ids: Tensor, length: int) -> tuple[Tensor, Tensor, Tensor]:
    """
    Pair each crop with a track of its identity in `ids` (N,) and a track of another. As after an
    occlusion, some samples of a track show a distractor, which may be the crop's identity.

    Returns:
        The crops (2 N,), the tracks' samples (2 N, length), and the tracks' identities (2 N,).
    """
    indices = torch.arange(len(ids), device=ids.device)
    crops = indices.repeat(2)
    track_ids = torch.cat([ids, ids[_sample_columns(ids[:, None] != ids)[:, 0]]])
    is_same, is_other_crop = track_ids[:, None] == ids, crops[:, None] != indices
    distractor_ids = ids[_sample_columns(~is_same)]
    swap_probability = MAX_SWAP_PROBABILITY * torch.rand(len(crops), 1, device=ids.device) ** 2
    samples = torch.where(
        torch.rand(len(crops), length, device=ids.device) < swap_probability,
        _sample_columns((distractor_ids == ids) & is_other_crop, length),
        _sample_columns(is_same & is_other_crop, length),
    )
    return crops, samples, track_ids
