"""The paper's spatial and temporal attention networks."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class PairFeatures(NamedTuple):
    """
    The spatial attention network's outputs for pairs of crops, alpha and beta.

    Attributes:
        attention: (..., 2, positions) the dual attention maps.
        pooled: (..., 2, C) unit vectors, each crop's features averaged under its map.
        joint: (..., joint_dim) the feature of the pair.
    """

    attention: Tensor
    pooled: Tensor
    joint: Tensor


class SpatialAttention(nn.Module):
    """
    Each crop of a pair attends to the positions that have a match in the other crop.

    Args:
        position_count, channels: the spatial positions and the depth C of a crop's features.
        joint_dim: length of a pair's joint feature.
        enabled: if False, the attention is uniform.
    """

    def __init__(self, position_count: int, channels: int, joint_dim: int, enabled: bool) -> None:
        super().__init__()
        self.enabled = enabled
        self.theta = nn.Parameter(torch.full((position_count,), 2 / position_count))
        self.join = nn.Sequential(nn.Linear(2 * channels, joint_dim), nn.ReLU())
        self.verify = nn.Linear(joint_dim, 1)

    def forward(self, alpha: Tensor, beta: Tensor) -> PairFeatures:
        """`alpha` and `beta` are unit vectors (..., positions, C), and broadcast."""
        similarity = alpha @ beta.mT
        logits = torch.stack([similarity @ self.theta, similarity.mT @ self.theta], dim=-2)
        attention = (logits * self.enabled).softmax(dim=-1)
        pooled = torch.cat([attention[..., :1, :] @ alpha, attention[..., 1:, :] @ beta], dim=-2)
        pooled = nn.functional.normalize(pooled, dim=-1)
        # Product and difference discriminate at initialization, unlike a concatenation.
        first, second = (pooled * pooled.shape[-1] ** 0.5).unbind(dim=-2)
        joint = self.join(torch.cat([first * second, (first - second).abs()], dim=-1))
        return PairFeatures(attention, pooled, joint)


class TemporalAttention(nn.Module):
    """
    A Bi-LSTM weights a track's samples, to suppress those that show another object.

    Args:
        joint_dim: length of the input features.
        hidden_dim: length of the LSTM's state in each direction.
        enabled: if False, the attention is uniform.
    """

    def __init__(self, joint_dim: int, hidden_dim: int, enabled: bool) -> None:
        super().__init__()
        self.enabled = enabled
        self.lstm = nn.LSTM(joint_dim, hidden_dim, batch_first=True, bidirectional=True)
        self.theta = nn.Linear(2 * hidden_dim, 1, bias=False)
        self.verify = nn.Linear(2 * hidden_dim, 1)

    def forward(self, joint: Tensor) -> tuple[Tensor, Tensor]:
        """
        Args:
            joint: (P, T, joint_dim) features of a detection with each of a track's T samples.

        Returns:
            The logits (P,) that the detection continues the track, and the attention (P, T).
        """
        hidden, _ = self.lstm(joint)
        attention = (self.theta(hidden).squeeze(2) * self.enabled).softmax(dim=1)
        return self.verify(attention[:, None] @ hidden).flatten(), attention
