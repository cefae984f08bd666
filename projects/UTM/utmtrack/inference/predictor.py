import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from detectron2.config import CfgNode

from ..checkpoint.options import apply_options
from ..errors import InputError
from ..export.backends import BACKENDS, hash_weights
from ..io.images import check_image_size
from ..tracking.frame import PreprocessedFrame
from ..tracking.state import TrackerState

BATCH_SIZES = {"cuda": 8}  # backbone batch size by device type; batching does not help a CPU


# A frame, its time, and its detections or None.
type Step = tuple[PreprocessedFrame, float, Any]


class ObjectCrop(NamedTuple):
    """One object in one frame."""

    frame: PreprocessedFrame
    boxes: np.ndarray  # (1, 4), in the pixels of `frame.image`


class Explanation(NamedTuple):
    """How a model compares a detection with a track's samples."""

    title: str  # states the similarity
    attention_maps: list[tuple[str, ObjectCrop, np.ndarray]]  # caption, crop and attention (H, W)
    sample_weights: np.ndarray  # (samples,)


class Predictor:
    """A model prepared for tracking. It holds no per-video state, so trackers can share it."""

    has_detector = False
    has_embeddings = False
    needs_images = False

    def __init__(self, cfg: CfgNode, model: Any, backend: str | None = None) -> None:
        """`backend` is "openvino" (the default on a CPU) or "torch"."""
        self.cfg = cfg
        self.model = model.eval()
        self.device = model.device
        self.batch_size = BATCH_SIZES.get(self.device.type, 1)
        self.class_names = list(cfg.MODEL.ROI_HEADS.CLASS_NAMES)
        self.backend = backend or ("openvino" if self.device.type == "cpu" else "torch")
        if self.backend not in BACKENDS or (
            self.backend == "openvino" and self.device.type != "cpu"
        ):
            raise InputError(
                f"no back end {backend!r} on {self.device}: use torch, or openvino on cpu"
            )

    @property
    def default_classes(self) -> list[str]:
        """The names in `class_names` that `TRACKER.CLASSES` selects."""
        selected = {name.lower() for name in self.cfg.TRACKER.CLASSES}
        return [name for name in self.class_names if name.lower() in selected] or self.class_names

    def create_state(self, supported_classes: list[int]) -> TrackerState:
        """Return a new video's state. `supported_classes` are those the model was trained on."""
        raise NotImplementedError

    def explain(self, detection: ObjectCrop, samples: list[ObjectCrop]) -> Explanation:
        """Compare `detection` with a track that consists of `samples`."""
        raise NotImplementedError

    def limit_threads(self) -> AbstractContextManager:
        """Return the context in which a tracking step runs."""
        return nullcontext()

    def with_options(self, options: Sequence[Any]) -> Self:
        """Return a copy with the same weights and other `TRACKER` and `MODEL.MATCHER` options."""
        variant = copy.copy(self)
        variant.cfg = self.cfg.clone()
        apply_options(variant.cfg, options)
        return variant

    @cached_property
    def fingerprint(self) -> str:
        """The hash of the model's weights."""
        return hash_weights(self.model)

    @property
    def weights_digest(self) -> str:
        """The hash of all weights that determine the tracks."""
        return self.fingerprint

    def preprocess(self, frame: np.ndarray) -> PreprocessedFrame:
        """Wrap a BGR `frame` (H, W, 3) for the model's input size."""
        return self.create_frame((frame.shape[0], frame.shape[1]), frame)

    def create_frame(
        self, frame_size: tuple[int, int], image: np.ndarray | None = None
    ) -> PreprocessedFrame:
        """Return a frame of `frame_size` (height, width), which need not have an `image`."""
        height, width = frame_size
        check_image_size(height, width, "a frame")
        options = self.cfg.INPUT
        scale = min(
            options.MIN_SIZE_TEST / min(height, width), options.MAX_SIZE_TEST / max(height, width)
        )
        size = max(round(height * scale), 1), max(round(width * scale), 1)
        return PreprocessedFrame(image, size, frame_size)

    def run_backbone(self, frames: list[PreprocessedFrame], with_rpn: bool = False) -> None:
        """Run the computation on `frames` that is independent of the tracking state."""
        for frame in frames:
            frame.resize()
