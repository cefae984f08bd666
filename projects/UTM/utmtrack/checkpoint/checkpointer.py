import codecs
import io
import os
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.checkpoint import DetectionCheckpointer
from torch import Tensor

from ..errors import InputError
from ..io.files import write_atomically
from .model_file import read_model_file
from .model_paths import find_model

# The identity classifier is specific to the training data of one run.
IDENTITY_CLASSIFIER = "identity_loss."
# Older Detectron2 checkpoints store these buffers, which now come from the config.
_CONFIG_BUFFERS = ("pixel_mean", "pixel_std")


class _ArrayUnpickler(pickle.Unpickler):
    """Unpickles dicts of arrays, as in Detectron2's model zoo, and rejects all other globals."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "collections.OrderedDict": OrderedDict,
            "_codecs.encode": codecs.encode,
            "numpy.ndarray": np.ndarray,
            "numpy.dtype": np.dtype,
            "numpy.core.multiarray._reconstruct": np.zeros(1).__reduce__()[0],
            "numpy.core.multiarray.scalar": np.float32(0).__reduce__()[0],
            "numpy.core.numeric._frombuffer": np.zeros(1).__reduce_ex__(5)[0],
        }
        key = f"{module}.{name}".replace("numpy._core", "numpy.core")
        if key not in allowed:
            raise pickle.UnpicklingError(f"unpickling would execute {key}")
        return allowed[key]


class StrictCheckpointer(DetectionCheckpointer):
    """A checkpointer that executes no code from a file, and raises on mismatched weights."""

    resizable_prefixes: tuple[str, ...] = (IDENTITY_CLASSIFIER,)  # of keys whose shape may differ

    def is_required(self, key: str, weights: dict[str, Tensor]) -> bool:
        """Whether it is an error that the stored `weights` lack `key`."""
        return not key.startswith(IDENTITY_CLASSIFIER)

    def load(self, path: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if not path:
            raise InputError("no weights to load: set MODEL.WEIGHTS")
        self._path = path = find_model(path)
        try:
            os.stat(self.path_manager.get_local_path(path))  # downloads from the model zoo
        except OSError as error:
            raise InputError(f"{path}: cannot get the weights: {error}") from None
        return super().load(path, *args, **kwargs)

    def save(self, name: str, **extras: Any) -> None:
        """Write the checkpoint `name`.pth and the `last_checkpoint` file, each atomically."""
        if self.save_dir and self.save_to_disk:
            parts, buffer = {"model": self.model} | self.checkpointables, io.BytesIO()
            torch.save({key: part.state_dict() for key, part in parts.items()} | extras, buffer)
            write_atomically(Path(self.save_dir, f"{name}.pth"), buffer.getvalue())
            write_atomically(Path(self.save_dir, "last_checkpoint"), f"{name}.pth".encode())

    def _load_file(self, filename: str) -> dict[str, Any]:
        if filename.endswith(".safetensors"):
            return {"model": read_model_file(Path(filename))[1]}
        try:
            with self.path_manager.open(filename, "rb") as file:
                if filename.endswith(".pkl"):
                    data = _ArrayUnpickler(file, encoding="latin1").load()
                else:
                    data = torch.load(file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, EOFError, RuntimeError) as error:
            raise InputError(f"{filename}: not a checkpoint of plain tensors: {error}") from None
        return data if "model" in data else {"model": data}

    def _load_model(self, checkpoint: dict[str, Any]) -> None:
        weights = dict(checkpoint["model"])
        result = super()._load_model(checkpoint | {"model": weights})
        mismatches = {
            "missing": [key for key in result.missing_keys if self.is_required(key, weights)],
            "not in the model": [k for k in result.unexpected_keys if k not in _CONFIG_BUFFERS],
            "of another shape": [
                key
                for key, *_ in result.incorrect_shapes
                if not key.startswith(self.resizable_prefixes)
            ],
        }
        if any(mismatches.values()):
            summary = "; ".join(
                f"{len(keys)} {kind}: {', '.join(keys[:8])}"
                for kind, keys in mismatches.items()
                if keys
            )
            raise InputError(f"{self._path}: the weights do not fit the config. {summary}")
