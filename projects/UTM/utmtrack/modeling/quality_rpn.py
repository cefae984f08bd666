"""An RPN that is trained as a one-stage detector, so that its objectness ranks boxes."""

import torch
import torch.nn.functional as F
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from fvcore.nn import giou_loss
from torch import Tensor

from .box_ops import compute_iou, get_areas
from .rpn import IgnoreAwareRPN
from .targets import GroundTruth

PYRAMID_ANCHOR_SIZE = 6  # side of an anchor on its own level of a feature pyramid, in strides
HARD_NEGATIVE_COUNT = 2048  # background anchors with the highest loss, in each image
MIN_NORMALIZER = 32  # lower bound on the foreground weight by which an image's loss is divided


@PROPOSAL_GENERATOR_REGISTRY.register()
class QualityRPN(IgnoreAwareRPN):
    """
    The objectness predicts the IoU of an anchor's regressed box with its object, by the quality
    focal loss (Li et al., 2020). Anchors are not sampled, and none is left untrained: all above
    the first of `MODEL.RPN.IOU_THRESHOLDS` are foreground.

    It is meant for a single feature map, on which a large object has many anchors. So each anchor
    is weighted by the density that it would have in a feature pyramid.
    """

    def _compute_losses(
        self,
        anchors: Tensor,
        logits: Tensor,
        deltas: Tensor,
        ground_truth: GroundTruth,
        limits: Tensor,
    ) -> dict[str, Tensor]:
        is_foreground = self._label_anchors(anchors, ground_truth) != 0
        indices = image_indices, anchor_indices = is_foreground.nonzero(as_tuple=True)
        positives = anchors[anchor_indices]
        gt_boxes = self._match_objects(positives, image_indices, ground_truth)
        boxes = self.box2box_transform.apply_deltas(deltas[indices], positives)
        iou = compute_iou(boxes.detach()[:, None], gt_boxes[:, None]).flatten()

        pyramid_area = (PYRAMID_ANCHOR_SIZE * self.anchor_generator.strides[0]) ** 2
        weights = (pyramid_area / get_areas(anchors)).clamp(max=1)
        normalizers = (is_foreground * weights).sum(dim=1, keepdim=True).clamp(min=MIN_NORMALIZER)
        weights = weights / normalizers
        targets = torch.zeros_like(logits).index_put(indices, iou)
        cross_entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        losses = weights * (logits.sigmoid() - targets).square() * cross_entropy

        is_background = ~is_foreground & self._find_inside(anchors, limits)
        negatives, hardest = (losses * is_background).topk(min(HARD_NEGATIVE_COUNT, len(anchors)))
        negatives = negatives * ~ground_truth.find_unlabelled(anchors[hardest])
        sums = {
            "loss_rpn_cls": losses[indices].sum() + negatives.sum(),
            "loss_rpn_loc": (weights[indices] * giou_loss(boxes, gt_boxes)).sum(),
        }
        return {name: x * self.loss_weight.get(name, 1.0) / len(logits) for name, x in sums.items()}
