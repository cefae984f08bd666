"""`QualityRPN`'s losses against plain loops over the anchors."""

import math

import pytest
import torch
from detectron2.structures import Boxes, pairwise_iou
from fvcore.nn import giou_loss

from model_helpers import build_tiny_model, get_trained_modules, make_clip, make_ground_truth
from utmtrack.modeling.targets import GroundTruth

OPTIONS = "MODEL.ANCHOR_GENERATOR.SIZES", [[26, 70]]
LIMITS = torch.tensor([[[96.0, 96]]])


def create_inputs(seed, boxes):
    rpn = build_tiny_model(*OPTIONS).proposal_generator
    rpn.loss_weight = {}
    anchors = rpn.anchor_generator([torch.empty(12, 12)])[0].tensor
    torch.manual_seed(seed)
    logits, deltas = torch.randn(1, len(anchors)), 0.2 * torch.randn(1, len(anchors), 4)
    return rpn, anchors, logits.requires_grad_(), deltas, make_ground_truth(boxes)


@pytest.mark.parametrize("seed", range(3))
def test_losses_equal_plain_loops(seed):
    boxes = torch.tensor([[10.0, 8, 28, 50], [40, 2, 80, 94]]) + seed
    rpn, anchors, logits, deltas, objects = create_inputs(seed, boxes)
    ground_truth = GroundTruth.from_instances([objects], "cpu")
    losses = rpn._compute_losses(anchors, logits, deltas, ground_truth, LIMITS)

    regressed = rpn.box2box_transform.apply_deltas(deltas[0], anchors)
    anchor_ious, ious = (pairwise_iou(Boxes(x), Boxes(boxes)) for x in (anchors, regressed))
    classification = localization = foreground_weight = 0
    for index, area in enumerate(Boxes(anchors).area().tolist()):
        weight, target, best = min(48**2 / area, 1), 0, anchor_ious[index].argmax()
        if anchor_ious[index, best] >= 0.3:
            target, foreground_weight = ious[index, best].item(), foreground_weight + weight
            localization += weight * giou_loss(regressed[index], boxes[best]).item()
        p = logits[0, index].sigmoid().item()
        entropy = -target * math.log(p) - (1 - target) * math.log(1 - p)
        classification += weight * (p - target) ** 2 * entropy
    actual = [losses[f"loss_rpn_{name}"].item() for name in ("cls", "loc")]
    expected = [x / max(foreground_weight, 32) for x in (classification, localization)]
    assert actual == pytest.approx(expected, rel=1e-4)


def test_anchors_in_an_ignore_region_or_in_the_padding_have_no_gradient():
    rpn, anchors, logits, deltas, region = create_inputs(0, torch.tensor([[-99.0, -99, 200, 32]]))
    region.gt_ignore[:] = True
    ground_truth, limits = GroundTruth.from_instances([region], "cpu"), torch.tensor([[[48, 96]]])
    sum(rpn._compute_losses(anchors, logits, deltas, ground_truth, limits).values()).backward()
    x, y = ((anchors[:, :2] + anchors[:, 2:]) / 2).T
    assert torch.equal(logits.grad[0] > 0, (x <= 48) & (y > 32))


def test_a_clip_trains_it():
    assert "proposal_generator" in get_trained_modules(build_tiny_model(*OPTIONS), [make_clip(0)])
