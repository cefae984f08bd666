"""An addition to the paper: rescoring and regression of a weak detector's boxes."""

import torch
import torch.nn.functional as F
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from ..modeling.targets import assign_objects, get_valid_mask, is_unlabelled, jitter_boxes

CONTEXT = (0.3, 0.1)  # margin on each side of a box, as fractions of its width and height
FOREGROUND_IOU = 0.4  # minimum IoU of a positive training box with the ground truth
BOXES_PER_FRAME = 16  # in training


class BoxRefinementHead(nn.Module):
    """
    Classifies and regresses a box from the backbone features of its `add_context` crop.

    Args:
        position_count, channels: the spatial positions and the depth of those features.
    """

    def __init__(self, position_count: int, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(channels, 64, 1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(64 * position_count, 128),
            nn.ReLU(),
            nn.Linear(128, 5),
        )
        self.transform = Box2BoxTransform((10.0, 10.0, 5.0, 5.0))

    def forward(self, features: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the refined `boxes` (N, 4) and their logits (N,), from `features` (N, C, H, W)."""
        outputs = self.layers(features).float()
        return self.transform.apply_deltas(outputs[:, 1:], boxes), outputs[:, 0]

    def losses(self, features: Tensor, boxes: Tensor, gt_boxes: Tensor) -> dict[str, Tensor]:
        """`gt_boxes` (N, 4) are the regression targets of `boxes`, and NaN for background."""
        outputs, is_foreground = self.layers(features).float(), gt_boxes[:, 0].isfinite()
        deltas = self.transform.get_deltas(boxes[is_foreground], gt_boxes[is_foreground])
        return {
            "loss_person": F.binary_cross_entropy_with_logits(outputs[:, 0], is_foreground.float()),
            "loss_box_reg": (outputs[is_foreground, 1:] - deltas).abs().sum() / len(boxes),
        }


def add_context(boxes: Tensor) -> Tensor:
    """Return `boxes` (N, 4) enlarged by `CONTEXT`."""
    margins = (boxes[:, 2:] - boxes[:, :2]) * boxes.new_tensor(CONTEXT)
    return boxes + torch.cat([-margins, margins], dim=1)


def sample_boxes(gt_instances: Instances, detections: Tensor) -> tuple[Tensor, Tensor]:
    """
    Sample one frame's training boxes from `detections` (D, 4) and from jittered ground truth.

    Returns:
        The boxes (N, 4) and their regression targets (N, 4), which are NaN for background.
    """
    objects = gt_instances[get_valid_mask(gt_instances)]
    gt_boxes = objects.gt_boxes.tensor
    positives = jitter_boxes(gt_boxes.repeat(2, 1), 0.05, 0.4)[0]
    negatives = jitter_boxes(gt_boxes.repeat(2, 1), 0.5, 4)[0]
    boxes = Boxes(torch.cat([detections, positives, negatives]))
    no_ids = objects.gt_ids.new_full([len(boxes)], -1)
    gt_indices, _ = assign_objects(boxes, no_ids, objects, FOREGROUND_IOU)
    is_valid = (gt_indices < len(objects)) | ~is_unlabelled(boxes, gt_instances)
    is_valid &= boxes.inside_box(gt_instances.image_size, max(gt_instances.image_size) // 8)
    indices = is_valid.nonzero()[:, 0]
    indices = indices[torch.randperm(len(indices))[:BOXES_PER_FRAME]]
    targets = F.pad(gt_boxes, (0, 0, 0, 1), value=torch.nan)[gt_indices[indices]]
    return boxes.tensor[indices], targets
