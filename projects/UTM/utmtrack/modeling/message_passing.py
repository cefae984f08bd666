import torch
import torch.nn.functional as F
from torch import Tensor, nn


class CrossGraphMessagePassing(nn.Module):
    """Eq 7: message passing between the detection graph and the tracklet graph."""

    def __init__(self, dim: int, message_type: int, steps: int) -> None:
        """
        Args:
            dim: length of an embedding.
            message_type: aggregation rule: 1 (none), 2 (mean) or 3 (weighted by cosine and IoU).
            steps: number of rounds.
        """
        super().__init__()
        if message_type not in (1, 2, 3):
            raise ValueError(f"expected MODEL.MATCHER.MESSAGE_TYPE 1, 2 or 3, got {message_type}")
        self.message_type = message_type
        self.steps = 0 if message_type == 1 else steps
        # Norm of a message relative to its node's. At 1, three rounds would make the embedding of
        # a new object converge to that of the nearest tracklet.
        self.message_scale = nn.Parameter(torch.tensor(0.05))
        # N_v is the identity plus this residual, which is initialized to zero.
        last = nn.Linear(dim // 2, dim, bias=False)
        nn.init.zeros_(last.weight)
        self.residual = nn.Sequential(nn.Linear(dim, dim // 2), nn.ReLU(), last)

    def forward(
        self, detections: Tensor, tracklets: Tensor, iou: Tensor, is_pair: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """
        Args:
            detections, tracklets: (..., N, D) and (..., M, D) unit vectors.
            iou: (..., N, M).
            is_pair: (..., N, M), False where either node is padding.

        Returns:
            The updated `detections` and `tracklets`.
        """
        for _ in range(self.steps):
            if self.message_type == 3:
                weights = detections @ tracklets.mT + iou
            else:
                weights = torch.ones_like(iou)
            if is_pair is not None:
                weights = weights * is_pair
            messages = torch.cat([weights @ tracklets, weights.mT @ detections], dim=-2)
            nodes = torch.cat([detections, tracklets], dim=-2)
            nodes = nodes + self.message_scale * F.normalize(messages, dim=-1)
            nodes = F.normalize(nodes + self.residual(nodes), dim=-1)
            detections, tracklets = nodes.split(list(iou.shape[-2:]), dim=-2)
        return detections, tracklets
