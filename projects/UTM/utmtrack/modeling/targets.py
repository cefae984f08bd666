"""
Training targets. The ground truth of a frame is `Instances` with `gt_boxes`, `gt_classes`,
`gt_ids`, `gt_visibility` (0 for an occluded object) and `gt_ignore` (True for an ignore region).
"""

from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from detectron2.structures import Boxes, Instances
from torch import Tensor

from .batching import gather_rows, pad_rows
from .box_ops import compute_intersections, compute_iou, get_areas, get_sizes

UNTRACKED_CLASS = -1  # in `gt_classes`: an object to follow and to embed, but not to detect
IGNORE_REGION_IOA = 0.5  # a box with more of its area in an ignore region is not background
OCCLUDED_OBJECT_IOU = 0.4  # nor is a box with a higher IoU with an invalid annotation
SAME_IDENTITY_IOU_FACTOR = 0.6  # scales the IoU threshold between a tracklet and its own object


class GroundTruth(NamedTuple):
    """The annotations of B images, padded to G rows."""

    boxes: Tensor  # (B, G, 4), zeros for padding
    classes: Tensor  # (B, G)
    ids: Tensor  # (B, G), -1 for padding
    visibility: Tensor  # (B, G)
    is_ignored: Tensor  # (B, G), True for an ignore region
    is_class_unlabelled: Tensor | None = None  # (B, K + 1), True if its objects may have no box

    @classmethod
    def from_instances(cls, gt_instances: list[Instances], device: torch.device) -> Self:
        fields = (
            pad_rows([image.gt_boxes.tensor for image in gt_instances]),
            pad_rows([image.gt_classes for image in gt_instances]),
            pad_rows([image.gt_ids for image in gt_instances], -1),
            pad_rows([image.gt_visibility for image in gt_instances]),
            pad_rows([image.gt_ignore for image in gt_instances]),
        )
        return cls(*(field.to(device, non_blocking=True) for field in fields))

    @property
    def is_valid(self) -> Tensor:
        """(B, G) mask of the objects to learn from."""
        return (self.visibility > 0) & ~self.is_ignored

    @property
    def object_boxes(self) -> Tensor:
        """`boxes`, with zeros where `is_valid` is False."""
        return self.boxes * self.is_valid[..., None]

    def select_images(self, indices: Tensor | slice) -> Self:
        fields: list[Any] = [None if field is None else field[indices] for field in self]
        return type(self)(*fields)

    def select_objects(self, indices: Tensor) -> Self:
        """Return the rows `indices` (B, N) of each image."""
        fields: list[Any] = [gather_rows(field, indices) for field in self[:-1]]
        return type(self)(*fields)._replace(is_class_unlabelled=self.is_class_unlabelled)

    def remove_untracked(self) -> Self:
        """Turn the objects of `UNTRACKED_CLASS` into padding, so that they are background."""
        is_kept = self.classes != UNTRACKED_CLASS
        boxes, visibility = self.boxes * is_kept[..., None], self.visibility * is_kept
        return self._replace(boxes=boxes, visibility=visibility)

    def find_unlabelled(self, boxes: Tensor) -> Tensor:
        """Return which `boxes` (B, N, 4) lie in an ignore region or on an occluded object."""
        regions = self.boxes * self.is_ignored[..., None]
        in_region = compute_intersections(boxes, regions).amax(dim=2)
        on_object = compute_iou(boxes, self.boxes * ~self.is_valid[..., None]).amax(dim=2)
        return (in_region > IGNORE_REGION_IOA * get_areas(boxes)) | (
            on_object > OCCLUDED_OBJECT_IOU
        )


def get_valid_mask(gt_instances: Instances) -> Tensor:
    """`GroundTruth.is_valid` for one image."""
    return (gt_instances.gt_visibility > 0) & ~gt_instances.gt_ignore


def is_unlabelled(boxes: Boxes, gt_instances: Instances) -> Tensor:
    """`GroundTruth.find_unlabelled` for one image."""
    ground_truth = GroundTruth.from_instances([gt_instances], boxes.device)
    return ground_truth.find_unlabelled(boxes.tensor[None])[0]


def match_proposals(
    boxes: Tensor, tracklet_ids: Tensor, gt_boxes: Tensor, gt_ids: Tensor, iou_threshold: float
) -> tuple[Tensor, Tensor]:
    """
    Assign each proposal to an object. A tracklet proposal keeps the object of its identity even
    if another overlaps it more, which is the signal that IAFE learns from.

    Args:
        boxes: (..., N, 4) proposals.
        tracklet_ids: (..., N) identity of the tracklet that proposed each box, or -1.
        gt_boxes, gt_ids: (..., G, 4) and (..., G).

    Returns:
        (..., N) index of the object, G for background, and whether it has the tracklet's identity.
    """
    iou = compute_iou(boxes, gt_boxes)
    is_same_identity = tracklet_ids.unsqueeze(-1) == gt_ids.unsqueeze(-2)
    is_same_identity &= iou > SAME_IDENTITY_IOU_FACTOR * iou_threshold
    gt_indices = F.pad(iou + is_same_identity, (0, 1), value=iou_threshold).argmax(dim=-1)
    return gt_indices, is_same_identity.any(dim=-1)


def assign_objects(
    boxes: Boxes, tracklet_ids: Tensor, objects: Instances, iou_threshold: float
) -> tuple[Tensor, Tensor]:
    """`match_proposals` for one image."""
    gt_boxes = objects.gt_boxes.tensor
    return match_proposals(boxes.tensor, tracklet_ids, gt_boxes, objects.gt_ids, iou_threshold)


def jitter_boxes(boxes: Tensor, min_scale: float, max_scale: float) -> tuple[Tensor, Tensor]:
    """
    Translate and resize each of `boxes` (..., 4) by Gaussian noise. Its scale is drawn
    log-uniformly between `min_scale` and `max_scale`, as a fraction of the width of a pedestrian
    of the box's area.

    Returns:
        The new boxes, and the standard deviations of their center x, center y, width and height.
    """
    centers, sizes = (boxes[..., :2] + boxes[..., 2:]) / 2, get_sizes(boxes)
    scales = min_scale * (max_scale / min_scale) ** torch.rand_like(boxes[..., :1])
    center_std = scales * sizes.minimum(2 / 3 * sizes.prod(dim=-1, keepdim=True).abs().sqrt())
    size_scales = scales.clamp(max=0.35)
    log_size_std = torch.cat([0.8 * size_scales, 0.6 * size_scales], dim=-1)
    centers = centers + center_std * torch.randn_like(sizes)
    half_sizes = sizes * (log_size_std * torch.randn_like(sizes)).exp() / 2
    return (
        torch.cat([centers - half_sizes, centers + half_sizes], dim=-1),
        torch.cat([center_std, log_size_std * sizes], dim=-1),
    )
