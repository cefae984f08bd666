"""The crop backbone, which learns to compute an object's ROI features from a crop around it."""

import copy
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError
from .backbone import TimmBackbone
from .meta_arch import UTM
from .pooler import CropFeatures, pool_rois
from .roi_heads import UTMROIHeads

LOSS_WEIGHTS = {
    "roi_features": 1.0,
    "attention_keys": 0.5,
    "cls": 1.0,
    "box_reg": 1.0,
    "gt_box_reg": 1.0,
    "quality": 0.6,
    "embedding": 3.0,
}


class DistillationBatch(NamedTuple):
    """
    N boxes, each in a frame of its own.

    Attributes:
        feature_maps: (N, C, H, W) of the whole frames, from the teacher's backbone.
        boxes: (N, 4) stand for detections and tracklet proposals.
        gt_boxes: (N, 4) the object of each box.
        is_foreground: (N,) whether a box is to be regressed to its object.
    """

    feature_maps: Tensor
    boxes: Tensor
    gt_boxes: Tensor
    is_foreground: Tensor


def build_crop_model(teacher: UTM) -> UTM:
    """Return a copy of `teacher` without the backbone's stride 32, where a crop has six cells."""
    backbone = teacher.backbone
    if not (isinstance(backbone, TimmBackbone) and hasattr(backbone.bottom_up, "conv_stem")):
        raise InputError("a crop backbone needs a model whose backbone is one of timm's MobileNets")
    student = copy.deepcopy(teacher)
    student.backbone.remove_coarsest_level()
    return student


def compute_distillation_losses(
    heads: UTMROIHeads, features: CropFeatures, batch: DistillationBatch
) -> dict[str, Tensor]:
    """Compare the outputs of the frozen `heads` on the student's `features` and on the frames."""
    target = _run_heads(heads, batch.feature_maps, batch.boxes)
    output = _run_heads(heads, features, batch.boxes, target.refined_boxes)
    gt_deltas = heads.box_predictor.box2box_transform.get_deltas(batch.boxes, batch.gt_boxes)
    gt_errors = (output.deltas - gt_deltas)[batch.is_foreground].abs().mean(dim=1)
    losses = {
        "roi_features": sum(map(_compute_relative_mse, output.roi_features, target.roi_features)),
        "attention_keys": sum(map(_compute_relative_mse, output.keys, target.keys)),
        "cls": F.kl_div(
            output.logits.log_softmax(dim=1), target.logits.softmax(dim=1), reduction="batchmean"
        ),
        "box_reg": F.l1_loss(output.deltas, target.deltas),
        "gt_box_reg": gt_errors.sum() / max(len(gt_errors), 1),
        "quality": F.smooth_l1_loss(output.quality, target.quality),
        "embedding": 1 - (output.embeddings * target.embeddings).sum(dim=1).mean(),
    }
    return {f"loss_{name}": LOSS_WEIGHTS[name] * loss for name, loss in losses.items()}


class _HeadOutputs(NamedTuple):
    logits: Tensor
    deltas: Tensor
    quality: Tensor
    refined_boxes: Tensor
    embeddings: Tensor
    roi_features: list[Tensor]  # of the boxes and of the refined boxes
    keys: list[Tensor]  # their projections in boosting attention, if the model has it


def _run_heads(
    heads: UTMROIHeads,
    features: Tensor | CropFeatures,
    boxes: Tensor,
    refined_boxes: Tensor | None = None,
) -> _HeadOutputs:
    """Run the box head on `boxes`, and embed `refined_boxes`, which default to its result."""
    indices = torch.arange(len(boxes), device=boxes.device)
    rois = pool_rois(heads.box_pooler, [features], boxes, indices)
    hidden = heads.box_head(rois)
    logits, deltas = heads.box_predictor(hidden)
    if refined_boxes is None:
        refined_boxes = heads.box_predictor.box2box_transform.apply_deltas(deltas, boxes)
    refined_rois = pool_rois(heads.box_pooler, [features], refined_boxes, indices)
    keys = []
    if (boosting := heads.iafe.boosting) is not None:
        keys = [boosting.psi(rois.movedim(1, 3)), boosting.phi(refined_rois.movedim(1, 3))]
    quality, embeddings = heads.quality_predictor(hidden), heads.embedding_head(refined_rois)
    return _HeadOutputs(
        logits, deltas, quality, refined_boxes, embeddings, [rois, refined_rois], keys
    )


def _compute_relative_mse(actual: Tensor, expected: Tensor) -> Tensor:
    return F.mse_loss(actual, expected) / expected.square().mean()
