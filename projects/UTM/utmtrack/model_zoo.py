"""The shipped models and the packaged configs, with the interface of `detectron2.model_zoo`."""

from pathlib import Path

from detectron2.config import CfgNode, LazyConfig
from omegaconf import DictConfig

from .checkpoint.config_file import get_default_device, read_config_file, read_model_config
from .checkpoint.model_file import SHIPPED_MODELS
from .errors import InputError

CONFIG_DIRECTORY = Path(__file__).with_name("configs")


def get_config_file(config_path: str) -> str:
    """Return the path of a packaged config, such as "Lite/finetune.yaml"."""
    path = CONFIG_DIRECTORY / config_path
    if not path.is_file():
        raise InputError(f"{config_path}: no such config file, here or in {CONFIG_DIRECTORY}")
    return str(path)


def get_config(name: str | Path) -> CfgNode | DictConfig:
    """
    Return a config for the GPU if there is one, else for the CPU.

    Args:
        name: "utm-lite", "dman" or the path of a `.safetensors` model file, for a config whose
            `MODEL.WEIGHTS` loads that model. Otherwise the path of a config file, relative to
            the working directory or to the packaged configs.

    Returns:
        A `CfgNode`, or a LazyConfig for a `.py` file.
    """
    name = str(name)
    if name.lower() in SHIPPED_MODELS or name.endswith(".safetensors"):
        return read_model_config(name)
    path = find_config_file(name)
    if not path.endswith(".py"):
        return read_config_file(path)
    cfg = LazyConfig.load(path)
    cfg.train.setdefault("device", get_default_device())
    return cfg


def find_config_file(name: str) -> str:
    """Return `name` if that file exists, else the path of the packaged config of that name."""
    return name if Path(name).is_file() else get_config_file(name.removeprefix("configs/"))
