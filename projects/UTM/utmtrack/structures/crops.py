"""Small images of single objects, on which the crop backbone runs instead of a whole frame."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np
import torch
from torchvision.ops import nms

from .boxes import compute_iou, get_box_sizes

CROP_EXTENT = np.array([64, 96])  # width and height
MAX_BOX_EXTENT = np.array([48, 72])  # of a box in its crop; the remainder is context
MAX_SCALE = 1.5  # a smaller box gets more context instead
GROUP_IOU = 0.5  # boxes whose IoU is higher share a crop


class CropLayout(NamedTuple):
    """
    K crops that show N boxes. A point p of the image is at `scales * p + offsets` in a crop.

    Attributes:
        scales, offsets: (K, 1) and (K, 2).
        crop_indices: (N,) the crop of each box.
    """

    scales: np.ndarray
    offsets: np.ndarray
    crop_indices: np.ndarray

    @classmethod
    def from_boxes(cls, boxes: np.ndarray) -> Self:
        """Centre a crop on each group of overlapping `boxes` (N, 4), with N > 0."""
        ranks = torch.arange(len(boxes), dtype=torch.float64)
        leaders = boxes[nms(torch.from_numpy(boxes), ranks, GROUP_IOU).numpy()]
        indices = compute_iou(boxes, leaders).argmax(axis=1)
        np.minimum.at(leaders[:, :2], indices, boxes[:, :2])
        np.maximum.at(leaders[:, 2:], indices, boxes[:, 2:])
        return cls.from_regions(leaders)._replace(crop_indices=indices)

    @classmethod
    def from_regions(cls, regions: np.ndarray) -> Self:
        """Centre a crop on each of `regions` (K, 4)."""
        sizes = np.maximum(get_box_sizes(regions), 1)
        scales = (MAX_BOX_EXTENT / sizes).min(axis=1, keepdims=True, initial=MAX_SCALE)
        offsets = (CROP_EXTENT - scales * (regions[:, :2] + regions[:, 2:])) / 2
        return cls(scales, offsets, np.arange(len(regions)))

    def extract_crops(self, image: np.ndarray, color: Sequence[float]) -> np.ndarray:
        """Return the crops (K, H, W, 3) of `image`, padded with `color`."""
        crops = np.empty((len(self.scales), *CROP_EXTENT[::-1], 3), np.uint8)
        levels = np.log2(np.clip(1 / self.scales[:, 0], 1, min(image.shape[:2]))).astype(int)
        pyramid = [image]  # a crop from a level near its own scale does not alias
        for _ in range(levels.max()):
            pyramid.append(cv2.resize(pyramid[-1], None, fx=0.5, fy=0.5))
        scales = self.scales * 2 ** levels[:, None]
        # OpenCV's coordinates are pixel centres; those of boxes are pixel edges.
        offsets = self.offsets + (scales - 1) / 2
        matrices = np.dstack([scales[:, :, None] * np.eye(2), offsets])
        for crop, level, matrix in zip(crops, levels, matrices, strict=True):
            cv2.warpAffine(pyramid[level], matrix, crop.shape[1::-1], crop, borderValue=color)
        return crops
