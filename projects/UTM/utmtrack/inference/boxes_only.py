from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from detectron2.config import CfgNode

from ..checkpoint.association import read_association_model
from ..errors import InputError
from ..tracking.frame import PreprocessedFrame
from ..tracking.learned_manager import LearnedTrackManager
from ..tracking.options import TrackerOptions
from .predictor import Predictor


class BoxesOnlyPredictor(Predictor):
    """Tracks with the association model alone. It loads no network, and ignores images."""

    def __init__(self, cfg: CfgNode) -> None:
        if cfg.MODEL.META_ARCHITECTURE != "UTM":
            raise InputError(
                f"{cfg.MODEL.META_ARCHITECTURE} needs images; only UTM tracks boxes alone"
            )
        super().__init__(cfg, read_association_model(cfg.MODEL.ASSOCIATION.WEIGHTS), "torch")

    def with_options(self, options: Sequence[Any]) -> Self:
        variant = super().with_options(options)
        has_same_model = variant.cfg.MODEL.ASSOCIATION == self.cfg.MODEL.ASSOCIATION
        return variant if has_same_model else type(self)(variant.cfg)

    def preprocess(self, frame: np.ndarray) -> PreprocessedFrame:
        return self.create_frame((frame.shape[0], frame.shape[1]))

    def create_state(self, supported_classes: list[int]) -> LearnedTrackManager:
        return LearnedTrackManager(self.model, TrackerOptions.from_config(self.cfg))
