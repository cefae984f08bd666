import torch
import torch.nn.functional as F
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.modeling.box_regression import _dense_box_regression_loss
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes, ImageList, Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor

from .batching import gather_rows, sample_examples, sample_indices
from .box_ops import compute_iou, is_nonempty, suppress_boxes
from .targets import GroundTruth

# Background anchors that are tested against the ignore regions, for each one that is sampled.
NEGATIVE_OVERSAMPLING = 4


def predict_anchors(rpn: RPN, features: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Return the logits (B, A) and deltas (B, A, 4) of all anchors, in the generator's order."""
    logits, deltas = (
        torch.cat([level.permute(0, 2, 3, 1).flatten(1) for level in levels], dim=1)
        for levels in rpn.rpn_head([features[name] for name in rpn.in_features])
    )
    return logits, deltas.view(logits.shape[0], -1, 4)


def decode_top_anchors(
    rpn: RPN, anchors: Tensor, logits: Tensor, deltas: Tensor
) -> tuple[Tensor, Tensor]:
    """
    Decode the `rpn.pre_nms_topk` of `anchors` (A, 4) with the highest `logits` (B, A), given
    `deltas` (B, A, 4).

    Returns:
        Boxes (B, K, 4) and their logits (B, K), in descending order.
    """
    logits, indices = logits.topk(min(rpn.pre_nms_topk[rpn.training], len(anchors)), dim=1)
    boxes = rpn.box2box_transform.apply_deltas(
        gather_rows(deltas, indices).flatten(0, 1), anchors[indices.flatten()]
    )
    return boxes.view(*indices.shape, 4), logits


@PROPOSAL_GENERATOR_REGISTRY.register()
class IgnoreAwareRPN(RPN):
    """
    Detectron2's RPN with another training pass: ignore regions and occluded objects are never
    background, and there is no loop over the images.
    """

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        gt_instances: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        """
        As `RPN.forward`. In training, `gt_instances` may be on the host, and the proposals of all
        images are padded with empty boxes to the same length.
        """
        if not self.training:
            return super().forward(images, features)
        assert gt_instances is not None, "IgnoreAwareRPN requires gt_instances in training"
        levels = self.anchor_generator([features[name] for name in self.in_features])
        anchors = Boxes.cat(levels).tensor
        logits, deltas = (output.float() for output in predict_anchors(self, features))
        # (B, 1, 2) width and height of each image, without the batch's padding.
        limits = torch.tensor(images.image_sizes).flip(1)[:, None].to(anchors, non_blocking=True)
        ground_truth = GroundTruth.from_instances(gt_instances, anchors.device).remove_untracked()
        losses = self._compute_losses(anchors, logits, deltas, ground_truth, limits)
        boxes, top_logits = self._select_proposals(levels, logits, deltas, limits)
        proposals = [
            Instances(size, proposal_boxes=Boxes(image_boxes), objectness_logits=image_logits)
            for size, image_boxes, image_logits in zip(
                images.image_sizes, boxes.unbind(), top_logits.unbind(), strict=True
            )
        ]
        return proposals, losses

    @torch.no_grad()
    def sample_anchors(self, anchors: Tensor, ground_truth: GroundTruth, limits: Tensor) -> Tensor:
        """
        Args:
            anchors: (A, 4).
            limits: (B, 1, 2) width and height of each image.

        Returns:
            (B, A) labels: 1 for foreground, 0 for background, -1 for an anchor that is not sampled.
        """
        labels = self._label_anchors(anchors, ground_truth)
        is_inside = self._find_inside(anchors, limits)
        indices, is_drawn = sample_indices(
            (labels == 0) & is_inside, NEGATIVE_OVERSAMPLING * self.batch_size_per_image
        )
        is_drawn &= ~ground_truth.find_unlabelled(anchors[indices])
        is_negative = torch.zeros_like(is_inside).scatter(1, indices, is_drawn)
        counts = torch.full((len(limits),), self.batch_size_per_image, device=anchors.device)
        is_sampled = sample_examples(labels == 1, is_negative, counts, self.positive_fraction)
        return labels.masked_fill(~is_sampled, -1)

    def _label_anchors(self, anchors: Tensor, ground_truth: GroundTruth) -> Tensor:
        """Return the labels (B, A) that `anchor_matcher` gives to `anchors` (A, 4)."""
        # One row for each object: padding to the most crowded image would cost several times more.
        image_indices, gt_indices = ground_truth.is_valid.nonzero(as_tuple=True)
        iou = compute_iou(ground_truth.boxes[image_indices, gt_indices], anchors)
        quality = iou.new_zeros(len(ground_truth.boxes), len(anchors))
        quality.scatter_reduce_(0, image_indices[:, None].expand_as(iou), iou, "amax")
        labels = torch.full_like(quality, self.anchor_matcher.labels[0], dtype=torch.int8)
        for threshold, label in zip(
            self.anchor_matcher.thresholds[1:-1], self.anchor_matcher.labels[1:], strict=True
        ):
            labels.masked_fill_(quality >= threshold, label)
        if self.anchor_matcher.allow_low_quality_matches:
            is_best = iou.ge_(iou.amax(dim=1, keepdim=True).clamp(min=1e-6))
            labels.masked_fill_(quality.zero_().index_add_(0, image_indices, is_best) > 0, 1)
        return labels

    @staticmethod
    def _find_inside(anchors: Tensor, limits: Tensor) -> Tensor:
        """Return the mask (B, A) of the anchors whose centers are not in the batch's padding."""
        centers = (anchors[:, :2] + anchors[:, 2:]) / 2
        return (centers[:, 0] <= limits[..., 0]) & (centers[:, 1] <= limits[..., 1])

    @staticmethod
    def _match_objects(anchors: Tensor, image_indices: Tensor, ground_truth: GroundTruth) -> Tensor:
        """Return the box (N, 4) of the object that each of `anchors` (N, 4) overlaps most."""
        gt_boxes = ground_truth.object_boxes[image_indices]
        return gather_rows(gt_boxes, compute_iou(anchors[:, None], gt_boxes).argmax(dim=2))[:, 0]

    def _compute_losses(
        self,
        anchors: Tensor,
        logits: Tensor,
        deltas: Tensor,
        ground_truth: GroundTruth,
        limits: Tensor,
    ) -> dict[str, Tensor]:
        labels = self.sample_anchors(anchors, ground_truth, limits)
        sampled = (labels >= 0).nonzero(as_tuple=True)
        image_indices, anchor_indices = (labels == 1).nonzero(as_tuple=True)
        positives = anchors[anchor_indices]
        sums = {
            "loss_rpn_cls": F.binary_cross_entropy_with_logits(
                logits[sampled], labels[sampled].float(), reduction="sum"
            ),
            "loss_rpn_loc": _dense_box_regression_loss(
                [Boxes(positives)],
                self.box2box_transform,
                [deltas[image_indices, anchor_indices][None]],
                [self._match_objects(positives, image_indices, ground_truth)],
                torch.ones_like(anchor_indices, dtype=torch.bool)[None],
                self.box_reg_loss_type,
                self.smooth_l1_beta,
            ),
        }
        image_count, storage = len(labels), get_event_storage()
        storage.put_scalar("rpn/num_pos_anchors", len(positives) / image_count)
        storage.put_scalar("rpn/num_neg_anchors", (len(sampled[0]) - len(positives)) / image_count)
        normalizer = self.batch_size_per_image * image_count
        return {name: x * self.loss_weight.get(name, 1.0) / normalizer for name, x in sums.items()}

    @torch.no_grad()
    def _select_proposals(
        self, levels: list[Boxes], logits: Tensor, deltas: Tensor, limits: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the proposals (B, K, 4) and their logits (B, K); padding has zeros and -inf."""
        sizes = [len(anchors) for anchors in levels]
        level_boxes, level_logits = [], []
        for anchors, *outputs in zip(
            levels, logits.split(sizes, dim=1), deltas.split(sizes, dim=1), strict=True
        ):
            boxes, top_logits = decode_top_anchors(self, anchors.tensor, *outputs)
            boxes = boxes.clamp(min=0).minimum(limits.repeat(1, 1, 2))
            is_kept = is_nonempty(boxes, self.min_box_size)
            is_kept &= suppress_boxes(boxes * is_kept[..., None], self.nms_thresh)
            level_boxes.append(boxes * is_kept[..., None])
            level_logits.append(top_logits.masked_fill(~is_kept, -torch.inf))
        logits = torch.cat(level_logits, dim=1)
        logits, indices = logits.topk(min(self.post_nms_topk[True], logits.shape[1]), dim=1)
        return gather_rows(torch.cat(level_boxes, dim=1), indices), logits
