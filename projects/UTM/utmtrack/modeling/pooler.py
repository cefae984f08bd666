from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.modeling.poolers import ROIPooler, assign_boxes_to_levels
from detectron2.structures import Boxes
from torch import Tensor, nn

from ..structures.crops import CropLayout


class CropFeatures(NamedTuple):
    """
    Stands for the feature map of one image, for N particular boxes and their refinements.

    Attributes:
        feature_maps: (K, C, H, W) of crops of the image.
        scales, offsets: (N, 1) and (N, 4); they map each box into its crop.
        crop_indices: (N,).
    """

    feature_maps: Tensor
    scales: Tensor
    offsets: Tensor
    crop_indices: Tensor

    @classmethod
    def from_layout(cls, feature_maps: Tensor, layout: CropLayout) -> Self:
        scales, offsets, indices = layout
        table = np.column_stack([scales[indices], np.tile(offsets[indices], 2), indices])
        rows = torch.from_numpy(table).float().to(feature_maps.device, non_blocking=True)
        return cls(feature_maps, rows[:, :1], rows[:, 1:5], rows[:, 5].long())


def pool_rois(
    pooler: nn.Module, features: Sequence[Any], boxes: Tensor, image_indices: Tensor
) -> Tensor:
    """
    Pool the boxes of a batch without `ROIPooler.forward`'s loop over the images.

    Args:
        pooler: a `GatherPooler` or a `ROIPooler`.
        features: (B, C, H_l, W_l) for each level, or one `CropFeatures`.
        boxes, image_indices: (N, 4) and (N,).

    Returns:
        (N, C, H, W) ROI features.
    """
    if isinstance(crops := features[0], CropFeatures):
        features, image_indices = [crops.feature_maps], crops.crop_indices
        boxes = boxes * crops.scales + crops.offsets
    if not isinstance(pooler, ROIPooler):
        return pooler(*features, boxes, image_indices)
    rois = torch.cat([image_indices[:, None].to(boxes), boxes], dim=1)
    levels = assign_boxes_to_levels(
        [Boxes(boxes)],
        pooler.min_level,
        pooler.max_level,
        pooler.canonical_box_size,
        pooler.canonical_level,
    )
    pooled = boxes.new_zeros(len(boxes), features[0].shape[1], *pooler.output_size)
    for level, (level_pooler, x) in enumerate(zip(pooler.level_poolers, features, strict=True)):
        indices = (levels == level).nonzero()[:, 0]
        pooled[indices] = level_pooler(x, rois[indices]).to(pooled)
    return pooled


class GatherPooler(nn.Module):
    """
    ROIAlignV2 on one feature map, computed as a weighted gather of channels-last rows, which on a
    CPU is several times faster than the ROIAlign kernel. Samples outside the map are zero.
    """

    def __init__(self, output_size: tuple[int, int], scale: float, sampling_ratio: int) -> None:
        """
        Args:
            output_size: height and width of the ROI features.
            scale: inverse of the feature map's stride.
            sampling_ratio: samples along each axis of a bin.
        """
        super().__init__()
        self.output_size = output_size
        self.scale = scale
        self.sampling_ratio = sampling_ratio

    def forward(self, features: Tensor, boxes: Tensor, image_indices: Tensor) -> Tensor:
        """Pool `boxes` (N, 4) from `features[image_indices]` into (N, C, *output_size)."""
        _, channels, height, width = features.shape
        x1, y1, x2, y2 = (boxes * self.scale - 0.5).unbind(1)
        rows, row_weights = self._compute_taps(y1, y2, self.output_size[0], height)
        columns, column_weights = self._compute_taps(x1, x2, self.output_size[1], width)
        row_offsets = (rows + height * image_indices[:, None, None]) * width
        positions = row_offsets[:, :, None, :, None] + columns[:, None, :, None, :]
        weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
        tap_count = (2 * self.sampling_ratio) ** 2
        pooled = F.embedding_bag(
            positions.reshape(-1, tap_count),
            features.permute(0, 2, 3, 1).reshape(-1, channels).float(),
            per_sample_weights=weights.reshape(-1, tap_count),
            mode="sum",
        )
        return pooled.view(len(boxes), *self.output_size, channels).permute(0, 3, 1, 2)

    def _compute_taps(
        self, start: Tensor, end: Tensor, bin_count: int, size: int
    ) -> tuple[Tensor, Tensor]:
        """Return the indices and weights (N, bins, taps) of bilinear sampling along one axis."""
        sample_count = bin_count * self.sampling_ratio
        steps = (torch.arange(sample_count, device=start.device) + 0.5) / sample_count
        # Refined boxes of a diverged or overflowing model must not become invalid indices.
        points = (start[:, None] + steps * (end - start)[:, None]).nan_to_num()
        sample_weights = ((points >= -1) & (points <= size)) / self.sampling_ratio
        points = points.clamp(0, size - 1)
        lower = points.long()
        fractions = points - lower
        indices = torch.stack([lower, (lower + 1).clamp(max=size - 1)], dim=2)
        weights = torch.stack([(1 - fractions) * sample_weights, fractions * sample_weights], dim=2)
        shape = (len(start), bin_count, 2 * self.sampling_ratio)
        return indices.view(shape), weights.view(shape)
