from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from .box_ops import compute_iou
from .proposals import Proposals, TrackletFeatures

BLOCK_SIZE = 3  # of the block binarization layer
# At most this many tracklets, those of the highest IoU, enhance one proposal. The bound makes the
# number of pairs known without a host-device synchronization.
MAX_TRACKLETS_PER_PROPOSAL = 8


class BoostingAttention(nn.Module):
    """Eq 2: each spatial position of a proposal attends to the positions of a tracklet."""

    def __init__(self, shape: ShapeSpec, key_dim: int, displacement: bool) -> None:
        """
        Args:
            shape: of the ROI features.
            key_dim: output channels of psi and phi.
            displacement: add a projection of the attention's mean displacement and of the
                cosine similarities to a tracklet's own proposal.
        """
        super().__init__()
        # The paper's 1x1 convolutions are linear layers on flattened positions.
        self.psi = nn.Linear(shape.channels, key_dim)
        self.phi = nn.Linear(shape.channels, key_dim)
        # With equal initial weights, the attention measures similarity from the first iteration.
        self.phi.load_state_dict(self.psi.state_dict())
        self.rho = _create_zero_linear(shape.channels, shape.channels)
        # The displacement projection. Its name is a key of stored models.
        self.cue = _create_zero_linear(4, shape.channels) if displacement else None
        positions = torch.cartesian_prod(torch.arange(shape.height), torch.arange(shape.width))
        self.positions: Tensor
        self.register_buffer("positions", positions.float(), persistent=False)

    def forward(self, proposals: Tensor, tracklets: Tensor, is_own_proposal: Tensor) -> Tensor:
        """
        Args:
            proposals, tracklets: (P, HW, C) ROI features of P pairs.
            is_own_proposal: (P,) whether the pair's tracklet proposed its box.

        Returns:
            (P, HW, C) features to add to `proposals`.
        """
        queries, keys = self.psi(proposals), self.phi(tracklets)
        attention = (queries @ keys.mT).softmax(dim=2)
        boost = attention @ self.rho(tracklets)
        if self.cue is None:
            return boost
        displacements = attention @ self.positions - self.positions
        cosines = F.normalize(queries, dim=2) @ F.normalize(keys, dim=2).mT
        similarities = torch.stack([cosines.amax(dim=2), cosines.diagonal(dim1=1, dim2=2)], dim=2)
        # Cosines are scaled to the range of the displacements, so that both train equally fast.
        projection = self.cue(torch.cat([displacements, 4 * similarities - 2], dim=2))
        return boost + projection * is_own_proposal[:, None, None]


class ErasingAttention(nn.Module):
    """Eq 4 and 5: suppresses features similar to the tracklet outside the most similar block."""

    def __init__(self, shape: ShapeSpec) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(shape.channels))
        blocks = F.unfold(
            torch.eye(shape.height * shape.width).view(-1, 1, shape.height, shape.width), BLOCK_SIZE
        )
        self.blocks: Tensor  # (blocks, HW), 1 at the positions of each sliding block
        self.register_buffer("blocks", blocks.sum(dim=1).T.contiguous(), persistent=False)

    def forward(self, proposals: Tensor, tracklets: Tensor) -> Tensor:
        """Return the features to subtract from `proposals`. All three are (P, HW, C)."""
        _, position_count, channels = proposals.shape
        correlation = (proposals * tracklets.mean(dim=1, keepdim=True)).sum(dim=2)
        mask = 1 - self.blocks[(correlation @ self.blocks.T).argmax(dim=1)]
        # Scaled so that the softmax does not saturate and a gate is about 1.
        gate = position_count * (correlation / channels).softmax(dim=1) * mask
        return proposals * gate[:, :, None] * self.gain


class IAFE(nn.Module):
    """Identity-Aware Feature Enhancement (Eq 1). It is initialized to the identity function."""

    @configurable
    def __init__(
        self,
        *,
        boosting: BoostingAttention | None,
        erasing: ErasingAttention | None,
        iou_threshold: float,
    ) -> None:
        """A tracklet enhances the proposals whose IoU with it exceeds `iou_threshold` (Eq 3)."""
        super().__init__()
        self.boosting = boosting
        self.erasing = erasing
        self.iou_threshold = iou_threshold

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        options = cfg.MODEL.IAFE
        boosting = BoostingAttention(input_shape, options.KEY_DIM, options.DISPLACEMENT)
        return {
            "boosting": boosting if options.BOOSTING else None,
            "erasing": ErasingAttention(input_shape) if options.ERASING else None,
            "iou_threshold": options.IOU_THRESHOLD,
        }

    def forward(
        self, roi_features: Tensor, proposals: Proposals, tracklets: TrackletFeatures | None
    ) -> Tensor:
        """Return the enhanced `roi_features` (N, C, H, W) of `proposals`."""
        if tracklets is None or tracklets.boxes.shape[1] == 0:
            return roi_features
        proposal_indices, tracklet_indices, is_pair = self._find_pairs(proposals, tracklets)
        tracklet_count = tracklets.boxes.shape[1]
        flat_indices = proposals.image_indices[proposal_indices] * tracklet_count + tracklet_indices
        features = roi_features.permute(0, 2, 3, 1).flatten(1, 2)
        pairs = (
            features.index_select(0, proposal_indices),
            tracklets.roi_features.flatten(0, 1).index_select(0, flat_indices).flatten(1, 2),
        )
        residuals = torch.zeros_like(pairs[0])
        if self.boosting is not None:
            sources = proposals.tracklet_indices
            is_own = tracklet_indices == (-1 if sources is None else sources[proposal_indices])
            residuals += self.boosting(*pairs, is_own)
        if self.erasing is not None:
            residuals -= self.erasing(*pairs)
        features = features.index_add(0, proposal_indices, residuals * is_pair[:, None, None])
        return features.unflatten(1, roi_features.shape[2:]).permute(0, 3, 1, 2)

    def _find_pairs(
        self, proposals: Proposals, tracklets: TrackletFeatures
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the proposal index, the tracklet index and the validity (P,) of each pair."""
        iou = compute_iou(proposals.boxes[:, None], tracklets.boxes[proposals.image_indices])[:, 0]
        pair_count = min(MAX_TRACKLETS_PER_PROPOSAL, iou.shape[1])
        iou, tracklet_indices = (values.flatten() for values in iou.topk(pair_count, dim=1))
        is_pair = iou > self.iou_threshold
        if iou.is_cpu or self.training:
            indices = is_pair.nonzero()[:, 0]
        else:  # For one frame on a GPU, masking the invalid pairs costs less than synchronizing.
            indices = torch.arange(len(iou), device=iou.device)
        return indices // pair_count, tracklet_indices[indices], is_pair[indices]


def _create_zero_linear(in_features: int, out_features: int) -> nn.Linear:
    layer = nn.Linear(in_features, out_features, bias=False)
    nn.init.zeros_(layer.weight)
    return layer
