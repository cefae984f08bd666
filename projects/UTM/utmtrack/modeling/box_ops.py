"""Geometry of x1, y1, x2, y2 boxes with any leading dimensions. A box of zeros is padding."""

import torch
from torch import Tensor

NMS_ITERATIONS = 6  # `suppress_boxes` is exact for chains of up to this many suppressions


def get_sizes(boxes: Tensor) -> Tensor:
    """Return the widths and heights (..., 2)."""
    return boxes[..., 2:] - boxes[..., :2]


def get_areas(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def is_nonempty(boxes: Tensor, min_size: float = 0) -> Tensor:
    return (get_sizes(boxes) > min_size).all(dim=-1)


def convert_to_center_size(boxes: Tensor) -> Tensor:
    return torch.cat([(boxes[..., :2] + boxes[..., 2:]) / 2, get_sizes(boxes)], dim=-1)


def compute_intersections(first: Tensor, second: Tensor) -> Tensor:
    """Return the intersection areas (..., N, M) of `first` (..., N, 4) and `second` (..., M, 4)."""
    # Contiguous coordinates let the kernels vectorize.
    a = first.movedim(-1, 0).contiguous().unsqueeze(-1).unbind()
    b = second.movedim(-1, 0).contiguous().unsqueeze(-2).unbind()
    widths = torch.minimum(a[2], b[2]).sub_(torch.maximum(a[0], b[0])).clamp_(min=0)
    heights = torch.minimum(a[3], b[3]).sub_(torch.maximum(a[1], b[1])).clamp_(min=0)
    return widths.mul_(heights)


def compute_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the IoU (..., N, M) of `first` (..., N, 4) and `second` (..., M, 4); 0 if empty."""
    intersections = compute_intersections(first, second)
    unions = (get_areas(first).unsqueeze(-1) + get_areas(second).unsqueeze(-2)).sub_(intersections)
    return intersections.div_(unions.clamp_(min=1e-12))


def suppress_boxes(boxes: Tensor, iou_threshold: float) -> Tensor:
    """
    Non-maximum suppression of a batch by fixed-point iteration (Cluster-NMS).

    Args:
        boxes: (B, N, 4), in order of descending score.

    Returns:
        (B, N) mask of the boxes to keep.
    """
    suppresses = compute_iou(boxes, boxes).gt_(iou_threshold).triu_(1)
    is_kept = torch.ones_like(suppresses[:, :1])
    for _ in range(NMS_ITERATIONS):
        is_kept = (is_kept @ suppresses).eq_(0)
    return is_kept[:, 0].bool()
