"""The sources of frames: video files, image sequences, streams and webcams."""

import hashlib
import logging
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import NamedTuple
from urllib.parse import urlsplit

import av
import numpy as np

from ..errors import InputError
from .files import hash_files
from .image_size import read_image_size
from .images import read_image
from .live import LiveFrames, read_webcam
from .prefetch import prefetch
from .provenance import is_annotated_video
from .sequence import (
    ASSUMED_FPS,
    IMAGE_SUFFIXES,
    VIDEO_SUFFIXES,
    Sequence,
    list_entries,
)
from .video import TIMEOUT, Frame, VideoReader

# Files beside videos that need no message when they are skipped.
METADATA_SUFFIXES = {".txt", ".csv", ".json", ".jsonl", ".xml", ".yaml", ".ini", ".md", ".db"}

logger = logging.getLogger(__name__)


class Source:
    """The frames of one video."""

    name: str  # path of its result files in the output directory, without a suffix
    label: str  # names it in messages
    path: Path | None = None
    detection_file: Path | None = None
    is_live = False
    has_images = True

    @property
    def fps(self) -> float:
        raise NotImplementedError

    @property
    def length(self) -> int | None:
        """The approximate frame count, if known."""
        return None

    @property
    def frame_paths(self) -> dict[int, Path]:
        """The image file of each frame number; empty unless the source is an image sequence."""
        return {}

    @cached_property
    def image_size(self) -> tuple[int, int]:
        """(height, width) of the first frame."""
        for frame in self._read_frames():
            return frame.image.shape[0], frame.image.shape[1]
        raise InputError(f"{self.label}: holds no frames")

    def hash_content(self) -> str:
        """Return a digest that identifies the frames of a source that is not live."""
        raise NotImplementedError

    def read_frames(self) -> Iterator[Frame]:
        """Return the frames, which are decoded on a background thread."""
        return iter(self.live_frames) if self.is_live else prefetch(self._read_frames())

    @cached_property
    def live_frames(self) -> LiveFrames:
        """The frames of a live source. The first access starts the reading thread."""
        return LiveFrames(self._read_frames, self.label)

    def _read_frames(self) -> Iterator[Frame]:
        raise NotImplementedError


class VideoFile(Source):
    def __init__(self, path: Path) -> None:
        self.path, self.name, self.label = path, path.stem, str(path)
        # Absolute, so that FFmpeg does not parse "a:b.mp4" as a protocol.
        self.url = str(path.absolute())

    @cached_property
    def _header(self) -> tuple[float, int | None]:
        with closing(VideoReader(self.url, self.label)) as reader:
            return reader.fps, reader.length

    @property
    def fps(self) -> float:
        return self._header[0]

    @property
    def length(self) -> int | None:
        return self._header[1]

    def hash_content(self) -> str:
        return hash_files([Path(self.url)])

    def _read_frames(self) -> Iterator[Frame]:
        return iter(VideoReader(self.url, self.label))


class ImageDirectory(Source):
    """The images of `sequence`. `fps`, if given, overrides its frame rate."""

    def __init__(self, sequence: Sequence, fps: float | None) -> None:
        self.sequence, self._fps = sequence, fps
        self.path, self.name, self.label = (
            sequence.directory,
            sequence.name,
            str(sequence.directory),
        )

    @property
    def fps(self) -> float:
        return self._fps or self.sequence.fps

    @property
    def length(self) -> int:
        return len(self.frame_paths)

    @property
    def frame_paths(self) -> dict[int, Path]:
        if not self.sequence.images:
            raise InputError(f"{self.label}: holds no frames; expected images or one video file")
        return self.sequence.frame_paths

    def hash_content(self) -> str:
        content = hash_files(self.frame_paths.values())
        return _hash_values(content, list(self.frame_paths), self.fps)

    def read_frames(self) -> Iterator[Frame]:
        paths = self.frame_paths
        if missing_count := max(paths) - len(paths):
            first = next(number for number in range(1, max(paths)) if number not in paths)
            logger.warning(
                f"{self.label}: {missing_count} of frames 1 to {max(paths)} have no image and get "
                f"no tracks; the first is frame {first}"
            )
        return super().read_frames()

    def _read_frames(self) -> Iterator[Frame]:
        for number, path in self.frame_paths.items():
            yield Frame(read_image(path), (number - 1) / self.fps, number)


class BoxesOnlySequence(Source):
    """The frame times and size that `seqinfo.ini` states, with placeholders for the images."""

    has_images = False

    def __init__(self, source: ImageDirectory) -> None:
        self.source, self.path, self.name, self.label = (
            source,
            source.path,
            source.name,
            source.label,
        )
        self.detection_file = source.detection_file

    @property
    def fps(self) -> float:
        return self.source.fps

    @property
    def length(self) -> int:
        if (length := self.source.sequence.length) is None:
            raise InputError(f"{self.label}: has no frames, so seqinfo.ini needs seqLength")
        return length

    @property
    def frame_paths(self) -> dict[int, Path]:
        return self.source.sequence.frame_paths

    def hash_content(self) -> str:
        return _hash_values(self.image_size, self.length, self.fps)

    def read_frames(self) -> Iterator[Frame]:
        return self._read_frames()

    def _read_frames(self) -> Iterator[Frame]:
        image = np.broadcast_to(np.uint8(0), (*read_image_size(self.source.sequence), 3))
        for number in range(1, self.length + 1):
            yield Frame(image, (number - 1) / self.fps, number)


class Remote(VideoFile):
    """A stream, or a video file on a web server."""

    def __init__(self, url: str) -> None:
        # A user name, a password or a token can be before the host or in the query.
        scheme, rest = url.split("://", 1)
        parts = urlsplit("//" + rest.rsplit("@", 1)[-1])
        path = re.split(r"[&=]", parts.path)[0]
        self.url, self.label = url, f"{scheme}://{parts.netloc}{path}"
        with closing(VideoReader(url, self.label)) as reader:
            self._header = reader.fps, reader.length
            self._digest = _hash_values(parts.geturl(), reader.container.size, reader.seconds)
            is_http = scheme.lower() in ("http", "https")
            self.is_live = not (reader.seconds or (is_http and _is_http_file(reader)))
        self.name = _add_date(parts.netloc + path) if self.is_live else Path(path).stem or "video"

    def hash_content(self) -> str:
        return self._digest


class Webcam(Source):
    is_live = True

    def __init__(self, index: int) -> None:
        self.index, self.name, self.label = index, _add_date(f"webcam{index}"), f"webcam {index}"

    @property
    def fps(self) -> float:
        return ASSUMED_FPS  # nominal; each frame has its arrival time

    def _read_frames(self) -> Iterator[Frame]:
        return read_webcam(self.index)


class TimedImage(NamedTuple):
    image: np.ndarray  # (H, W, 3), BGR
    time: float  # in seconds from frame 1


def read_video(source: str | Path | int, fps: float | None = None) -> Iterator[TimedImage]:
    """
    Return each frame's BGR image and time in seconds. A background thread decodes ahead.

    Args:
        source: a video file, a directory of images, a URL or a webcam's index.
        fps: of a directory of images. Default: the rate in its `seqinfo.ini`, or 30.
    """
    first, *others = find_sources(str(source), fps)
    if others and first.path != Path(str(source)):
        raise InputError(f"{source}: holds {len(others) + 1} videos; name one of them")
    return (TimedImage(frame.image, frame.time) for frame in first.read_frames())


def find_sources(text: str, fps: float | None = None) -> list[Source]:
    """Return the sources that a path, URL or webcam index names. `fps` is for image sequences."""
    path = Path(text)
    if "://" in text:
        return [Remote(text)]
    if not path.exists():
        if text.isdecimal():
            return [Webcam(int(text))]
        raise InputError(f"{path}: no such file or directory")
    if not path.is_dir():
        return [VideoFile(path)]
    sources = _search_directory(path, Path(), fps, frozenset())
    if not sources:
        raise InputError(f"{path}: holds no images, videos or sequences")
    return sources


def create_sequence_source(sequence: Sequence, fps: float | None = None) -> Source:
    """Return the source for the images of `sequence`, or for the video that replaces them."""
    source: Source = ImageDirectory(sequence, fps)
    if not sequence.images and sequence.video is not None:
        source = VideoFile(sequence.video)
        source.name = sequence.name
    if sequence.detection_file.exists():
        source.detection_file = sequence.detection_file
    return source


def _search_directory(
    directory: Path, relative: Path, fps: float | None, ancestors: frozenset[Path]
) -> list[Source]:
    """
    Return the sources in and below `directory`, named by their paths in the searched tree.

    Args:
        relative: the path of `directory` in that tree.
        ancestors: its resolved parent directories, to stop at a cycle of symbolic links.
    """
    sequence, sources = Sequence(directory), list[Source]()
    parents, skipped = ancestors | {directory.resolve()}, []
    for path in list_entries(directory):
        if path.is_dir():
            if not sequence.has_layout and path.resolve() not in parents:
                try:
                    sources += _search_directory(path, relative / path.name, fps, parents)
                except PermissionError as error:
                    logger.warning(f"{path}: skipped: {error.strerror}")
        elif path.suffix.lower() not in VIDEO_SUFFIXES:
            skipped.append(path)
        elif is_annotated_video(path):
            continue
        elif not sequence.has_layout:
            sources.append(VideoFile(path))
            sources[-1].name = (relative / path.stem).as_posix()
        elif sequence.images:
            skipped.append(path)

    # A few images beside videos or sequences are thumbnails, not frames.
    if sequence.has_layout or len(sequence.images) > len(sources):
        sources.insert(0, create_sequence_source(sequence, fps))
        sources[0].name = relative.as_posix() if relative.name else sequence.name
        skipped = [path for path in skipped if path.suffix.lower() not in IMAGE_SUFFIXES]
    if names := [path.name for path in skipped if path.suffix.lower() not in METADATA_SUFFIXES]:
        listing = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")
        logger.warning(f"{directory}: skipped {listing}; name a video file to track it")
    return sources


def _is_http_file(reader: VideoReader) -> bool:
    """Return whether an HTTP response without a duration is a finite file, not a live stream."""
    if reader.format_name in ("mpjpeg", "hls", "dash", "sdp"):
        return False
    if (reader.container.size or 0) > 0:  # Content-Length
        return True
    # A file ends, or arrives much faster than it plays. A live stream does so only at its start.
    start = perf_counter()
    packets = (packet for packet in reader.demux_container() if packet.stream is reader.stream)
    with suppress(av.FFmpegError):
        for packet_count, _ in enumerate(packets):
            elapsed = perf_counter() - start
            if elapsed > 1 + packet_count / reader.fps / 4:
                return False
            if elapsed > TIMEOUT:
                break
        return True
    return False


def _hash_values(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


def _add_date(name: str) -> str:
    """Return a file name that is unique to this run, because live video cannot be tracked again."""
    return re.sub(r"[^\w.]+", "-", name).strip("-") + datetime.now().strftime("-%Y%m%d-%H%M%S")
