from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads, build_box_head
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.roi_heads import FastRCNNOutputLayers
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn

from .batching import gather_rows, pad_rows, sample_examples
from .box_ops import get_sizes, is_nonempty
from .embedding_head import EMBEDDING_HEAD_REGISTRY
from .iafe import IAFE
from .pooler import GatherPooler, pool_rois
from .proposals import Proposals, TrackletFeatures
from .targets import UNTRACKED_CLASS, GroundTruth, match_proposals

EMBEDDING_PREFIX = "embedding_"  # of the feature names of a separate embedding backbone
BOX_STD_LOSS_WEIGHT = 0.1
# Likelihood of a class that a dataset does not label, relative to the background's, where it has
# no box. Below 1, so that such a class does not absorb that dataset's background.
UNLABELLED_LIKELIHOOD = 0.3


@ROI_HEADS_REGISTRY.register()
class UTMROIHeads(StandardROIHeads):
    """Faster R-CNN's box head and an embedding head, each preceded by IAFE."""

    @configurable
    def __init__(
        self,
        *,
        roi_shape: ShapeSpec,
        iafe: IAFE,
        embedding_head: nn.Module,
        embedding_in_features: list[str],
        num_tracked_classes: int,
        iou_threshold: float,
        follows_any_object: bool = False,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            roi_shape: shape of `box_pooler`'s output.
            iafe: applied before both heads.
            embedding_head: maps ROI features (N, C, H, W) to unit vectors (N, D).
            embedding_in_features: names of the feature maps that the embedding head pools from.
            num_tracked_classes: the first this many classes of the box head are tracked.
            iou_threshold: minimum IoU of a foreground proposal with its object.
            follows_any_object: whether training has objects of other classes too.
            kwargs: the arguments of `StandardROIHeads`.
        """
        super().__init__(**kwargs)
        self.roi_shape = roi_shape
        self.iafe = iafe
        self.embedding_head = embedding_head
        self.embedding_in_features = embedding_in_features
        self.num_tracked_classes = num_tracked_classes
        self.iou_threshold = iou_threshold
        self.follows_any_object = follows_any_object
        # Same-identity logit, visibility logit, and the logarithms of the relative `box_std`.
        self.quality_predictor = nn.Linear(self.box_predictor.cls_score.in_features, 6)
        nn.init.zeros_(self.quality_predictor.weight)
        self.quality_predictor.bias.data = torch.tensor([2.0, 2.0, -2.5, -2.5, -2.5, -2.5])

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        shape = _get_roi_shape(cfg, input_shape)
        embedding_head = EMBEDDING_HEAD_REGISTRY.get(cfg.MODEL.EMBEDDING_HEAD.NAME)
        prefix = EMBEDDING_PREFIX * cfg.MODEL.EMBEDDING_HEAD.SEPARATE_BACKBONE
        return super().from_config(cfg, input_shape) | {
            "roi_shape": shape,
            "iafe": IAFE(cfg, shape),
            "embedding_head": embedding_head(cfg, shape),
            "embedding_in_features": [prefix + name for name in cfg.MODEL.ROI_HEADS.IN_FEATURES],
            "num_tracked_classes": len(cfg.MODEL.ROI_HEADS.CLASS_NAMES),
            "iou_threshold": cfg.MODEL.ROI_HEADS.IOU_THRESHOLDS[0],
            "follows_any_object": cfg.MODEL.ROI_HEADS.ANY_OBJECT,
        }

    @classmethod
    def _init_box_head(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        options, names = cfg.MODEL.ROI_BOX_HEAD, cfg.MODEL.ROI_HEADS.IN_FEATURES
        shape = _get_roi_shape(cfg, input_shape)
        size, scales = (shape.height, shape.width), [1 / input_shape[n].stride for n in names]
        if options.POOLER_TYPE == "Gather":
            pooler = GatherPooler(size, scales[0], options.POOLER_SAMPLING_RATIO)
        else:
            pooler = ROIPooler(size, scales, options.POOLER_SAMPLING_RATIO, options.POOLER_TYPE)
        box_head = build_box_head(cfg, shape)
        return {
            "box_in_features": names,
            "box_pooler": pooler,
            "box_head": box_head,
            "box_predictor": FastRCNNOutputLayers(cfg, box_head.output_shape),
        }

    @property
    def feature_names(self) -> list[str]:
        """The names of all feature maps that the heads read."""
        return list(dict.fromkeys(self.box_in_features + self.embedding_in_features))

    def forward(
        self,
        images: ImageList | None,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: GroundTruth | None = None,
        tracklets: TrackletFeatures | None = None,
        *,
        refinement_steps: int = 1,
        with_embeddings: bool = True,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        """
        Run the heads on each image's M tracklet proposals, followed by its `proposals`.

        Args:
            images: unused, as in `StandardROIHeads`.
            features: (B, C, H, W) feature maps by name.
            proposals: `proposal_boxes` for each image. In training, empty boxes are padding.
            targets: required in training.
            refinement_steps: passes of the box head in inference, each on the boxes of the last.
            with_embeddings: whether inference runs the embedding head on the refined boxes.

        Returns:
            In training, no instances and the losses. In inference, no losses and `Instances`
            with the fields that docs/model.md lists: one row for each proposal, not clipped.
            Only the RPN's proposals, which have `objectness_logits`, are thresholded, clipped and
            suppressed, as in Faster R-CNN.
        """
        if self.training:
            assert targets is not None, "UTMROIHeads requires targets in training"
            return [], self._compute_losses(features, proposals, targets, tracklets)
        if refinement_steps < 1:
            raise ValueError(f"expected refinement_steps >= 1, got {refinement_steps}")
        instances = self._predict_instances(features, proposals, tracklets, refinement_steps)
        if with_embeddings:
            instances = self.forward_with_given_boxes(features, instances, tracklets)
        return instances, {}

    def forward_with_given_boxes(
        self,
        features: dict[str, Tensor],
        instances: list[Instances],
        tracklets: TrackletFeatures | None = None,
    ) -> list[Instances]:
        """Add `pred_embeddings` and `roi_features` of their `pred_boxes` to `instances`."""
        boxes = [image.pred_boxes.tensor for image in instances]
        outputs = self.embed_boxes(features, Proposals.from_list(boxes), tracklets)
        splits = (output.split([len(x) for x in boxes]) for output in outputs)
        for image, embeddings, roi_features in zip(instances, *splits, strict=True):
            image.pred_embeddings, image.roi_features = embeddings, roi_features
        return instances

    def embed_boxes(
        self, features: dict[str, Tensor], proposals: Proposals, tracklets: TrackletFeatures | None
    ) -> tuple[Tensor, Tensor]:
        """Return the embeddings (N, D), and the ROI features (N, H, W, C) before IAFE."""
        roi_features = self._pool_features(features, self.embedding_in_features, proposals)
        embeddings = self.embedding_head(self.iafe(roi_features, proposals, tracklets))
        return embeddings, roi_features.permute(0, 2, 3, 1)

    def _predict_instances(
        self,
        features: dict[str, Tensor],
        proposals: list[Instances],
        tracklets: TrackletFeatures | None,
        refinement_steps: int,
    ) -> list[Instances]:
        image_boxes, tracklet_count = [image.proposal_boxes.tensor for image in proposals], 0
        if tracklets is not None:
            image_boxes = list(map(torch.cat, zip(tracklets.boxes, image_boxes, strict=True)))
            tracklet_count = tracklets.boxes.shape[1]
        combined = Proposals.from_list(image_boxes, tracklet_count)
        boxes = combined.boxes
        for _ in range(refinement_steps):
            combined = combined._replace(boxes=boxes)
            logits, deltas, quality = self._run_box_head(features, combined, tracklets)
            probabilities = logits.softmax(dim=1)[:, : self.num_tracked_classes]
            classes = probabilities.argmax(dim=1)
            boxes = self._apply_deltas(deltas, boxes, classes)
        fields = {
            "pred_boxes": Boxes(boxes),
            "scores": probabilities.sum(dim=1),
            "pred_classes": classes,
            "pred_box_std": quality[:, 2:].exp() * get_sizes(boxes).repeat(1, 2),
            "pred_visibility": quality[:, 1].sigmoid(),
            "same_identity_scores": quality[:, 0].sigmoid(),
            "tracklet_indices": combined.tracklet_indices,
        }
        results, start = [], 0
        for image in proposals:
            end = start + tracklet_count + len(image)
            result = Instances(image.image_size, **{k: x[start:end] for k, x in fields.items()})
            if image.has("objectness_logits"):
                rows = slice(start + tracklet_count, end)
                rpn = Instances(image.image_size, proposal_boxes=Boxes(combined.boxes[rows]))
                (detected,), (kept,) = self.box_predictor.inference(
                    (logits[rows], deltas[rows]), [rpn]
                )
                kept_fields = result[kept + tracklet_count].get_fields() | detected.get_fields()
                detected = Instances(image.image_size, **kept_fields)
                detected = detected[detected.pred_boxes.nonempty()]
                result = Instances.cat([result[:tracklet_count], detected])
            results.append(result)
            start = end
        return results

    def _compute_losses(
        self,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: GroundTruth,
        tracklets: TrackletFeatures | None,
    ) -> dict[str, Tensor]:
        """Return the losses, averaged over all tracklet proposals and a sample of the others."""
        sampled, labels, gt_indices, is_same_identity = self._sample_proposals(
            proposals, targets, tracklets
        )
        logits, deltas, quality = self._run_box_head(features, sampled, tracklets)
        is_object = gt_indices < targets.ids.shape[1]
        gt_indices = gt_indices * is_object
        gt_boxes = targets.boxes[sampled.image_indices, gt_indices]
        gt_visibility = targets.visibility[sampled.image_indices, gt_indices]

        weights = F.one_hot(labels.clamp(min=0), self.num_classes + 1).float()
        if targets.is_class_unlabelled is not None:
            is_possible = targets.is_class_unlabelled[sampled.image_indices] & ~is_object[:, None]
            weights += UNLABELLED_LIKELIHOOD * is_possible
        log_likelihoods = (logits.log_softmax(dim=1) + weights.log()).logsumexp(dim=1)
        # An object of an untracked class is background to the classifier, not to the regressor.
        box_labels = labels.masked_fill(is_object & (labels == self.num_classes), 0)
        foreground = is_object.nonzero()[:, 0]
        transform = self.box_predictor.box2box_transform
        refined = self._apply_deltas(
            deltas.detach()[foreground], sampled.boxes[foreground], box_labels[foreground]
        )
        errors = transform.get_deltas(refined, gt_boxes[foreground]).abs()
        errors /= torch.tensor(transform.weights).to(errors, non_blocking=True)
        log_std = quality[foreground, 2:]
        assert sampled.tracklet_indices is not None
        sums = {
            "loss_cls": -(log_likelihoods * (labels >= 0)).sum(),
            "loss_same_identity": F.binary_cross_entropy_with_logits(
                quality[:, 0],
                is_same_identity.float(),
                weight=(sampled.tracklet_indices >= 0).float(),
                reduction="sum",
            ),
            "loss_visibility": F.binary_cross_entropy_with_logits(
                quality[foreground, 1], gt_visibility[foreground], reduction="sum"
            ),
            # The negative log-likelihood of a Laplace distribution.
            "loss_box_std": BOX_STD_LOSS_WEIGHT
            * (errors.clamp(max=1) / log_std.exp() + log_std).sum(),
        }
        box_loss = self.box_predictor.box_reg_loss(sampled.boxes, gt_boxes, deltas, box_labels)
        return {name: total / max(len(labels), 1) for name, total in sums.items()} | {
            "loss_box_reg": box_loss * self.box_predictor.loss_weight.get("loss_box_reg", 1.0)
        }

    def _sample_proposals(
        self, proposals: list[Instances], targets: GroundTruth, tracklets: TrackletFeatures | None
    ) -> tuple[Proposals, Tensor, Tensor, Tensor]:
        """
        Returns:
            The N sampled proposals, and for each its class label (-1: ignored), the index of its
            object (G for background) and whether that has its tracklet's identity.
        """
        boxes = pad_rows([image.proposal_boxes.tensor for image in proposals])
        ids, tracklet_count = targets.ids.new_full(boxes.shape[:2], -1), 0
        if tracklets is not None:
            assert tracklets.ids is not None, "UTMROIHeads requires tracklet ids in training"
            boxes, ids = torch.cat([tracklets.boxes, boxes], 1), torch.cat([tracklets.ids, ids], 1)
            tracklet_count = tracklets.ids.shape[1]
        gt_indices, is_same_identity = match_proposals(
            boxes, ids, targets.object_boxes, targets.ids, self.iou_threshold
        )
        labels = gather_rows(F.pad(targets.classes, (0, 1), value=self.num_classes), gt_indices)
        is_background = labels == self.num_classes
        labels.masked_fill_(labels == UNTRACKED_CLASS, self.num_classes)
        labels.masked_fill_(is_background & targets.find_unlabelled(boxes), -1)

        is_box = is_nonempty(boxes)
        is_tracklet = is_box & (torch.arange(ids.shape[1], device=ids.device) < tracklet_count)
        is_candidate = is_box & ~is_tracklet & (labels >= 0)
        counts = self.batch_size_per_image - is_tracklet.sum(dim=1)
        is_sampled = is_tracklet | sample_examples(
            is_candidate & ~is_background,
            is_candidate & is_background,
            counts.clamp(min=self.batch_size_per_image // 2),
            self.positive_fraction,
        )
        indices = image_indices, positions = is_sampled.nonzero(as_tuple=True)
        tracklet_indices = positions.masked_fill(positions >= tracklet_count, -1)
        return (
            Proposals(boxes[indices], image_indices, tracklet_indices),
            labels[indices],
            gt_indices[indices],
            is_same_identity[indices],
        )

    def _pool_features(
        self, features: dict[str, Tensor], names: list[str], proposals: Proposals
    ) -> Tensor:
        levels = [features[name] for name in names]
        return pool_rois(self.box_pooler, levels, proposals.boxes, proposals.image_indices)

    def _run_box_head(
        self, features: dict[str, Tensor], proposals: Proposals, tracklets: TrackletFeatures | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the class logits (N, K + 1), deltas (N, 4 or 4K) and quality outputs (N, 6)."""
        roi_features = self._pool_features(features, self.box_in_features, proposals)
        hidden = self.box_head(self.iafe(roi_features, proposals, tracklets))
        logits, deltas = self.box_predictor(hidden)
        return logits.float(), deltas.float(), self.quality_predictor(hidden).float()

    def _apply_deltas(self, deltas: Tensor, boxes: Tensor, classes: Tensor) -> Tensor:
        if deltas.shape[1] > 4:  # one regressor for each class
            deltas = gather_rows(deltas.unflatten(1, (-1, 4)), classes[:, None])[:, 0]
        return self.box_predictor.box2box_transform.apply_deltas(deltas, boxes)


def _get_roi_shape(cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> ShapeSpec:
    options = cfg.MODEL.ROI_BOX_HEAD
    height, width = options.POOLER_SHAPE or [options.POOLER_RESOLUTION] * 2
    channels = input_shape[cfg.MODEL.ROI_HEADS.IN_FEATURES[0]].channels
    return ShapeSpec(channels=channels, height=height, width=width)
