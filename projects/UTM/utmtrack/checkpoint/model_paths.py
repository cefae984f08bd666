"""`utm://` URIs, through which Detectron2's own checkpointer loads a model file."""

import hashlib
import io
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote, unquote

import torch
from detectron2.utils.file_io import PathHandler, PathManager

from ..io.files import write_atomically
from .model_file import SHIPPED_MODELS, read_model_file

URI_PREFIX = "utm://"


def get_model_uri(name: str) -> str:
    """Return the `MODEL.WEIGHTS` value for the name of a shipped model or a model file's path."""
    is_shipped = name.lower() in SHIPPED_MODELS
    # Detectron2 parses the value as a URL, so a path's separators are escaped too.
    return URI_PREFIX + quote(name if is_shipped else str(Path(name).absolute()), safe="")


def find_model(name: str) -> str:
    """Return the path for a shipped model's name or a `utm://` URI, and other names unchanged."""
    if name.startswith(URI_PREFIX):
        name = unquote(name.removeprefix(URI_PREFIX))
    return str(SHIPPED_MODELS.get(name.lower(), name))


class ModelFileHandler(PathHandler):
    """Resolves a `utm://` URI to a `.pth` copy of the model file, which is deleted at exit."""

    @cached_property
    def _directory(self) -> TemporaryDirectory:
        return TemporaryDirectory(prefix="utmtrack-")

    def _get_supported_prefixes(self) -> list[str]:
        return [URI_PREFIX]

    def _get_local_path(self, path: str, **_: Any) -> str:
        buffer = io.BytesIO()
        torch.save({"model": read_model_file(Path(find_model(path)))[1]}, buffer)
        copy_path = Path(self._directory.name, f"{hashlib.sha256(path.encode()).hexdigest()}.pth")
        write_atomically(copy_path, buffer.getvalue())
        return str(copy_path)


PathManager.register_handler(ModelFileHandler())
