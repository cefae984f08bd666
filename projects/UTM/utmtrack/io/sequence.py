"""A directory of frames, with or without the rest of the MOTChallenge layout."""

import configparser
import logging
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..errors import InputError
from .files import read_text

ASSUMED_FPS = 30.0
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"}
VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".mkv", ".webm", ".avi", ".divx"),
    *(".mpg", ".mpeg", ".vob", ".mod", ".ts", ".mts", ".m2ts", ".m2t", ".wmv", ".asf", ".flv"),
    *(".ogv", ".mxf", ".dv", ".dav", ".nut", ".rm", ".rmvb", ".gif", ".ivf", ".y4m", ".m2v"),
    *(".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"),
}
MAX_NAME_NUMBER = 10**7  # A larger number in a file name is a date or a timestamp.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sequence:
    """The images or video, `seqinfo.ini`, ground truth and detections in `directory`."""

    directory: Path

    @property
    def name(self) -> str:
        return Path(os.path.abspath(self.directory)).name

    @property
    def ground_truth_file(self) -> Path:
        """The first of `gt/gt.{txt,csv,jsonl,zip}` that exists; by default `gt/gt.txt`."""
        paths = [self.directory / f"gt/gt.{suffix}" for suffix in ("txt", "csv", "jsonl", "zip")]
        return next(filter(Path.exists, paths), paths[0])

    @property
    def detection_file(self) -> Path:
        return self.directory / "det" / "det.txt"

    @cached_property
    def info(self) -> dict[str, str]:
        """The keys of `seqinfo.ini`, in lower case."""
        path = self.directory / "seqinfo.ini"
        if not path.exists():
            return {}
        parser = configparser.ConfigParser(
            interpolation=None, strict=False, inline_comment_prefixes=(";", "#")
        )
        try:
            parser.read_string("\n".join(map(str.strip, read_text(path).splitlines())))
        except configparser.Error as error:
            raise InputError(f"{path}: {error.message}") from None
        return {key: value.strip("\"'") for part in parser.values() for key, value in part.items()}

    @cached_property
    def images(self) -> list[Path]:
        directory = self.directory / self.info.get("imdir", "img1")
        if directory.is_dir():
            return list_images(directory)
        images = list_images(self.directory)
        return [] if len(images) == 1 and self.video else images  # a video's thumbnail

    @cached_property
    def frame_paths(self) -> dict[int, Path]:
        """
        The image of each frame number, in ascending order. Numbers start at 1 or later, and have
        gaps where images are missing. Images whose names hold no frame numbers are counted.
        """
        numbers = self._name_numbers or range(1, len(self.images) + 1)
        offset = 1 if 0 in numbers else 0
        return {number + offset: path for number, path in zip(numbers, self.images, strict=True)}

    @property
    def ground_truth_offset(self) -> int:
        """
        What to add to a frame number in `gt/gt.txt` to get its key in `frame_paths`. CVAT takes
        that number from an image name that is an integer, even if the names start at 0.
        """
        return int(self._is_cvat_export and 0 in self._name_numbers)

    @property
    def video(self) -> Path | None:
        """A video file that replaces `img1/`."""
        videos = list_videos(self.directory)
        return videos[0] if len(videos) == 1 else None

    @cached_property
    def fps(self) -> float:
        fps = self._get_number("framerate")
        if fps is None:
            logger.warning(f"{self.directory} states no frame rate; assuming {ASSUMED_FPS:g} fps")
        return fps or ASSUMED_FPS

    @property
    def has_layout(self) -> bool:
        paths = [self.directory / name for name in ("seqinfo.ini", "img1")]
        return any(map(Path.exists, [*paths, self.ground_truth_file, self.detection_file]))

    @property
    def length(self) -> int | None:
        """The last frame number, or None if neither images nor `seqinfo.ini` give it."""
        return max(self.frame_paths, default=0) or int(self._get_number("seqlength") or 0) or None

    @property
    def _is_cvat_export(self) -> bool:
        return (self.directory / "gt" / "labels.txt").exists()

    @cached_property
    def _name_numbers(self) -> list[int]:
        """The number in each image's name, or [] if the names hold no frame numbers."""
        matches = [re.fullmatch(r"(.*?)(\d+)(\D*)", path.stem.lower()) for path in self.images]
        numbers = [int(match[2]) for match in matches if match]
        affixes = {match[1] + "/" + match[3] for match in matches if match}
        if len(affixes) != 1 or len(set(numbers)) < len(matches) or numbers[-1] > MAX_NAME_NUMBER:
            return []
        # CVAT counts images whose names are not integers; IMG_4501 is a camera's file counter.
        if affixes != {"/"} and (self._is_cvat_export or numbers[0] > 1):
            return []
        # An excerpt or a subsample that kept its file names, with a seqLength of its own.
        if self._get_number("seqlength") == len(numbers) < numbers[-1]:
            return []
        return numbers

    def _get_number(self, key: str) -> float | None:
        if key not in self.info:
            return None
        text = self.info[key]
        if not re.fullmatch(r"\d+(\.\d*)?", text) or float(text) == 0:
            raise InputError(
                f"{self.directory / 'seqinfo.ini'}: {key} is {text!r}, expected a number > 0"
            )
        return float(text)


def list_images(directory: Path) -> list[Path]:
    """The image files in `directory`, in natural sort order."""
    return _list_files(directory, IMAGE_SUFFIXES)


def list_videos(directory: Path) -> list[Path]:
    """The video files in `directory`, in natural sort order."""
    return _list_files(directory, VIDEO_SUFFIXES)


def _list_files(directory: Path, suffixes: set[str]) -> list[Path]:
    paths = list_entries(directory)
    return [path for path in paths if path.suffix.lower() in suffixes and not path.is_dir()]


def list_entries(directory: Path) -> list[Path]:
    """The files and subdirectories that are not hidden, in natural sort order."""
    paths = [path for path in directory.iterdir() if not path.name.startswith(".")]
    return sorted(paths, key=_get_natural_key)


def find_sequences(directory: Path) -> list[Sequence]:
    """The sequences in `directory` or, if it is itself a sequence, that one."""
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory")
    parent = Sequence(directory)
    if parent.has_layout:
        return [parent]
    children = [Sequence(path) for path in list_entries(directory) if path.is_dir()]
    children = [child for child in children if child.has_layout or child.images]
    # A few images beside videos or sequences are thumbnails, not frames.
    is_sequence = len(parent.images) > len(children) + len(list_videos(directory))
    return [parent] if is_sequence else children


def find_parent_sequence(ground_truth_file: Path) -> Sequence | None:
    """The sequence whose `gt/gt.txt`, or a variant such as `gt/gt_val_half.txt`, this is."""
    directory = ground_truth_file.absolute().parent
    is_in_sequence = directory.name == "gt" and ground_truth_file.name.startswith("gt")
    return Sequence(directory.parent) if is_in_sequence else None


def _get_natural_key(path: Path) -> list[str | int]:
    parts = re.split(r"(\d+)", path.name.lower())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)]
