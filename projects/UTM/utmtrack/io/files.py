"""Reading, hashing and atomically writing files."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from ..errors import InputError

MAX_FILE_BYTES = 2**30


def check_text_file_size(path: Path) -> None:
    if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")


def read_text(path: Path) -> str:
    try:
        check_text_file_size(path)
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def get_sequence_name(path: Path) -> str:
    """Return the name of a result file or an archive without its suffix, such as ".cvat.zip"."""
    return path.stem.removesuffix(".cvat").removesuffix(".dataset")


def get_cache_directory() -> Path:
    return user_cache_path("utmtrack")


def hash_files(paths: Iterable[Path]) -> str:
    """Return a digest of the names and contents of the files in or below `paths`."""
    digest = hashlib.sha256()
    for root in paths:
        for path in sorted(filter(Path.is_file, root.rglob("*"))) if root.is_dir() else [root]:
            digest.update(os.fsencode(path.relative_to(root)))
            try:
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
            except OSError as error:
                raise InputError(f"{path}: {error.strerror}") from None
    return digest.hexdigest()[:32]


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path whose file replaces `path` if the block raises no exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + f".{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content`, so that `path` holds either the old file or the complete new one."""
    with replace_atomically(path) as partial:
        partial.write_bytes(content)
