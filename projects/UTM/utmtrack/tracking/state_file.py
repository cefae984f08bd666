"""
A `TrackerState` in the safetensors format. The tensors are its `state_dict`. The metadata has
`utm_state_format`, `architecture`, and `model`, the hash of the weights that computed appearance.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load, save

from ..errors import InputError
from ..io.files import write_atomically
from .state import APPEARANCE_PREFIX, TrackerState
from .state_migration import migrate_format_1

FORMAT_VERSION = 2


def serialize_state(state: TrackerState, model: str) -> bytes:
    """Return `state` as the content of a state file. `model` is the hash of the weights."""
    metadata = {
        "utm_state_format": str(FORMAT_VERSION),
        "architecture": state.architecture,
        "model": model,
    }
    return save(state.state_dict(), metadata)


def deserialize_state(content: bytes, state: TrackerState, model: str) -> None:
    """Fill the newly created `state` from the result of `serialize_state`, as `load_state` does."""
    with _convert_errors("serialized state"):
        arrays = load(content)
        # safetensors returns metadata only for files. Its header is a length and a JSON object.
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        _restore_state(arrays, header.get("__metadata__") or {}, state, model)


def save_state(path: Path, state: TrackerState, model: str) -> None:
    """Write `state` to `path` atomically. `model` is the hash of the weights."""
    write_atomically(path, serialize_state(state, model))


def load_state(path: Path, state: TrackerState, model: str) -> None:
    """
    Fill the newly created `state` from the file `path`. If the file was saved with weights whose
    hash is not `model`, everything except appearance is loaded.

    Raises:
        InputError: the file is damaged, or belongs to another architecture or a newer format.
    """
    with _convert_errors(path), safe_open(path, "np") as file:
        keys = file.keys()
        arrays = {key: file.get_tensor(key) for key in keys}
        _restore_state(arrays, file.metadata() or {}, state, model)


def _restore_state(
    arrays: dict[str, np.ndarray], metadata: dict[str, str], state: TrackerState, model: str
) -> None:
    version = int(metadata["utm_state_format"])
    if version > FORMAT_VERSION:
        raise ValueError(f"its format ({version}) needs a newer UTM")
    if version == 1:
        architecture, arrays = migrate_format_1(arrays, metadata)
    else:
        architecture = metadata["architecture"]
    if architecture != state.architecture:
        raise ValueError(
            f"it was saved by a {architecture} model, not a {state.architecture} model"
        )
    if metadata["model"] != model:
        arrays = {k: array for k, array in arrays.items() if not k.startswith(APPEARANCE_PREFIX)}
    state.load_state_dict(arrays)


@contextmanager
def _convert_errors(source: Path | str) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, LookupError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{source}: not a usable tracker state: {cause}") from None
