import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import batched, groupby
from typing import Any, Self

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from scipy.special import logit
from torch import Tensor, nn
from torchvision.ops import nms

from ..checkpoint.association import read_association_model
from ..checkpoint.crop_backbone import find_crop_backbone, read_crop_model
from ..errors import InputError
from ..export.backends import BACKENDS, hash_weights
from ..export.cuda_graphs import CUDAGraphBackend
from ..export.layers import BackendHead, DenseLayers
from ..export.quantization import Range, quantize
from ..io.files import hash_files
from ..io.images import resize_image
from ..modeling import MATCHER_REGISTRY, UTM
from ..modeling.backbone import TimmBackbone
from ..modeling.pooler import CropFeatures
from ..modeling.proposals import Proposals, TrackletFeatures
from ..modeling.rpn import decode_top_anchors
from ..structures.boxes import compute_iou
from ..structures.crops import CropLayout
from ..structures.head_outputs import HeadOutputs
from ..tracking import learned_manager, paper_manager  # noqa: F401
from ..tracking.frame import PreprocessedFrame, get_box_scale
from ..tracking.memory_bank import MemoryBank
from ..tracking.registry import TRACK_MANAGER_REGISTRY
from ..tracking.state import TrackerState
from .predictor import Explanation, ObjectCrop, Predictor

VOTING_IOU = 0.55  # an RPN proposal is averaged with the boxes whose IoU with it is higher
CROP_BATCH_SIZE = 4  # fixed, since each new shape costs a back end more than the padding does


class UTMPredictor(Predictor):
    """
    Runs UTM's branches for the tracking step. Boxes are x1, y1, x2, y2 in the pixels of
    `PreprocessedFrame.image`. Feature maps and ROI features stay on the model's device; all other
    results, the association model, the matcher and the memory module are on the host.
    """

    has_detector = has_embeddings = True

    def __init__(self, cfg: CfgNode, model: UTM, backend: str | None = None) -> None:
        super().__init__(cfg, model, backend)
        self.association = read_association_model(cfg.MODEL.ASSOCIATION.WEIGHTS)
        self.matcher: nn.Module = copy.deepcopy(model.matcher).cpu()
        self.memory: Any = copy.deepcopy(model.memory).cpu()
        self.follows_any_object = model.roi_heads.follows_any_object
        self.heads = copy.deepcopy(model.roi_heads)
        self.heads.box_head = BackendHead(self.heads.box_head, self.backend)
        self.heads.embedding_head = BackendHead(self.heads.embedding_head, self.backend)
        quantized = self._quantize(DenseLayers(model, with_rpn=True), cfg.MODEL.INT8_RANGES)
        # The dense layers, by whether they include the RPN's head.
        self.dense = {
            False: self._create_backend(DenseLayers(quantized.model, with_rpn=False)),
            True: self._create_backend(quantized),
        }
        self._crop_backbones: dict[str, Any] = {}  # by name; `with_options` shares them
        self._feature_names = model.roi_heads.feature_names
        self.padding_color = model.pixel_mean.cpu().flatten().tolist()
        self._anchors: dict[tuple[int, ...], Tensor] = {}  # by frame size

    def with_options(self, options: Sequence[Any]) -> Self:
        variant = super().with_options(options)
        if variant.cfg.MODEL.MATCHER != self.cfg.MODEL.MATCHER:
            variant.matcher = MATCHER_REGISTRY.get(variant.cfg.MODEL.MATCHER.NAME)(variant.cfg)
            variant.matcher.eval().load_state_dict(self.matcher.state_dict(), strict=False)
        if variant.cfg.MODEL.ASSOCIATION != self.cfg.MODEL.ASSOCIATION:
            variant.association = read_association_model(variant.cfg.MODEL.ASSOCIATION.WEIGHTS)
        return variant

    @property
    def weights_digest(self) -> str:
        name = self.cfg.MODEL.CROP_BACKBONE
        crop_digest = name and hash_files([find_crop_backbone(name)])
        return self.fingerprint + hash_weights(self.association) + crop_digest

    @property
    def crop_backbone(self) -> Any:
        """The back end that runs `MODEL.CROP_BACKBONE`, or None if the model has none."""
        if (name := self.cfg.MODEL.CROP_BACKBONE) not in self._crop_backbones:
            with torch.inference_mode(False):
                backend = None
                if stored := read_crop_model(name, self.model, self.fingerprint):
                    ranges = stored[1] if self.cfg.MODEL.INT8_RANGES else []
                    layers = self._quantize(DenseLayers(stored[0], with_rpn=False), ranges)
                    backend = self._create_backend(layers, CROP_BATCH_SIZE)
            self._crop_backbones[name] = backend
        return self._crop_backbones[name]

    def create_state(self, supported_classes: list[int]) -> TrackerState:
        if not 0 < (scale := self.cfg.TRACKER.LOOK_SCALE) <= 1:
            raise InputError(f"expected 0 < TRACKER.LOOK_SCALE <= 1, got {scale}")
        if (name := self.cfg.MODEL.TRACK_MANAGER.NAME) not in TRACK_MANAGER_REGISTRY:
            names = ", ".join(name for name, _ in TRACK_MANAGER_REGISTRY)
            raise InputError(f"expected one of {names} as MODEL.TRACK_MANAGER.NAME, got {name!r}")
        return TRACK_MANAGER_REGISTRY.get(name).from_config(self.cfg, self, supported_classes)

    def create_memory_bank(self) -> MemoryBank:
        """Return an empty memory for one video."""
        shape = self.heads.roi_shape
        return MemoryBank(
            self.memory,
            self.cfg.MODEL.MEMORY.LENGTH,
            torch.zeros(0, self.model.identity_loss.centers.shape[1]),
            torch.zeros(0, shape.height, shape.width, shape.channels, device=self.device),
        )

    def limit_threads(self) -> AbstractContextManager:
        return BACKENDS[self.backend].limit_threads()

    @torch.inference_mode()
    def run_backbone(self, frames: list[PreprocessedFrame], with_rpn: bool = False) -> None:
        """Prepare `frames` for `run_heads`. A crop backbone has to wait for the boxes."""
        if frames and not with_rpn and self.crop_backbone is not None:
            super().run_backbone(frames)
        else:
            self._run_dense_layers(frames, with_rpn)

    def _run_dense_layers(self, frames: list[PreprocessedFrame], with_rpn: bool) -> None:
        """
        Set the missing `outputs` of `frames`. Consecutive frames of one size are batched. Unless
        `with_rpn` is set, they are scaled by `TRACKER.LOOK_SCALE`.
        """
        feature_count = len(self._feature_names)
        for size, group in groupby(frames, lambda frame: self._get_input_size(frame, with_rpn)):
            pending = (f for f in group if len(f.outputs.get(size, ())) < feature_count + with_rpn)
            for batch in batched(pending, self.batch_size, strict=False):
                pixels = np.stack([self._prepare_pixels(frame.image, size) for frame in batch])
                outputs = self.dense[with_rpn](torch.from_numpy(pixels))
                outputs[feature_count:] = [output.cpu() for output in outputs[feature_count:]]
                for index, frame in enumerate(batch):
                    frame.outputs[size] = [output[index : index + 1] for output in outputs]

    @torch.inference_mode()
    def propose(
        self, frame: PreprocessedFrame, with_voting: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the RPN's boxes (N, 4), after NMS and any box voting, and their logits (N,)."""
        rpn = self.model.proposal_generator
        self.run_backbone([frame], with_rpn=True)
        logits, deltas = frame.outputs[frame.size][-2:]
        indices = (logits[0] > logit(self.cfg.TRACKER.RPN_SCORE)).nonzero()[:, 0]
        (boxes,), (logits,) = decode_top_anchors(
            rpn, self._get_anchors(frame)[indices], logits[:, indices], deltas[:, indices]
        )
        kept = nms(boxes, logits, rpn.nms_thresh)[: rpn.post_nms_topk[False]].numpy()
        voters, voter_logits = boxes.double().numpy(), logits.double().numpy()
        if not with_voting:
            return voters[kept], voter_logits[kept]
        is_near = compute_iou(voters[kept], voters) > VOTING_IOU
        is_near[np.arange(len(kept)), kept] = True  # the IoU of an empty box with itself is 0
        weights = is_near * np.exp(voter_logits / 2)
        return weights @ voters / weights.sum(axis=1, keepdims=True), voter_logits[kept]

    @torch.inference_mode()
    def run_heads(
        self,
        frame: PreprocessedFrame,
        boxes: np.ndarray,
        tracklet_boxes: np.ndarray,
        tracklet_features: Tensor,
        *,
        refinement_steps: int = 1,
        with_embeddings: bool = True,
        with_rpn: bool = False,
    ) -> HeadOutputs:
        """
        Run `UTMROIHeads.forward`, with one host-device synchronization.

        Args:
            boxes: (N, 4) detections or RPN proposals.
            tracklet_boxes: (M, 4) tracklet proposals.
            tracklet_features: (M, H, W, C) from `MemoryBank.get_roi_features`.
            refinement_steps, with_embeddings: see `UTMROIHeads.forward`.
            with_rpn: use the feature maps of `propose`, and not a crop backbone or a smaller input.

        Returns:
            M + N rows, the tracklets' first, neither suppressed nor clipped.
        """
        if with_rpn or self.crop_backbone is None:
            features, scale = self._get_features(frame, with_rpn)
        else:
            features = self._get_crop_features(frame, np.concatenate([tracklet_boxes, boxes]))
            scale = np.ones(4)
        (instances,), _ = self.heads(
            None,
            features,
            [Instances(frame.size, proposal_boxes=Boxes(self._move_boxes(boxes * scale)))],
            tracklets=self._create_tracklets(tracklet_boxes * scale, tracklet_features),
            refinement_steps=refinement_steps,
            with_embeddings=with_embeddings,
        )
        empty = instances.pred_box_std[:, :0]
        columns = [
            instances.pred_boxes.tensor,
            instances.pred_box_std,
            instances.scores,
            instances.pred_classes,
            instances.same_identity_scores,
            instances.pred_visibility,
            instances.pred_embeddings if with_embeddings else empty,
        ]
        table = torch.column_stack(columns).cpu().numpy()
        return HeadOutputs(
            boxes=table[:, :4] / scale,
            box_std=table[:, 4:8] / scale,
            scores=table[:, 8].astype(float),
            classes=table[:, 9].astype(np.int64),
            same_identity_scores=table[:, 10].astype(float),
            visibility=table[:, 11].astype(float),
            embeddings=table[:, 12:],
            roi_features=instances.roi_features if with_embeddings else empty,
        )

    @torch.inference_mode()
    def embed(
        self,
        frame: PreprocessedFrame,
        boxes: np.ndarray,
        tracklet_boxes: np.ndarray,
        tracklet_features: Tensor,
    ) -> tuple[np.ndarray, Tensor]:
        """
        Return the embeddings (N, D) and the ROI features (N, H, W, C) of `boxes`, which are not
        refined, from the whole frame's feature maps. The arguments are those of `run_heads`.
        """
        features, scale = self._get_features(frame, with_rpn=False)
        embeddings, roi_features = self.heads.embed_boxes(
            features,
            Proposals.from_list([self._move_boxes(boxes * scale)]),
            self._create_tracklets(tracklet_boxes * scale, tracklet_features),
        )
        return embeddings.cpu().numpy(), roi_features

    def explain(self, detection: ObjectCrop, samples: list[ObjectCrop]) -> Explanation:
        no_tracklets = np.zeros((0, 4)), self.create_memory_bank().roi_features
        embedded = [self.embed(*crop, *no_tracklets) for crop in (detection, *samples)]
        embeddings = torch.from_numpy(np.stack([vectors for vectors, _ in embedded], axis=1))
        roi_features = torch.stack([features for _, features in embedded], dim=1)
        outputs = [self.run_heads(*crop, *no_tracklets, with_embeddings=False) for crop in samples]
        visibility = torch.tensor([[output.visibility.item() for output in outputs]])
        is_filled = torch.ones_like(visibility, dtype=torch.bool)
        weights = self.memory.compute_weights(embeddings[:, 1:], visibility, is_filled)[0]
        tracklet_embedding, tracklet_features = self.memory(
            embeddings[:, 1:], roi_features[:, 1:], visibility, is_filled
        )

        iafe = self.heads.iafe
        pair = roi_features[:, 0].flatten(1, 2), tracklet_features.flatten(1, 2)
        is_own_proposal = is_filled[:, 0].to(self.device)
        residuals = {
            "added by boosting": iafe.boosting and iafe.boosting(*pair, is_own_proposal),
            "removed by erasing": iafe.erasing and iafe.erasing(*pair),
        }
        return Explanation(
            f"UTM: cosine {(tracklet_embedding @ embeddings[0, 0]).item():.2f}",
            [
                (title, detection, x.norm(dim=2).view(roi_features.shape[2:4]).cpu().numpy())
                for title, x in residuals.items()
                if x is not None
            ],
            (weights / weights.sum()).numpy(),
        )

    def _get_anchors(self, frame: PreprocessedFrame) -> Tensor:
        if frame.size not in self._anchors:
            generator = self.model.proposal_generator.anchor_generator
            padded_size = self._prepare_pixels(frame.image, frame.size).shape[:2]
            grids = [
                torch.empty([-(-side // stride) for side in padded_size])
                for stride in generator.strides
            ]
            self._anchors[frame.size] = Boxes.cat(generator(grids)).tensor.cpu()
        return self._anchors[frame.size]

    def _get_input_size(self, frame: PreprocessedFrame, with_rpn: bool) -> tuple[int, int]:
        scale = 1 if with_rpn else self.cfg.TRACKER.LOOK_SCALE
        height, width = (max(int(side * scale), 1) for side in frame.size)
        return height, width

    def _prepare_pixels(self, image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Return the BGR `image` at `size`, in the model's channel order, and padded."""
        if image.shape[:2] != size:
            image = resize_image(image, *size)
        image = self._convert_channels(image)
        multiple = max(self.model.backbone.size_divisibility, 1)
        bottom, right = (-side % multiple for side in image.shape[:2])
        return cv2.copyMakeBorder(
            image, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=self.padding_color
        )

    def _convert_channels(self, image: np.ndarray) -> np.ndarray:
        """Return the BGR `image` in the model's channel order."""
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if self.model.input_format == "RGB" else image

    def _get_features(
        self, frame: PreprocessedFrame, with_rpn: bool
    ) -> tuple[dict[str, Any], np.ndarray]:
        """Return the feature maps, and the factors (4,) from a box to their input's pixels."""
        self._run_dense_layers([frame], with_rpn)
        size = self._get_input_size(frame, with_rpn)
        outputs = zip(self._feature_names, frame.outputs[size], strict=False)
        features = {name: x.permute(0, 3, 1, 2) for name, x in outputs}
        return features, get_box_scale(frame.size, size)

    def _get_crop_features(self, frame: PreprocessedFrame, boxes: np.ndarray) -> dict[str, Any]:
        """Return what stands for the feature maps when the heads run on `boxes` (N, 4)."""
        if not len(boxes):
            feature_map = torch.zeros(1, self.heads.roi_shape.channels, 1, 1, device=self.device)
            return dict.fromkeys(self._feature_names, feature_map)
        layout = CropLayout.from_boxes(boxes)
        crops = layout.extract_crops(self._convert_channels(frame.image), self.padding_color)
        padding = crops[[0] * (-len(crops) % CROP_BATCH_SIZE)]
        batches = torch.from_numpy(np.concatenate([crops, padding])).split(CROP_BATCH_SIZE)
        feature_maps = torch.cat([self.crop_backbone(batch)[0] for batch in batches])
        features = CropFeatures.from_layout(feature_maps.permute(0, 3, 1, 2), layout)
        return dict.fromkeys(self._feature_names, features)

    def _quantize(self, layers: DenseLayers, ranges: Sequence[Range]) -> Any:
        return quantize(layers, ranges if BACKENDS[self.backend].has_int8 else [])

    def _create_backend(self, layers: DenseLayers, graph_batch_size: int = 1) -> Any:
        # Another backbone may synchronize with the host, which a graph cannot capture.
        if self.device.type == "cuda" and isinstance(self.model.backbone, TimmBackbone):
            return CUDAGraphBackend(layers, graph_batch_size)
        return BACKENDS[self.backend](layers)

    def _create_tracklets(self, boxes: np.ndarray, roi_features: Tensor) -> TrackletFeatures:
        return TrackletFeatures(self._move_boxes(boxes)[None], roi_features[None])

    def _move_boxes(self, boxes: np.ndarray) -> Tensor:
        return torch.from_numpy(boxes.astype(np.float32)).to(self.device, non_blocking=True)
