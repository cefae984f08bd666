"""Multi-object tracking for Detectron2."""

import importlib
import logging
import warnings
from typing import TYPE_CHECKING, Any

from .errors import InputError, require_detectron2

if TYPE_CHECKING:
    from . import model_zoo
    from .api import (
        Gallery,
        Tracker,
        add_utm_config,
        read_video,
        register_coco_dataset,
        register_mot_dataset,
    )

__all__ = [
    "Gallery",
    "InputError",
    "Tracker",
    "add_utm_config",
    "model_zoo",
    "read_video",
    "register_coco_dataset",
    "register_mot_dataset",
]
__version__ = "0.2.0"

# Warnings from Detectron2 0.6 and iopath that a user cannot act on.
warnings.filterwarnings("ignore", "pkg_resources is deprecated")
warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")
logging.getLogger("iopath.common.file_io").addFilter(lambda r: "telemetry" not in r.getMessage())


def __getattr__(name: str) -> Any:
    """Import the public names lazily, so that `utm --help` and `utm eval` do not import torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_detectron2()
    if name == "model_zoo":
        return importlib.import_module(".model_zoo", __name__)
    return getattr(importlib.import_module(".api", __name__), name)
