"""The model file: safetensors, with the config and a format version in its metadata."""

from pathlib import Path

import timm
import yaml
from detectron2.config import CfgNode, get_cfg
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from .. import dman, modeling  # noqa: F401  (registers the meta-architectures)
from ..config import add_utm_config
from ..errors import InputError
from ..io.files import write_atomically
from .migration import migrate_model_config

FORMAT_VERSION = 2
DEFAULT_MODEL = "utm-lite"
SHIPPED_MODELS = {
    name: Path(__file__).parents[1] / "models" / f"{name}.safetensors"
    for name in (DEFAULT_MODEL, "dman", "association")
}
# The config sections that inference reads. The others contain local paths of the training run.
_STORED_SECTIONS = ("MODEL", "INPUT", "TRACKER")


def get_default_config() -> CfgNode:
    """Return Detectron2's default config with UTM's keys."""
    cfg = get_cfg()
    add_utm_config(cfg)
    return cfg


def save_model(path: Path, cfg: CfgNode, model: nn.Module) -> None:
    """Write the inference sections of `cfg` and the weights of `model` to `path`, atomically."""
    stored = CfgNode({section: cfg[section].clone() for section in _STORED_SECTIONS})
    stored.defrost()
    stored.MODEL.WEIGHTS, stored.MODEL.DEVICE = "", "cpu"
    stored.MODEL.EMBEDDING_HEAD.NUM_IDENTITIES = 0
    # A setting that is not stored follows the defaults of later releases.
    stored.TRACKER = _get_overrides(stored.TRACKER, get_default_config().TRACKER)
    metadata = {"utm_format": str(FORMAT_VERSION), "config": stored.dump()}
    write_atomically(path, save(convert_to_stored_weights(model), metadata))


def convert_to_stored_weights(model: nn.Module) -> dict[str, Tensor]:
    # Vectors stay in float32: the variances of normalization layers can underflow in float16.
    return {
        name: (value.half() if value.ndim > 1 else value).cpu().contiguous()
        for name, value in model.state_dict().items()
        if not name.startswith("identity_loss.")
    }


def _get_overrides(node: CfgNode, defaults: CfgNode) -> CfgNode:
    """Return the entries of `node` whose values differ from those of `defaults`."""
    return CfgNode(
        {
            key: _get_overrides(value, defaults[key]) if isinstance(value, CfgNode) else value
            for key, value in node.items()
            if key in defaults and value != defaults[key]
        }
    )


def read_model_file(path: Path, with_weights: bool = True) -> tuple[CfgNode, dict[str, Tensor]]:
    """Return the config and the state dict that `path` stores. No code in the file is executed."""
    if not path.is_file():
        raise InputError(f"{path}: no such model file")
    cfg = get_default_config()
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if int(metadata["utm_format"]) > FORMAT_VERSION:
                raise InputError(f"its format ({metadata['utm_format']}) needs a newer UTM")
            stored = CfgNode.load_cfg(metadata["config"])
            if int(metadata["utm_format"]) == 1:
                migrate_model_config(stored, path)
            cfg.set_new_allowed(True)  # keys of another Detectron2 release, or of a user's head
            cfg.merge_from_other_cfg(stored)
            cfg.set_new_allowed(False)
            # For a name with a prefix, timm would download a model or read a local directory.
            if not timm.is_model(cfg.MODEL.TIMM.NAME) or ":" in cfg.MODEL.TIMM.NAME:
                raise InputError(f"there is no timm model {cfg.MODEL.TIMM.NAME!r}")
            cfg.MODEL.TIMM.PRETRAINED = False
            names = file.keys() if with_weights else []
            return cfg, {name: file.get_tensor(name) for name in names}
    except (SafetensorError, AttributeError, KeyError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path}: not a usable UTM model file: {error}") from None
