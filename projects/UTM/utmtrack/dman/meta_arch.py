from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn
from torchvision.ops import roi_align

from ..modeling.backbone import create_timm_model
from ..modeling.losses import IdentityLoss, average_losses
from ..modeling.stages import Stage
from ..modeling.targets import get_valid_mask, jitter_boxes
from .attention import SpatialAttention, TemporalAttention
from .box_refinement_head import BoxRefinementHead, add_context, sample_boxes
from .sampling import sample_pairs, sample_tracks

MAX_IDENTITIES = 12  # sampled from one training clip
MIN_VISIBILITY = 0.3  # of a training crop
TRACK_SAMPLING_ROUNDS = 3  # tracks are cheap next to the backbone, so each crop is in several
CROP_BATCH_SIZE = 256  # in inference; bounds the memory used in a crowd
LOSS_NAMES = ["loss_identity", "loss_triplet", "loss_verification", "loss_track"]
REFINEMENT_LOSS_NAMES = ["loss_person", "loss_box_reg"]


class TrainingCrops(NamedTuple):
    """
    The crops of one clip.

    Attributes:
        object_crops, ids: N crops of objects, and their identities (N,).
        context_crops, boxes, gt_boxes: M crops for the refinement head; see `sample_boxes`.
    """

    object_crops: Tensor
    ids: Tensor
    context_crops: Tensor
    boxes: Tensor
    gt_boxes: Tensor


@META_ARCH_REGISTRY.register()
class DMAN(nn.Module):
    """
    The Dual Matching Attention Networks, which decide whether a detection continues a track.
    `Stage.BRANCHES` trains the spatial network, `Stage.ASSOCIATION` the temporal one, and
    `Stage.JOINT` both.

    Args:
        bottom_up: a timm feature extractor with one output.
        crop_size: height and width to which each box is resampled.
        dim: depth C of a crop's features.
        input_format: "BGR" or "RGB".
        track_length: number T of a track's samples that a detection is compared with.
        inspector: refines a weak detector's boxes, if given.
        pixel_mean, pixel_std: input normalization for each channel.
    """

    @configurable
    def __init__(
        self,
        *,
        bottom_up: Any,
        crop_size: tuple[int, int],
        dim: int,
        input_format: str,
        track_length: int,
        spatial: SpatialAttention,
        temporal: TemporalAttention,
        inspector: BoxRefinementHead | None,
        identity_loss: IdentityLoss,
        pixel_mean: list[float],
        pixel_std: list[float],
    ) -> None:
        super().__init__()
        self.bottom_up = bottom_up
        self.project = nn.Conv2d(bottom_up.feature_info.channels()[0], dim, 1)
        self.crop_size = crop_size
        self.input_format = input_format
        self.track_length = track_length
        self.spatial = spatial
        self.temporal = temporal
        self.inspector = inspector
        self.identity_loss = identity_loss
        self.stage = Stage.JOINT
        self.pixel_mean: Tensor
        self.pixel_std: Tensor
        self.register_buffer("pixel_mean", torch.tensor(pixel_mean).view(3, 1, 1), False)
        self.register_buffer("pixel_std", torch.tensor(pixel_std).view(3, 1, 1), False)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        options, dim = cfg.MODEL.DMAN, cfg.MODEL.EMBEDDING_HEAD.DIM
        height, width = options.CROP_SIZE
        position_count = -(-height // options.STRIDE) * -(-width // options.STRIDE)
        bottom_up = create_timm_model(
            cfg.MODEL.TIMM.NAME,
            pretrained=cfg.MODEL.TIMM.PRETRAINED and not cfg.MODEL.WEIGHTS,
            out_indices=[options.STRIDE.bit_length() - 2],
        )
        (channels,) = bottom_up.feature_info.channels()
        return {
            "bottom_up": bottom_up,
            "crop_size": (height, width),
            "dim": dim,
            "input_format": cfg.INPUT.FORMAT,
            "track_length": options.TRACK_LENGTH,
            "spatial": SpatialAttention(
                position_count, dim, options.JOINT_DIM, options.SPATIAL_ATTENTION
            ),
            "temporal": TemporalAttention(
                options.JOINT_DIM, options.HIDDEN_DIM, options.TEMPORAL_ATTENTION
            ),
            "inspector": BoxRefinementHead(position_count, channels) if options.INSPECTOR else None,
            "identity_loss": IdentityLoss(cfg),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
        }

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    def train(self, mode: bool = True) -> Self:
        # A batch comes from too few scenes to estimate batch normalization statistics.
        super().train(mode)
        self.bottom_up.eval()
        return self

    def convert_to_tensor(self, frame: np.ndarray) -> Tensor:
        """Return the BGR `frame` as floats (1, 3, H, W) in `input_format`."""
        planes = frame.transpose(2, 0, 1)[:: -1 if self.input_format == "RGB" else 1]
        return torch.from_numpy(planes.copy())[None].to(self.device, torch.float)

    def crop_boxes(self, image: Tensor, boxes: Tensor) -> Tensor:
        """Return the crops (N, 3, *crop_size) of `boxes` (N, 4) in a float `image` (1, 3, H, W)."""
        return roi_align(image, [boxes], self.crop_size, sampling_ratio=2, aligned=True)

    def extract_features(self, crops: Tensor) -> Tensor:
        """Return the paper's X for `crops`: unit vectors (N, positions, C)."""
        return self._project_features(self._run_backbone(crops))

    def refine_boxes(self, image: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the refined `boxes` (N, 4) and their classification logits (N,)."""
        assert self.inspector is not None
        batches = add_context(boxes).split(CROP_BATCH_SIZE)
        features = [self._run_backbone(self.crop_boxes(image, batch)) for batch in batches]
        return self.inspector(torch.cat(features), boxes)

    def compare_tracks(self, detections: Tensor, tracks: Tensor) -> Tensor:
        """
        Return the logits (P,) that the features `detections` (P, positions, C) continue `tracks`
        (P, T, positions, C).
        """
        return self.temporal(self.spatial(detections[:, None], tracks).joint)[0]

    def forward(self, batched_inputs: list[dict[str, Any]]) -> Any:
        """
        Args:
            batched_inputs: in training, clips from `ClipMapper`. Otherwise see `inference`.

        Returns:
            In training, a dict of losses.
        """
        if not self.training:
            return self.inference(batched_inputs)
        names = LOSS_NAMES + REFINEMENT_LOSS_NAMES * (self.inspector is not None)
        terms = self._compute_losses([self._sample_crops(clip) for clip in batched_inputs])
        return average_losses(terms, names, len(batched_inputs), self.identity_loss)

    def inference(self, batched_inputs: list[dict[str, Any]]) -> list[dict[str, Instances]]:
        """
        Compute the appearance of supplied detections. DMAN has no detector.

        Args:
            batched_inputs: for each image, a dict with

                * "image": (3, H, W) in `input_format`.
                * "detections" (optional): `Instances` with `pred_boxes` in the pixels of "image".
                * "height", "width" (optional): the resolution of the output boxes.

        Returns:
            For each image, "instances": the detections with all their fields, `pred_features`
            (N, positions, C) for `compare_tracks`, and `pred_embeddings` (N, C), their normalized
            mean. `scores` default to 1 and `pred_classes` to 0. Boxes are not clipped.
        """
        results, crops = [], []
        for inputs in batched_inputs:
            image = inputs["image"][None].to(self.device, torch.float)
            height, width = image.shape[2:]
            fields = {"pred_boxes": Boxes(image.new_zeros(0, 4))}
            if (detections := inputs.get("detections")) is not None:
                fields |= detections.to(self.device).get_fields()
            boxes = fields["pred_boxes"].tensor
            crops.append(self.crop_boxes(image, boxes))
            size = inputs.get("height", height), inputs.get("width", width)
            fields["pred_boxes"] = Boxes(boxes.clone())
            fields["pred_boxes"].scale(size[1] / width, size[0] / height)
            fields.setdefault("scores", boxes.new_ones(len(boxes)))
            fields.setdefault("pred_classes", boxes.new_zeros(len(boxes), dtype=torch.long))
            results.append(Instances(size, **fields))
        batches = torch.cat(crops).split(CROP_BATCH_SIZE)
        all_features = torch.cat([self.extract_features(batch) for batch in batches])
        for result, features in zip(results, all_features.split([*map(len, crops)]), strict=True):
            result.pred_features = features
            result.pred_embeddings = F.normalize(features.mean(dim=1), dim=1)
        return [{"instances": result} for result in results]

    def _run_backbone(self, crops: Tensor) -> Tensor:
        crops = (crops - self.pixel_mean) / self.pixel_std
        return self.bottom_up(crops.contiguous(memory_format=torch.channels_last))[0]

    def _project_features(self, features: Tensor) -> Tensor:
        return F.normalize(self.project(features).flatten(2).mT.float(), dim=2)

    def _sample_crops(self, clip: dict[str, Any]) -> TrainingCrops:
        ground_truths = [frame["instances"].to(self.device) for frame in clip["frames"]]
        visible = [
            gt[get_valid_mask(gt) & (gt.gt_visibility > MIN_VISIBILITY)] for gt in ground_truths
        ]
        ids = torch.cat([objects.gt_ids for objects in visible]).unique()
        ids = ids[torch.randperm(len(ids))[:MAX_IDENTITIES]]
        has_scene = not clip["identities_only"]
        trains_head = has_scene and self.inspector is not None and self.stage != Stage.ASSOCIATION

        samples = []
        for frame, gt_instances, objects in zip(
            clip["frames"], ground_truths, visible, strict=True
        ):
            image = frame["image"][None].to(self.device, torch.float)
            objects = objects[torch.isin(objects.gt_ids, ids)]
            crops = self.crop_boxes(image, jitter_boxes(objects.gt_boxes.tensor, 0.03, 0.2)[0])
            boxes = gt_boxes = image.new_zeros(0, 4)
            if trains_head:
                boxes, gt_boxes = sample_boxes(gt_instances, frame["detections"].to(self.device))
            context_crops = self.crop_boxes(image, add_context(boxes))
            samples.append((crops, objects.gt_ids, context_crops, boxes, gt_boxes))
        return TrainingCrops(*map(torch.cat, zip(*samples, strict=True)))

    def _compute_losses(self, clips: list[TrainingCrops]) -> Iterator[tuple[str, Tensor]]:
        crops = [clip.object_crops for clip in clips] + [clip.context_crops for clip in clips]
        with torch.set_grad_enabled(self.stage != Stage.ASSOCIATION):
            outputs = self._run_backbone(torch.cat(crops)).split([*map(len, crops)])
            object_features = self._project_features(torch.cat(outputs[: len(clips)]))
        for clip, features, context_features in zip(
            clips,
            object_features.split([len(clip.ids) for clip in clips]),
            outputs[len(clips) :],
            strict=True,
        ):
            if self.inspector is not None and len(clip.boxes):
                yield from self.inspector.losses(
                    context_features, clip.boxes, clip.gt_boxes
                ).items()
            if len(clip.ids):
                # Half precision does not resolve the differences between cosines.
                with torch.autocast(self.device.type, enabled=False):
                    losses = self._compute_attention_losses(features, clip.ids)
                yield from losses.items()

    def _compute_attention_losses(self, features: Tensor, ids: Tensor) -> dict[str, Tensor]:
        """Return the losses of one clip's `features` (N, positions, C) with identities `ids`."""
        losses, trains_spatial = {}, self.stage != Stage.ASSOCIATION
        if trains_spatial:
            means = F.normalize(features.detach().mean(dim=1), dim=1)
            alpha, beta = sample_pairs(ids, means @ means.T)
            pairs = self.spatial(features[alpha], features[beta])
            logits = self.spatial.verify(pairs.joint).flatten()
            losses["loss_verification"] = _compute_binary_loss(logits, ids[alpha] == ids[beta])
            pooled = pairs.pooled[:, 0]
            losses["loss_identity"], losses["loss_triplet"] = self.identity_loss(
                pooled, ids[alpha], pooled, ids[alpha]
            )
        if self.stage >= Stage.ASSOCIATION:
            with torch.set_grad_enabled(trains_spatial):
                joint = self.spatial(features[:, None], features).joint
            rounds = [sample_tracks(ids, self.track_length) for _ in range(TRACK_SAMPLING_ROUNDS)]
            crops, samples, track_ids = map(torch.cat, zip(*rounds, strict=True))
            logits, _ = self.temporal(joint[crops[:, None], samples])
            losses["loss_track"] = _compute_binary_loss(logits, ids[crops] == track_ids)
        return losses


def _compute_binary_loss(logits: Tensor, is_same: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, is_same.float())
