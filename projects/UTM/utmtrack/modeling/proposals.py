"""The inputs of the ROI heads for a batch of B images."""

from typing import NamedTuple, Self

import torch
from torch import Tensor


class TrackletFeatures(NamedTuple):
    """The paper's identity-aware knowledge: M tracklets in each image. Empty boxes are padding."""

    boxes: Tensor  # (B, M, 4), predicted for this frame; these are the tracklet proposals
    roi_features: Tensor  # (B, M, H, W, C), the aggregated features E
    ids: Tensor | None = None  # (B, M), ground-truth identities, in training only


class Proposals(NamedTuple):
    """The N boxes of all images."""

    boxes: Tensor  # (N, 4)
    image_indices: Tensor  # (N,)
    tracklet_indices: Tensor | None = None  # (N,), the tracklet that proposed each box, or -1

    @classmethod
    def from_list(cls, boxes: list[Tensor], tracklet_count: int = 0) -> Self:
        """Concatenate each image's `boxes`, whose first `tracklet_count` are tracklet proposals."""
        positions = [torch.arange(len(image_boxes)) for image_boxes in boxes]
        image_indices = torch.cat([torch.full_like(x, i) for i, x in enumerate(positions)])
        tracklet_indices = torch.cat(positions)
        tracklet_indices.masked_fill_(tracklet_indices >= tracklet_count, -1)
        indices = image_indices, tracklet_indices
        return cls(torch.cat(boxes), *(x.to(boxes[0].device, non_blocking=True) for x in indices))
