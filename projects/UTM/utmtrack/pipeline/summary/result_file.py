"""Summarizes a result file."""

import logging
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...io.mot_format import MotTable, check_tracks, read_table
from ...io.provenance import Provenance
from ...io.sources import Source, find_sources
from ...io.unfinished import UnfinishedMarker
from ...structures import Tracks
from ...structures.boxes import MAX_COORDINATE
from .geometry import SceneGeometry
from .summary import Summary

logger = logging.getLogger(__name__)


def summarize_file(
    path: str | Path,
    geometry: SceneGeometry,
    video: str | Path | None = None,
    fps: float | None = None,
) -> Summary:
    """
    Args:
        path: tracks, in a format of `read_table`.
        video: the tracked video file or directory of images. It gives the crops and, if `path`
            has no time column, the times.
        fps: for a file without times and without a `video`.
    """
    if fps is not None and not 0 < fps < math.inf:
        raise InputError(f"expected a finite fps > 0, got {fps}")
    path, source = Path(path), None if video is None else _find_video(video)
    table, stem = check_tracks(read_table(path)), path.with_suffix("")
    table.raise_if_any(
        (table.values[:, 4:6] <= 0).any(axis=1)
        | (np.abs(table.boxes) > MAX_COORDINATE).any(axis=1),
        "the box is empty or far outside any image",
    )
    if UnfinishedMarker(stem.parent, stem.name).read():
        logger.warning(f"{path}: its run did not finish, so the summary is partial")
    image_size = Provenance.read(stem).image_size
    if source is not None:
        if image_size is not None and tuple(image_size) != source.image_size:
            raise InputError(
                f"{source.label}: expected frames of {image_size[1]}x{image_size[0]}, on which "
                f"{path} was tracked, got {source.image_size[1]}x{source.image_size[0]}"
            )
        image_size = source.image_size
    if table.is_normalized and image_size is None:
        raise InputError(f"{path}: its boxes are normalized to 0..1; pass --video")
    table = table.convert_to_pixels(image_size) if image_size else table

    classes = np.zeros(len(table), int) if table.classes is None else table.classes
    numbers, indices = np.unique(classes, return_inverse=True)
    names = [table.class_names[number] if table.class_names else str(number) for number in numbers]
    summary = Summary(
        stem.name, geometry, ["object"] if table.classes is None else names, image_size
    )
    is_observed = table.fields.get("seen", np.ones(len(table))) != 0
    tracks = Tracks(
        table.ids,
        table.boxes,
        table.scores.clip(0.01, 1),
        indices,
        -np.ones_like(indices),
        is_observed,
    )
    for rows, time, image in _iterate_frames(table, source, fps):
        summary.add_frame(time, tracks[rows], image)
    return summary


def _find_video(video: str | Path) -> Source:
    source, *others = find_sources(str(video))
    if others or source.is_live:
        raise InputError(f"{video}: expected one video file or one directory of images")
    return source


def _iterate_frames(
    table: MotTable, video: Source | None, fps: float | None
) -> Iterator[tuple[slice, float, np.ndarray | None]]:
    """Yield the rows, the time and the image of each frame that has rows."""
    numbers, starts = np.unique(table.frames, return_index=True)
    slices = map(slice, starts, [*starts[1:], None])
    times = table.fields.get("time")
    if times is not None:
        if fps is not None:
            raise InputError(f"--fps has no effect: {table.path} has the time of each frame")
        is_invalid = ~np.isfinite(times) | (np.diff(times, prepend=times[:1]) < 0)
        table.raise_if_any(is_invalid, "the time is not a number, or is before an earlier frame's")
    elif fps is not None:
        times = (table.frames - 1) / fps
    elif video is None:
        raise InputError(f"{table.path}: has no time column; pass --fps or --video")

    frames = iter(() if video is None else video.read_frames())
    for number, rows in zip(numbers, slices, strict=False):
        frame = next((frame for frame in frames if frame.number >= number), None)
        if video is not None and (frame is None or frame.number != number):
            raise InputError(f"{video.label}: has no frame {number}, which {table.path} refers to")
        image, time = (None, 0.0) if frame is None else (frame.image, frame.time)
        yield rows, time if times is None else float(times[rows.start]), image
