"""Disk cache of compiled models."""

import hashlib
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .. import __version__
from ..io.files import get_cache_directory, write_atomically

MAX_CACHE_BYTES = 2 * 2**30


def compute_cache_key(module: nn.Module, signature: str) -> str | None:
    """
    Hash what determines the traced graph of `module`: the source files, scalar attributes and
    tensors of all its submodules, and `signature`, which describes the input and the target.

    Returns:
        None if a class has no source file, as in a notebook. Such a module is not cached.
    """
    classes = {base for child in module.modules() for base in type(child).__mro__[:-1]}
    paths = {getattr(sys.modules.get(cls.__module__), "__file__", "") for cls in classes}
    if not all(path and Path(path).is_file() for path in paths):
        return None
    digest = hashlib.sha256(f"{__version__} {torch.__version__} {signature} {module}".encode())
    for path in sorted(paths):
        digest.update(Path(path).read_bytes())
    for child in module.modules():
        attributes = vars(child) | child._parameters | child._buffers
        digest.update(type(child).__qualname__.encode())
        for name, value in sorted(attributes.items()):
            if isinstance(value, Tensor):
                digest.update(f"{name} {value.shape}".encode() + value.numpy(force=True).tobytes())
            elif _is_literal(value):
                digest.update(f"{name} {value!r}".encode())
    return digest.hexdigest()[:32]


def load_or_export(key: str, export: Callable[[], bytes]) -> bytes:
    """
    Return the model cached under `key`, or else cache and return `export()`. A file's name ends
    in its checksum, so a truncated or corrupt file is a cache miss.
    """
    directory = get_cache_directory()
    with suppress(OSError):
        for path in directory.glob(f"{key}-*.blob"):
            content = path.read_bytes()
            if path.name == _format_file_name(key, content):
                return content
            path.unlink()
    content = export()
    with suppress(OSError):  # the cache is optional: the directory may be read-only
        write_atomically(directory / _format_file_name(key, content), content)
        _remove_oldest_files(directory)
    return content


def _format_file_name(key: str, content: bytes) -> str:
    return f"{key}-{zlib.crc32(content):08x}.blob"


def _remove_oldest_files(directory: Path) -> None:
    """Keep the newest files that fit in `MAX_CACHE_BYTES`."""
    total_bytes = 0
    for path in sorted(directory.glob("*.blob"), key=lambda path: -path.stat().st_mtime_ns):
        total_bytes += path.stat().st_size
        if total_bytes > MAX_CACHE_BYTES:
            path.unlink()


def _is_literal(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_literal, value))
    return isinstance(value, int | float | str | None)
