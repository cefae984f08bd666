"""Unpacks videos and archives into the cache directory, as training reads frames at random."""

import hashlib
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import cv2

from ...errors import InputError
from ...io.files import get_cache_directory, get_sequence_name
from ...io.sequence import list_images
from ...io.video import VideoReader

MAX_COMPRESSION_RATIO = 100  # of an archive; images hardly compress, and tables by about 10


def unpack_video(path: Path) -> tuple[dict[int, Path], float]:
    """Return the image of each decodable frame by its number, and the frame rate."""

    def write_frames(directory: Path) -> None:
        for frame in reader:
            jpeg = cv2.imencode(".jpg", frame.image)[1]
            (directory / f"{frame.number}.jpg").write_bytes(jpeg.data)

    with closing(VideoReader(str(path.absolute()), str(path))) as reader:
        images = list_images(_unpack_once(path, write_frames))
        return {int(image.stem): image for image in images}, reader.fps


def unpack_archive(path: Path) -> Path:
    """Return a directory, named after the zip archive at `path`, that has its contents."""
    name = get_sequence_name(path)

    def extract_files(directory: Path) -> None:
        try:
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
                if size > MAX_COMPRESSION_RATIO * path.stat().st_size:
                    raise InputError(f"{path}: expands to {size:,} bytes; unpack it yourself")
                archive.extractall(directory / name)
        except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
            raise InputError(f"{path}: not a readable zip archive: {error}") from None

    return _unpack_once(path, extract_files) / name


def _unpack_once(path: Path, unpack: Callable[[Path], None]) -> Path:
    """Return the cache directory of the file `path`, which `unpack` fills on first use."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.sha256(path.name.encode()))
    directory = get_cache_directory() / "datasets" / digest.hexdigest()[:32]
    if not directory.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
            unpack(Path(temporary_directory))
            if not directory.exists():  # another worker may have finished first
                Path(temporary_directory).rename(directory)
    return directory
