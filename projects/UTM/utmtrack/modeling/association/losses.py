from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .model import TrackPredictions

# The target of a box's score rises from 0 to 1 over this range of IoU, as its value to HOTA does.
IOU_RANGE = (0.2, 0.7)


class AssociationTargets[T](NamedTuple):
    """
    Ground truth for the P pairs of an `AssociationGraph` and the R rows of its `Assignment`.

    Attributes:
        is_match: (P,) 1 where the detection shows the tracklet's object, else 0.
        pair_weights: (P,) loss weights.
        gt_boxes: (R, 4) the box of the row's object, as an offset like `Assignment.hypotheses`.
        owned_boxes: (R, 4) the same, but of the tracklet's own object after a wrong match.
        has_gt_box: (R,) 1 where `gt_boxes` is valid and no other row has that object, else 0.
        is_owner: (R,) 1 where the row shows an object that belongs to no other tracklet, else 0.
        row_weights: (R,) loss weights.
    """

    is_match: T
    pair_weights: T
    gt_boxes: T
    owned_boxes: T
    has_gt_box: T
    is_owner: T
    row_weights: T


def compute_offset_iou(first: Tensor, second: Tensor) -> Tensor:
    """The IoU (R,) of boxes (R, 4) that are offsets of centre and size from the same unit box."""
    first_sizes, second_sizes = 1 + first[:, 2:], 1 + second[:, 2:]
    overlaps = (first_sizes + second_sizes) / 2 - (first[:, :2] - second[:, :2]).abs()
    intersections = overlaps.minimum(first_sizes.minimum(second_sizes)).clamp(min=0).prod(dim=1)
    return intersections / (first_sizes.prod(dim=1) + second_sizes.prod(dim=1) - intersections)


def compute_association_losses(
    match_logits: list[Tensor], predictions: TrackPredictions, targets: AssociationTargets[Tensor]
) -> dict[str, Tensor]:
    """
    Args:
        match_logits: of each round. Those before the last are auxiliary.

    Returns:
        The weighted sum of each loss over the batch.
    """
    *auxiliary, final = (
        F.binary_cross_entropy_with_logits(
            logits, targets.is_match, targets.pair_weights, reduction="sum"
        )
        for logits in match_logits
    )
    with torch.no_grad():
        ious = [compute_offset_iou(boxes, targets.gt_boxes) for boxes in predictions[:2]]
        low, high = IOU_RANGE
        quality = ((torch.stack(ious, 1) - low) / (high - low)).clamp(0, 1)
        quality *= targets.has_gt_box[:, None]
    scores = F.binary_cross_entropy_with_logits(
        predictions.logits,
        torch.cat([quality, targets.is_owner[:, None]], 1),
        targets.row_weights[:, None] * quality.new_tensor([1.0, 0.3, 0.7]),
        reduction="sum",
    )

    # The logarithm bounds the influence of rows that are far from their object.
    box_weights = targets.row_weights * targets.has_gt_box * (ious[0] > 0.1)
    box_errors = (2 * _compute_edge_errors(predictions.boxes, targets.gt_boxes)).log1p() / 2
    errors = (predictions.measurements - targets.gt_boxes).abs()
    # The negative log-likelihood of a Laplace distribution.
    log_std = predictions.measurement_log_std
    distances = (predictions.measurements.detach() - targets.owned_boxes).abs().clamp(max=1)
    likelihood = (distances / log_std.exp()).clamp(max=20) + log_std + 5.5
    measurement_weights = box_weights * (quality[:, 1] > 0)
    return {
        "loss_match": final + 0.1 * sum(auxiliary),
        "loss_score": 0.3 * scores,
        "loss_box": box_errors @ box_weights,
        "loss_measurement": (0.2 * errors + 0.004 * likelihood).sum(dim=1) @ measurement_weights,
    }


def _compute_edge_errors(boxes: Tensor, gt_boxes: Tensor) -> Tensor:
    """The sum (R,) of the four edges' absolute errors, for boxes of centre and size."""
    centers, sizes = (boxes - gt_boxes).chunk(2, dim=1)
    return ((centers - sizes / 2).abs() + (centers + sizes / 2).abs()).sum(dim=1)
