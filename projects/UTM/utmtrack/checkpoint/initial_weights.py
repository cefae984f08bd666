"""Initializes a model for training from the weights of a similar one."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

from .checkpointer import IDENTITY_CLASSIFIER, StrictCheckpointer
from .model_file import read_model_file
from .model_paths import find_model

# Key prefixes of the modules that a plain Faster R-CNN lacks.
_TRACKING_HEADS = (
    *("roi_heads.iafe.", "roi_heads.embedding_head.", "roi_heads.quality_predictor."),
    *("memory.", "matcher."),
)
# A training run may change the number of anchors, and then learns these from the start.
_ANCHOR_OUTPUTS = tuple(
    f"proposal_generator.rpn_head.{name}." for name in ("objectness_logits", "anchor_deltas")
)
_BOTTOM_UP = "backbone.bottom_up."
_CLASS_SCORES = "roi_heads.box_predictor.cls_score."


def load_initial_weights(model: nn.Module, path: str, class_names: list[str]) -> None:
    """
    Load weights in which the number of anchors may differ, and the tracking heads may be missing,
    or everything but the backbone's `bottom_up` module.

    Args:
        path: a checkpoint, a model file or the name of a shipped model.
        class_names: the classes to train. If a model file has other classes, only those of the
            same name and the background keep their classifiers.
    """
    loader = _InitialWeightsLoader(model)
    if (file := find_model(path)).endswith(".safetensors"):
        stored_cfg, _ = read_model_file(Path(file), with_weights=False)
        stored_names = stored_cfg.MODEL.ROI_HEADS.CLASS_NAMES
        if list(stored_names) != class_names:
            loader.logger.info(f"{path} has the classes {stored_names}; training {class_names}")
            rows = {name.lower(): row for row, name in enumerate(stored_names)}
            names = enumerate(map(str.lower, class_names))
            loader.class_rows = {i: rows[name] for i, name in names if name in rows} | {-1: -1}
    loader.load(path, checkpointables=[])


class _InitialWeightsLoader(StrictCheckpointer):
    resizable_prefixes = (IDENTITY_CLASSIFIER, *_ANCHOR_OUTPUTS)
    class_rows: dict[int, int] | None = None  # the stored row of each classifier to keep

    def is_required(self, key: str, weights: dict[str, Tensor]) -> bool:
        if all(name.removeprefix("embedding_").startswith(_BOTTOM_UP) for name in weights):
            return key.startswith(_BOTTOM_UP)
        return not key.startswith((*self.resizable_prefixes, *_TRACKING_HEADS))

    def _load_model(self, checkpoint: dict[str, Any]) -> None:
        weights = dict(checkpoint["model"])
        if self.class_rows:
            for key, initial in self.model.state_dict().items():
                if key.startswith(_CLASS_SCORES) and key in weights:
                    stored, weights[key] = weights[key], initial.cpu().clone()
                    for index, row in self.class_rows.items():
                        weights[key][index] = stored[row]
        if getattr(self.model, "embedding_backbone", None) is not None:
            # A separate embedding backbone is initialized from the detector's.
            for key in [key for key in weights if key.startswith("backbone.")]:
                weights.setdefault(f"embedding_{key}", weights[key])
        super()._load_model(checkpoint | {"model": weights})
