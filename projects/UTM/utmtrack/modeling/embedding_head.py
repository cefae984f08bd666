from itertools import pairwise
from typing import Any

import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import Conv2d, ShapeSpec
from detectron2.utils.registry import Registry
from fvcore.nn.weight_init import c2_msra_fill
from torch import Tensor, nn

EMBEDDING_HEAD_REGISTRY = Registry("EMBEDDING_HEAD")
EMBEDDING_HEAD_REGISTRY.__doc__ = """
Heads that turn ROI features (N, C, H, W) into unit vectors (N, D). Called as `cls(cfg, shape)`.
"""


@EMBEDDING_HEAD_REGISTRY.register()
class ConvEmbeddingHead(nn.Module):
    """Eq 6. It pools over columns only: upright objects keep their vertical layout."""

    @configurable
    def __init__(self, input_shape: ShapeSpec, *, conv_dims: list[int], dim: int) -> None:
        """`conv_dims` are the channels of each 3x3 convolution; `dim` is the embedding's length."""
        super().__init__()
        dims = [input_shape.channels, *conv_dims]
        self.convs = nn.Sequential(
            *(Conv2d(a, b, 3, padding=1, activation=F.relu) for a, b in pairwise(dims))
        )
        for conv in self.convs:
            c2_msra_fill(conv)
        self.fc = nn.Linear(dims[-1] * input_shape.height, dim)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        options = cfg.MODEL.EMBEDDING_HEAD
        return {"input_shape": input_shape, "conv_dims": options.CONV_DIMS, "dim": options.DIM}

    def forward(self, features: Tensor) -> Tensor:
        """Map ROI features (N, C, H, W) to unit vectors (N, D)."""
        rows = self.convs(features).mean(dim=3)
        return F.normalize(self.fc(rows.flatten(1)).float(), dim=1)
