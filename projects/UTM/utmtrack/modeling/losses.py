"""Losses that both architectures train with."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn


class IdentityLoss(nn.Module):
    """Cross-entropy over the training identities, and the batch-hard triplet loss."""

    LOGIT_SCALE = 16.0

    @configurable
    def __init__(self, *, dim: int, num_identities: int, margin: float, weight: float) -> None:
        """
        Args:
            dim: length of an embedding.
            num_identities: classes of the cross-entropy.
            margin: of the triplet loss, on distances between unit vectors.
            weight: scales both losses.
        """
        super().__init__()
        # Centers are normalized, so a small norm raises their effective learning rate.
        self.centers = nn.Parameter(0.01 * torch.randn(num_identities, dim))
        self.margin = margin
        self.weight = weight

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        options = cfg.MODEL.EMBEDDING_HEAD
        return {
            "dim": options.DIM,
            "num_identities": options.NUM_IDENTITIES,
            "margin": options.TRIPLET_MARGIN,
            "weight": options.LOSS_WEIGHT,
        }

    def forward(
        self,
        anchors: Tensor,
        anchor_ids: Tensor,
        gallery: Tensor,
        gallery_ids: Tensor,
        anchor_mask: Tensor | None = None,
        gallery_mask: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """
        Args:
            anchors, anchor_ids: (..., N, D) unit vectors and (..., N) identities. An identity
                outside [0, `num_identities`), as in static images, has only the triplet loss.
            gallery, gallery_ids: (..., K, D) and (..., K), in which triplets are mined.
            anchor_mask, gallery_mask: (..., N) and (..., K), False for padding.

        Returns:
            The cross-entropy and the triplet loss (...), each averaged over the anchors.
        """
        if anchor_mask is None:
            anchor_mask = torch.ones_like(anchor_ids, dtype=torch.bool)
        if gallery_mask is None:
            gallery_mask = torch.ones_like(gallery_ids, dtype=torch.bool)
        has_center = anchor_mask & (anchor_ids >= 0) & (anchor_ids < len(self.centers))
        indices = has_center.nonzero(as_tuple=True)
        logits = self.LOGIT_SCALE * anchors[indices] @ F.normalize(self.centers, dim=1).T
        cross_entropy = logits.new_zeros(anchor_ids.shape, dtype=torch.float).index_put(
            indices, F.cross_entropy(logits, anchor_ids[indices], reduction="none")
        )

        distances = (2 - 2 * anchors @ gallery.mT).clamp(min=1e-4).sqrt()
        is_same = anchor_ids.unsqueeze(-1) == gallery_ids.unsqueeze(-2)
        positives = distances * (is_same & gallery_mask.unsqueeze(-2))
        negatives = distances.masked_fill(is_same | ~gallery_mask.unsqueeze(-2), 4)
        # The extra column is the result for an anchor with no positive or no negative.
        farthest_positive = F.pad(positives, (0, 1)).amax(dim=-1)
        nearest_negative = F.pad(negatives, (0, 1), value=4).amin(dim=-1)
        triplet = F.relu(farthest_positive - nearest_negative + self.margin) * anchor_mask

        scale = self.weight / anchor_mask.sum(dim=-1).clamp(min=1)
        return scale * cross_entropy.sum(dim=-1), scale * triplet.sum(dim=-1)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        """Without identities there is nothing to load, and model files omit `centers`."""
        if len(self.centers):
            super()._load_from_state_dict(*args, **kwargs)


def average_losses(
    terms: Iterable[tuple[str, Tensor]], names: list[str], count: int, identity_loss: IdentityLoss
) -> dict[str, Tensor]:
    """Return, for each of `names`, the sum of its `terms` divided by `count`."""
    # In distributed training, every worker must report the same keys and have a gradient.
    sums = dict.fromkeys(names, 0 * identity_loss.centers[:1].sum())
    for name, loss in terms:
        sums[name] = sums[name] + loss
    return {name: total / count for name, total in sums.items()}
