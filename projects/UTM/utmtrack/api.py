"""The public interface. Importing it registers UTM's models and datasets with Detectron2."""

from importlib.util import find_spec

from . import dman, modeling  # noqa: F401
from .config import add_utm_config
from .data.datasets import register_coco_dataset, register_mot_dataset
from .inference.tracker import Tracker
from .io.sources import read_video
from .tracking.gallery import Gallery

if find_spec("detectron2.tracking") is not None:  # added after Detectron2 0.6
    from .inference import tracker_head  # noqa: F401

__all__ = [
    "Gallery",
    "Tracker",
    "add_utm_config",
    "read_video",
    "register_coco_dataset",
    "register_mot_dataset",
]
