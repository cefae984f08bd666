"""A self-contained HTML report on one or two runs."""

import base64
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby, pairwise, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import jinja2
import numpy as np

from ..errors import InputError
from ..io.files import write_atomically
from ..io.images import read_image
from ..io.sequence import Sequence, find_parent_sequence
from ..io.video import VideoReader
from ..visualization.drawing import get_id_color
from .events import UNTRACKED, Events, find_events
from .metrics import Comparison, Scores

OCCLUSION_BINS = 10
MAX_SWITCHES = 8  # shown for each run
MAX_TIMELINES = 200  # objects shown for each sequence, those with the most switches first
TILE_SIZE = (120, 180)  # width, height


class Run(NamedTuple):
    name: str
    comparisons: list[Comparison]
    scores: dict[str, Scores]


def write_report(path: Path, runs: list[Run]) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: the report's name must end in .html")
    pages = []
    for run in runs:
        sequences = [(comparison, find_events(comparison)) for comparison in run.comparisons]
        pages.append(
            {
                "name": run.name,
                "scores": run.scores,
                "occlusion": count_tracked_by_occlusion(sequences),
                "timelines": {c.name: _build_timeline(c, events) for c, events in sequences},
                "switches": _find_worst_switches(sequences),
            }
        )
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("report.html")
    write_atomically(path, template.render(runs=pages, max_objects=MAX_TIMELINES).encode())


def count_tracked_by_occlusion(sequences: list[tuple[Comparison, Events]]) -> list[tuple[int, int]]:
    """Return (tracked boxes, all boxes) for each occlusion bin, as in the paper's Figure 4."""
    occlusion = np.concatenate(
        [1 - c.ground_truth.visibility[events.rows] for c, events in sequences]
    )
    tracked = np.concatenate([events.result_rows != UNTRACKED for _, events in sequences])
    bins = (occlusion * OCCLUSION_BINS).astype(int).clip(0, OCCLUSION_BINS - 1)
    counts = (np.bincount(b, minlength=OCCLUSION_BINS).tolist() for b in (bins[tracked], bins))
    return list(zip(*counts, strict=True))


def _group_by_object(comparison: Comparison, events: Events) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each ground-truth id and its indices in `events`, in frame order."""
    ids = comparison.ground_truth.table.ids[events.rows]
    order = np.argsort(ids, kind="stable")
    unique_ids, starts = np.unique(ids[order], return_index=True)
    return zip(unique_ids.tolist(), np.split(order, starts[1:]), strict=False)


def _build_timeline(comparison: Comparison, events: Events) -> dict[str, Any]:
    frames = comparison.ground_truth.table.frames[events.rows]
    ids = [*comparison.results.ids.tolist(), None]  # UNTRACKED indexes the last element
    objects = sorted(
        _group_by_object(comparison, events), key=lambda p: -events.switches[p[1]].sum()
    )
    lines = []
    for gt_id, indices in sorted(objects[:MAX_TIMELINES], key=lambda p: p[0]):
        steps = zip(frames[indices].tolist(), events.result_rows[indices].tolist(), strict=True)
        bars = []
        # Frame minus position is constant along consecutive frames.
        for (_, track), run in groupby(enumerate(steps), lambda s: (s[1][0] - s[0], ids[s[1][1]])):
            covered = [frame for _, (frame, _) in run]
            color = (
                "#ddd" if track is None else "#{2:02x}{1:02x}{0:02x}".format(*get_id_color(track))
            )
            bars.append({"start": covered[0], "length": len(covered), "id": track, "color": color})
        lines.append({"gt_id": gt_id, "bars": bars})
    return {"frames": int(frames.max(initial=1)), "objects": lines}


def _find_worst_switches(sequences: list[tuple[Comparison, Events]]) -> list[dict[str, Any]]:
    """Return the identity switches that separate the longest track segments."""
    switches = []
    for comparison, events in sequences:
        for gt_id, indices in _group_by_object(comparison, events):
            indices = indices[events.result_rows[indices] != UNTRACKED]
            segments = np.split(indices, np.flatnonzero(events.switches[indices]))
            for before, after in pairwise(segments):
                samples = [*before[-11::5][:-1], before[-1], *after[:11:5]]
                switches.append(
                    (
                        min(len(before), len(after)),
                        comparison,
                        events,
                        gt_id,
                        before,
                        after,
                        samples,
                    )
                )
    switches.sort(key=lambda switch: -switch[0])
    return [
        {
            "sequence": comparison.name,
            "gt_id": gt_id,
            "frame": comparison.ground_truth.table.frames[events.rows[after[0]]],
            "ids": comparison.results.ids[events.result_rows[[before[-1], after[0]]]],
            "image": _render_crops(comparison, events.result_rows[samples]),
        }
        for _, comparison, events, gt_id, before, after, samples in switches[:MAX_SWITCHES]
    ]


def _render_crops(comparison: Comparison, rows: np.ndarray) -> str | None:
    """Return a base64 JPEG of the result `rows` side by side, or None without their frames."""
    results, tiles = comparison.results[rows], []
    images = _read_frames(
        find_parent_sequence(comparison.ground_truth.table.path), results.frames.tolist()
    )
    if not images.keys() >= set(results.frames.tolist()):
        return None
    for frame, track, box in zip(results.frames, results.ids.tolist(), results.boxes, strict=True):
        corners = box.reshape(2, 2)
        scale = 0.7 * (TILE_SIZE / np.diff(corners, axis=0)).min()
        shift = np.divide(TILE_SIZE, 2) - scale * corners.mean(axis=0)
        tile = cv2.warpAffine(images[frame], np.c_[scale * np.eye(2), shift], TILE_SIZE)
        top_left, bottom_right = (scale * corners + shift).astype(int).tolist()
        cv2.rectangle(tile, top_left, bottom_right, get_id_color(track), 2)
        cv2.rectangle(tile, (0, 0), (TILE_SIZE[0], 16), (0, 0, 0), cv2.FILLED)
        cv2.putText(
            tile, f"{frame}: id {track}", (3, 12), 0, 0.42, get_id_color(track), 1, cv2.LINE_AA
        )
        tiles.append(tile)
    return base64.b64encode(cv2.imencode(".jpg", np.hstack(tiles))[1].data).decode()


def _read_frames(sequence: Sequence | None, numbers: list[int]) -> dict[int, np.ndarray]:
    """Return the image of each of the frame `numbers` that `sequence` has."""
    if sequence is None:
        return {}
    if sequence.images or sequence.video is None:
        paths = sequence.frame_paths
        return {number: read_image(paths[number]) for number in numbers if number in paths}
    with closing(VideoReader(str(sequence.video.absolute()), str(sequence.video))) as reader:
        frames = takewhile(lambda frame: frame.number <= max(numbers), reader)
        return {frame.number: frame.image for frame in frames if frame.number in numbers}
