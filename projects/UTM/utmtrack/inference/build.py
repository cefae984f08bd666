import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode, instantiate
from detectron2.modeling import build_model
from omegaconf import DictConfig, OmegaConf
from torch import nn

from ..checkpoint.checkpointer import StrictCheckpointer
from ..checkpoint.config_file import check_device, get_default_device, read_model_config
from ..checkpoint.model_file import DEFAULT_MODEL, get_default_config
from ..checkpoint.options import apply_options, convert_to_options
from ..data.datasets.catalog import resolve_class_names
from ..dman import DMAN
from ..errors import InputError
from ..modeling import UTMAssociation
from .boxes_only import BoxesOnlyPredictor
from .dman_predictor import DMANPredictor
from .predictor import Predictor
from .presets import apply_preset
from .utm_predictor import UTMPredictor

# Prefixes of the keys that only training reads.
_TRAINING_KEYS = (
    *("SOLVER.", "DATASETS.", "DATALOADER.", "OUTPUT_DIR", "INPUT.CLIP.", "INPUT.WINDOW."),
    *("INPUT.MIN_SIZE_TRAIN", "INPUT.MAX_SIZE_TRAIN", "INPUT.RANDOM_FLIP", "INPUT.ROLLOUT."),
)

logger = logging.getLogger(__name__)


def build_predictor(cfg: CfgNode, model: nn.Module, backend: str | None = None) -> Predictor:
    """Return the predictor for `model`, whose weights are already loaded."""
    predictor_class: type[Predictor] = DMANPredictor if isinstance(model, DMAN) else UTMPredictor
    return predictor_class(cfg, model, backend)


def load_predictor(
    source: str | Path | CfgNode | DictConfig | None = None,
    device: str | None = None,
    backend: str | None = None,
    options: Sequence[Any] = (),
    preset: str | None = None,
    boxes_only: bool = False,
) -> Predictor:
    """
    Build a model, load its weights and return its predictor.

    Args:
        source: a model file, the name of a shipped model, a `CfgNode` with `MODEL.WEIGHTS`, or a
            LazyConfig with `model` and `train.init_checkpoint`. A config is not modified. The
            file of an association model stands for UTM-Lite with that model.
        device: default: the config's device; for a model file, a GPU if there is one.
        backend: "openvino" (the default on a CPU) or "torch".
        options: alternating config keys and values.
        preset: a name in `PRESETS`, which `options` override.
        boxes_only: load only the association model.
    """
    cfg = _get_config(source)
    if preset is not None:
        apply_preset(cfg, preset)
    apply_options(cfg, options)
    if unused_keys := [key for key in options[::2] if key.startswith(_TRAINING_KEYS)]:
        raise InputError(f"{unused_keys[0]} has no effect on tracking; it is a training option")
    matcher_keys = [key for key in options[::2] if key.startswith("MODEL.MATCHER.")]
    if cfg.MODEL.MATCHER.NAME == "LearnedMatcher" and set(matcher_keys) - {"MODEL.MATCHER.NAME"}:
        logger.warning("MODEL.MATCHER's settings apply only if its NAME is not LearnedMatcher")
    if boxes_only:
        return BoxesOnlyPredictor(cfg)
    cfg.MODEL.DEVICE = str(device or cfg.MODEL.DEVICE)
    check_device(cfg.MODEL.DEVICE)
    cfg.freeze()
    model = instantiate(source.model) if isinstance(source, DictConfig) else build_model(cfg)
    model.to(cfg.MODEL.DEVICE, memory_format=torch.channels_last)
    StrictCheckpointer(model).load(cfg.MODEL.WEIGHTS)
    predictor = build_predictor(cfg, model, backend)
    if "TRACKER.LOOK_SCALE" in options[::2] and getattr(predictor, "crop_backbone", None):
        logger.warning('TRACKER.LOOK_SCALE applies only if MODEL.CROP_BACKBONE is ""')
    return predictor


def convert_lazy_config(lazy_cfg: DictConfig) -> CfgNode:
    """
    Return the settings with which the model of a LazyConfig tracks: the defaults, merged with
    `lazy_cfg.tracker`, which holds `CfgNode` keys, and with the weights and device of `train`.
    """
    if "model" not in lazy_cfg or "train" not in lazy_cfg:
        raise InputError(f"expected a LazyConfig with model and train, got {list(lazy_cfg)}")
    cfg = get_default_config()
    if "tracker" in lazy_cfg:
        overrides: Any = OmegaConf.to_container(lazy_cfg.tracker, resolve=True)
        apply_options(cfg, convert_to_options(overrides))
    cfg.MODEL.WEIGHTS = lazy_cfg.train.get("init_checkpoint", "")
    cfg.MODEL.DEVICE = lazy_cfg.train.get("device", get_default_device())
    return cfg


def _get_config(source: str | Path | CfgNode | DictConfig | None) -> CfgNode:
    """Return a mutable config for any `source` of `load_predictor`."""
    if isinstance(source, DictConfig):
        return convert_lazy_config(source)
    if source is None or isinstance(source, str | os.PathLike):
        cfg = read_model_config(os.fspath(source or DEFAULT_MODEL))
        if UTMAssociation.__name__ == cfg.MODEL.META_ARCHITECTURE:
            weights, cfg = cfg.MODEL.WEIGHTS, read_model_config(DEFAULT_MODEL)
            cfg.MODEL.ASSOCIATION.WEIGHTS = weights
        return cfg
    if not isinstance(source, CfgNode):
        raise InputError(
            f"expected a model's name or path, a CfgNode or a LazyConfig, got {type(source)}"
        )
    if "TRACKER" not in source:
        raise InputError(
            "expected a config with UTM's keys, such as utmtrack.model_zoo.get_config('utm-lite')"
        )
    cfg = resolve_class_names(source)
    if not cfg.MODEL.ROI_HEADS.CLASS_NAMES:
        raise InputError("MODEL.ROI_HEADS.CLASS_NAMES is empty; set it to the model's classes")
    return cfg
