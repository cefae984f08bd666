"""UTM in the registry of `detectron2.tracking`, which Detectron2 has gained since release 0.6."""

from typing import Any

import numpy as np
from detectron2.config import CfgNode, configurable
from detectron2.structures import Instances
from detectron2.tracking import TRACKER_HEADS_REGISTRY, BaseTracker

from .tracker import Tracker


@TRACKER_HEADS_REGISTRY.register()
class UTMTracker(BaseTracker):
    """
    Built by `build_tracker_head(cfg)` if `cfg.TRACKER_HEADS.TRACKER_NAME` is "UTMTracker".

    Args:
        kwargs: the arguments of `Tracker`. A config supplies `model`, `fps` and `class_names` as
            the optional keys `MODEL`, `FPS` and `CLASS_NAMES` of `TRACKER_HEADS`.
    """

    @configurable
    def __init__(self, **kwargs: Any) -> None:
        super().__init__()
        self.tracker = Tracker(**kwargs)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        keys = cfg.TRACKER_HEADS.keys() & {"MODEL", "FPS", "CLASS_NAMES"}
        return {key.lower(): cfg.TRACKER_HEADS[key] for key in keys}

    def update(self, predictions: Instances, frame: np.ndarray | None = None) -> Instances:
        """Detectron2's interface has no frame. Without one, the boxes alone are tracked."""
        return self.tracker.update(frame, predictions)
