"""Offline refinement of a finished video's tracks. It uses future frames."""

from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np
import scipy  # loads its subpackages on first use
from detectron2.config import CfgNode

from ..structures import Tracks


@dataclass
class _TrackRows(Tracks):
    frames: np.ndarray = field(default_factory=partial(np.zeros, 0))  # (N,) each row's frame index


def refine_tracks(video: list[Tracks], times: np.ndarray, options: CfgNode) -> list[Tracks]:
    """
    Remove short tracks, interpolate gaps and smooth boxes.

    Args:
        video: the tracks of each frame.
        times: (len(video),) the time of each frame, in seconds.
        options: `TRACKER.OFFLINE`.
    """
    if not any(tracks.is_observed.any() for tracks in video):
        return video
    frames = np.repeat(np.arange(len(video)), [len(tracks) for tracks in video])
    rows = _TrackRows(**vars(Tracks.concatenate(video)), frames=frames)
    # No track can be longer than the video.
    min_seconds = min(options.MIN_SECONDS, np.ptp(times) / 2)
    kept = [
        _fill_and_smooth(track, times, options)
        for track in _split_by_id(rows)
        if track.is_observed.any() and np.ptp(times[track.frames[track.is_observed]]) >= min_seconds
    ]
    rows = _TrackRows.concatenate([rows[:0], *kept])
    rows = rows[np.argsort(rows.frames, kind="stable")]
    edges = np.searchsorted(vars(rows).pop("frames"), np.arange(len(video) + 1))
    refined = Tracks(**vars(rows))
    return [refined[start:end] for start, end in pairwise(edges)]


def _split_by_id(rows: _TrackRows) -> list[_TrackRows]:
    order = np.lexsort((rows.frames, rows.ids))
    return [rows[part] for part in np.split(order, np.flatnonzero(np.diff(rows.ids[order])) + 1)]


def _fill_and_smooth(track: _TrackRows, times: np.ndarray, options: CfgNode) -> _TrackRows:
    observed = track[track.is_observed]
    long_gaps = np.flatnonzero(np.diff(times[observed.frames]) > options.FILL_SECONDS) + 1
    parts = []
    for part in (observed[rows] for rows in np.split(np.arange(len(observed)), long_gaps)):
        frames = np.arange(part.frames[0], part.frames[-1] + 1)
        filled = part[np.searchsorted(part.frames, frames, "right") - 1]
        filled.is_observed = filled.frames == frames
        filled.detection_indices, filled.frames = (
            np.where(filled.is_observed, filled.detection_indices, -1),
            frames,
        )
        filled.boxes = np.column_stack(
            [np.interp(times[frames], times[part.frames], side) for side in part.boxes.T]
        )
        if len(frames) > 2:
            sigma = options.SMOOTH_SECONDS / np.diff(times[frames]).mean()
            filled.boxes = _smooth_boxes(filled.boxes, sigma)
        parts.append(filled)
    # Outside the interpolated ranges, keep the online predictions.
    covered = np.concatenate([part.frames for part in parts])
    predicted = track[~np.isin(track.frames, covered)]
    return _TrackRows.concatenate(
        [*parts, predicted[np.unique(predicted.frames, return_index=True)[1]]]
    )


def _smooth_boxes(boxes: np.ndarray, sigma: float) -> np.ndarray:
    # Odd reflection preserves constant velocity at both ends.
    margin = int(4 * sigma) + 1
    padded = np.pad(boxes, [(margin, margin), (0, 0)], mode="reflect", reflect_type="odd")
    return scipy.ndimage.gaussian_filter1d(padded, sigma, axis=0)[margin:-margin]
