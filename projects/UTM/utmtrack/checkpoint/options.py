"""Config overrides, as flat lists of alternating keys and values."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode

from ..config import REMOVED_KEYS
from ..errors import InputError
from ..io.files import read_text
from .migration import UPGRADE_STEP, migrate_settings


def flatten_config(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each leaf of the nested mapping `node`."""
    for key, value in node.items():
        if isinstance(value, Mapping):
            yield from flatten_config(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def convert_to_options(node: Mapping[str, Any]) -> list[Any]:
    """Return the nested mapping `node` as a list for `apply_options`."""
    return [item for pair in flatten_config(node) for item in pair]


def read_options(path: Path) -> list[Any]:
    """Return the YAML file at `path` as a list for `apply_options`."""
    try:
        settings = dict(flatten_config(yaml.safe_load(read_text(path)) or {}))
    except (yaml.YAMLError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: not a YAML file of settings: {error}") from None
    return convert_to_options(migrate_settings(settings, path))


def get_option(cfg: CfgNode, key: str) -> Any:
    """Return the value of the dotted `key`."""
    return reduce(getitem, key.split("."), cfg)


def apply_options(cfg: CfgNode, options: Sequence[Any]) -> None:
    """Merge `options`, alternating dotted keys and values, into `cfg`."""
    if isinstance(options, str) or len(options) % 2:
        raise InputError(f"expected pairs of a config key and a value, got {options!r}")
    for key, value in zip(options[::2], options[1::2], strict=True):
        if key in REMOVED_KEYS:
            raise InputError(f"the setting {key} no longer exists: {UPGRADE_STEP}")
        try:
            is_float = isinstance(get_option(cfg, key), float)
            # yacs rejects an int for a float key.
            cfg.merge_from_list([key, float(value) if is_float else value])
        except (AttributeError, KeyError, TypeError):
            raise InputError(f"there is no setting {key} that takes {value!r}") from None
        except ValueError as error:
            raise InputError(f"cannot set {key} to {value!r}: {error}") from None
