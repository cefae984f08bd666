from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, GeneralizedRCNN, build_backbone
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn

from .batching import pad_rows
from .clip_losses import ClipBatch
from .losses import IdentityLoss
from .matching import MATCHER_REGISTRY
from .memory import MEMORY_REGISTRY
from .proposals import TrackletFeatures
from .roi_heads import EMBEDDING_PREFIX
from .stages import Stage


@META_ARCH_REGISTRY.register()
class UTM(GeneralizedRCNN):
    """
    The Unified Tracking Model: a Faster R-CNN whose ROI heads also take detections and tracklets
    as proposals. It holds weights only; a video's state is in a `Tracker`.
    """

    @configurable
    def __init__(
        self,
        *,
        memory: nn.Module,
        matcher: nn.Module,
        identity_loss: IdentityLoss,
        embedding_backbone: nn.Module | None = None,
        memory_length: int = 30,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            memory: aggregates a tracklet's observations; see `MEMORY_REGISTRY`.
            matcher: scores pairs of a detection and a tracklet; see `MATCHER_REGISTRY`.
            identity_loss: trains the embeddings and the memory.
            embedding_backbone: a separate backbone for the embedding head.
            memory_length: observations kept for each tracklet in training.
            kwargs: the arguments of `GeneralizedRCNN`.
        """
        super().__init__(**kwargs)
        self.embedding_backbone = embedding_backbone
        self.memory = memory
        self.matcher = matcher
        self.identity_loss = identity_loss
        self.memory_length = memory_length
        self.stage = Stage.JOINT

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        is_separate = cfg.MODEL.EMBEDDING_HEAD.SEPARATE_BACKBONE
        return super().from_config(cfg) | {
            "embedding_backbone": build_backbone(cfg) if is_separate else None,
            "memory": MEMORY_REGISTRY.get(cfg.MODEL.MEMORY.NAME)(cfg),
            "matcher": MATCHER_REGISTRY.get(cfg.MODEL.MATCHER.NAME)(cfg),
            "identity_loss": IdentityLoss(cfg),
            "memory_length": cfg.MODEL.MEMORY.LENGTH,
        }

    def forward(self, batched_inputs: list[dict[str, Any]]) -> Any:
        """Return the losses of a batch of clips in training, and otherwise `inference`."""
        if self.training:
            return ClipBatch(self, batched_inputs).compute_losses()
        return self.inference(batched_inputs)

    def inference(
        self,
        batched_inputs: list[dict[str, Any]],
        detected_instances: list[Instances] | None = None,
        do_postprocess: bool = True,
    ) -> list[Any]:
        """
        Args:
            batched_inputs: for each image, `image` (C, H, W) and optionally
                `detections`: `Instances` with `pred_boxes`, which replace the RPN's proposals;
                `tracklets`: `Instances` with `pred_boxes` and `roi_features`;
                `height`, `width`: the size that the results are scaled to.
                Boxes are in the pixels of the `image_size` of their `Instances`.
            detected_instances: if given, only embed their `pred_boxes`, in the pixels of `image`.
            do_postprocess: if False, return `Instances` in the pixels of `image`.

        Returns:
            For each image, {"instances": Instances}; see `UTMROIHeads.forward`.
        """
        assert not self.training
        images = self.preprocess_image(batched_inputs)
        features = self.extract_features(images.tensor)
        tracklets = self._collate_tracklets(batched_inputs, images)
        if detected_instances is None:
            proposals = self._get_proposals(batched_inputs, images, features)
            results, _ = self.roi_heads(images, features, proposals, tracklets=tracklets)
            # Drop the rows of the tracklets' padding.
            results = [
                result[result.tracklet_indices < _count_tracklets(inputs)]
                for result, inputs in zip(results, batched_inputs, strict=True)
            ]
        else:
            results = [instances.to(self.device) for instances in detected_instances]
            results = self.roi_heads.forward_with_given_boxes(features, results, tracklets)
        if not do_postprocess:
            return results
        return [
            {
                "instances": _resize_instances(
                    result, (x.get("height", height), x.get("width", width))
                )
            }
            for result, x, (height, width) in zip(
                results, batched_inputs, images.image_sizes, strict=True
            )
        ]

    def extract_features(self, images: Tensor) -> dict[str, Tensor]:
        """Return the feature maps of normalized `images` (B, 3, H, W), by name."""
        features = self.backbone(images)
        if self.embedding_backbone is not None:
            features |= {
                EMBEDDING_PREFIX + name: x for name, x in self.embedding_backbone(images).items()
            }
        return features

    def _get_proposals(
        self, batched_inputs: list[dict[str, Any]], images: ImageList, features: dict[str, Tensor]
    ) -> list[Instances]:
        """Return each image's detections, or the RPN's proposals for an image that has none."""
        detections = [inputs.get("detections") for inputs in batched_inputs]
        if any(instances is None for instances in detections):
            rpn_proposals, _ = self.proposal_generator(images, features)
        return [
            rpn_proposals[index]
            if instances is None
            else Instances(
                size, proposal_boxes=_resize_instances(instances, size).pred_boxes.to(self.device)
            )
            for index, (instances, size) in enumerate(
                zip(detections, images.image_sizes, strict=True)
            )
        ]

    def _collate_tracklets(
        self, batched_inputs: list[dict[str, Any]], images: ImageList
    ) -> TrackletFeatures | None:
        if not any(map(_count_tracklets, batched_inputs)):
            return None
        shape = self.roi_heads.roi_shape
        boxes, roi_features = [], []
        for inputs, size in zip(batched_inputs, images.image_sizes, strict=True):
            if _count_tracklets(inputs):
                tracklets = _resize_instances(inputs["tracklets"], size).to(self.device)
                boxes.append(tracklets.pred_boxes.tensor)
                roi_features.append(tracklets.roi_features)
            else:
                boxes.append(images.tensor.new_zeros(0, 4))
                roi_features.append(boxes[-1].view(0, shape.height, shape.width, shape.channels))
        return TrackletFeatures(pad_rows(boxes), pad_rows(roi_features))


def _count_tracklets(inputs: dict[str, Any]) -> int:
    return 0 if inputs.get("tracklets") is None else len(inputs["tracklets"])


def _resize_instances(instances: Instances, size: tuple[int, int]) -> Instances:
    """Return a copy of `instances` for an image of `size` (height, width), without clipping."""
    (height, width), boxes = instances.image_size, instances.pred_boxes.tensor
    scale = torch.tensor([size[1] / width, size[0] / height] * 2).to(boxes)
    resized = Instances(size, **instances.get_fields())
    resized.pred_boxes = Boxes(boxes * scale)
    if resized.has("pred_box_std"):
        resized.pred_box_std = resized.pred_box_std * scale
    return resized
