"""Reads complete configs from YAML files and from model files."""

from pathlib import Path

import torch
import yaml
from detectron2.config import CfgNode

from ..errors import InputError
from .model_file import get_default_config, read_model_file
from .model_paths import find_model, get_model_uri


def get_default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def check_device(device: str) -> None:
    """Raise `InputError` unless tensors can be allocated on `device`."""
    try:
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"cannot use the device {device!r}: {error}") from None


def read_config_file(path: str) -> CfgNode:
    """Return the defaults, on the default device, merged with the YAML file at `path`."""
    cfg = get_default_config()
    cfg.MODEL.DEVICE = get_default_device()
    try:
        cfg.merge_from_file(path)
    # yacs reports most errors by assertions.
    except (AssertionError, KeyError, TypeError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path}: invalid config: {error}") from None
    return cfg


def read_model_config(name: str) -> CfgNode:
    """Return a config that loads a shipped model or a model file on the default device."""
    cfg, _ = read_model_file(Path(find_model(name)), with_weights=False)
    cfg.MODEL.WEIGHTS, cfg.MODEL.DEVICE = get_model_uri(name), get_default_device()
    return cfg
