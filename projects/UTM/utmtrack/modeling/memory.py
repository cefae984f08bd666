from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.utils.registry import Registry
from torch import Tensor, nn

MEMORY_REGISTRY = Registry("MEMORY")
MEMORY_REGISTRY.__doc__ = (
    "Subclasses of `AverageMemory` that override `compute_weights`. Called as `cls(cfg)`."
)


@MEMORY_REGISTRY.register()
class AverageMemory(nn.Module):
    """Aggregates each tracklet's observations into an embedding and ROI features."""

    def __init__(self, cfg: CfgNode | None = None) -> None:
        super().__init__()

    def compute_weights(self, embeddings: Tensor, visibility: Tensor, is_filled: Tensor) -> Tensor:
        """Return a positive weight (M, eta) for each observation. See `forward`."""
        return torch.ones_like(visibility)

    def forward(
        self, embeddings: Tensor, roi_features: Tensor, visibility: Tensor, is_filled: Tensor
    ) -> tuple[Tensor, Tensor]:
        """
        Args:
            embeddings: (M, eta, D), the observations of M tracklets, in any order.
            roi_features: (M, eta, H, W, C), their ROI features.
            visibility: (M, eta), the visible fraction of the object in each.
            is_filled: (M, eta), which positions hold an observation.

        Returns:
            Unit vectors (M, D) and ROI features (M, H, W, C).
        """
        weights = self.compute_weights(embeddings, visibility, is_filled) * is_filled
        weights = F.normalize(weights, p=1, dim=1)[:, None, :]
        vectors = F.normalize((weights @ embeddings).squeeze(1).float(), dim=1)
        weights = weights.to(roi_features.device, non_blocking=True)
        return vectors, (weights @ roi_features.flatten(2)).view(
            len(roi_features), *roi_features.shape[2:]
        )


@MEMORY_REGISTRY.register()
class LearnedMemory(AverageMemory):
    """Eq 9: a linear layer and a ReLU weight the observations. It is initialized to the mean."""

    @configurable
    def __init__(self, *, dim: int) -> None:
        super().__init__()
        self.theta = nn.Linear(dim + 1, 1)
        nn.init.zeros_(self.theta.weight)
        nn.init.constant_(self.theta.bias, 0.2)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {"dim": cfg.MODEL.EMBEDDING_HEAD.DIM}

    def compute_weights(self, embeddings: Tensor, visibility: Tensor, is_filled: Tensor) -> Tensor:
        mean = F.normalize((embeddings * is_filled[:, :, None]).sum(dim=1, keepdim=True), dim=2)
        inputs = torch.cat([embeddings * mean, visibility[:, :, None]], dim=2)
        # The offset keeps the sum positive when the ReLU zeroes all observations.
        return F.relu(self.theta(inputs)).squeeze(2).float() + 0.01
