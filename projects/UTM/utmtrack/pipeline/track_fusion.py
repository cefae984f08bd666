"""Fusion of the tracks of a forward and a backward pass over one video."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ..structures import Tracks
from ..structures.boxes import compute_iou
from ..tracking.assignment import solve_assignment

MIN_IOU = 0.5  # to match boxes of the two passes
MIN_SHARED_FRAMES = 4  # that a backward track must share with each of two tracks to merge them


def fuse_tracks(forward: list[Tracks], backward: list[Tracks]) -> list[Tracks]:
    """
    Extend and merge the `forward` tracks with the `backward` tracks. A tracker initializes a track
    late and removes it late, so the passes complement each other.

    Both lists have one entry per frame, in frame order. The result uses the forward ids.
    """
    pairs = [
        solve_assignment(compute_iou(a.boxes, b.boxes) - MIN_IOU)
        for a, b in zip(forward, backward, strict=True)
    ]
    id_mapping = _find_id_mapping(forward, backward, pairs)
    forward_ids: dict[int, int] = {}  # the last match of each backward id
    fused = []
    frames = list(zip(forward, backward, pairs, strict=True))
    for forward_tracks, backward_tracks, (forward_indices, backward_indices) in reversed(frames):
        ids = np.array(
            [id_mapping.get(track_id, track_id) for track_id in forward_tracks.ids.tolist()],
            np.int64,
        )
        forward_tracks = replace(
            forward_tracks,
            ids=ids,
            boxes=forward_tracks.boxes.copy(),
            is_observed=forward_tracks.is_observed.copy(),
        )
        weights = (backward_tracks.is_observed[backward_indices] + 0.1) / (
            forward_tracks.is_observed[forward_indices]
            + 0.2
            + backward_tracks.is_observed[backward_indices]
        )
        forward_tracks.boxes[forward_indices] += weights[:, None] * (
            backward_tracks.boxes[backward_indices] - forward_tracks.boxes[forward_indices]
        )
        forward_tracks.is_observed[forward_indices] |= backward_tracks.is_observed[backward_indices]
        forward_ids.update(
            zip(
                backward_tracks.ids[backward_indices].tolist(),
                ids[forward_indices].tolist(),
                strict=True,
            )
        )

        overlaps = compute_iou(backward_tracks.boxes, forward_tracks.boxes).max(axis=1, initial=0)
        unmatched = backward_tracks[backward_tracks.is_observed & (overlaps < MIN_IOU)]
        unmatched.ids = np.array(
            [forward_ids.get(track_id, 0) for track_id in unmatched.ids.tolist()], np.int64
        )
        merged = forward_tracks + unmatched[unmatched.ids > 0]
        # Keep one box per id, preferring an observed one.
        merged = merged[np.argsort(~merged.is_observed, kind="stable")]
        fused.append(merged[np.unique(merged.ids, return_index=True)[1]])
    return fused[::-1]


def extend_global_ids(video: list[Tracks]) -> None:
    """
    Give each track, in all its frames, the `global_id` that it had longest, unless a track that
    had it for longer is seen at the same time.
    """
    frames: defaultdict[int, set[int]] = defaultdict(set)
    counts: Counter[tuple[int, int]] = Counter()
    for index, tracks in enumerate(video):
        for track_id, global_id in zip(
            tracks.ids.tolist(), tracks.global_ids.tolist(), strict=True
        ):
            frames[track_id].add(index)
            counts[track_id, global_id] += global_id >= 0
    global_ids: dict[int, int] = {}
    used_frames: defaultdict[int, set[int]] = defaultdict(set)
    for (track_id, global_id), _ in (+counts).most_common():
        if track_id not in global_ids and used_frames[global_id].isdisjoint(frames[track_id]):
            global_ids[track_id] = global_id
            used_frames[global_id] |= frames[track_id]
    for tracks in video:
        tracks.global_ids = np.array([global_ids.get(i, -1) for i in tracks.ids.tolist()], np.int64)


def _find_id_mapping(
    forward: list[Tracks], backward: list[Tracks], pairs: list[tuple[np.ndarray, np.ndarray]]
) -> dict[int, int]:
    """Map each forward id to an earlier one, if a backward track matches both in turn."""
    observed_frames: dict[int, set[int]] = defaultdict(set)
    shared_counts: dict[int, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for frame, (forward_tracks, backward_tracks, (forward_indices, backward_indices)) in enumerate(
        zip(forward, backward, pairs, strict=True)
    ):
        for track_id in forward_tracks.ids[forward_tracks.is_observed].tolist():
            observed_frames[track_id].add(frame)
        for track_id, backward_id in zip(
            forward_tracks.ids[forward_indices].tolist(),
            backward_tracks.ids[backward_indices].tolist(),
            strict=True,
        ):
            shared_counts[backward_id][track_id] += 1

    id_mapping: dict[int, int] = {}

    def resolve_id(track_id: int) -> int:
        while track_id in id_mapping:
            track_id = id_mapping[track_id]
        return track_id

    for counts in shared_counts.values():
        for pair in pairwise(
            track_id for track_id, count in counts.items() if count >= MIN_SHARED_FRAMES
        ):
            first, second = sorted(map(resolve_id, pair))
            if first != second and observed_frames[first].isdisjoint(observed_frames[second]):
                observed_frames[first] |= observed_frames.pop(second)
                id_mapping[second] = first
    return {track_id: resolve_id(track_id) for track_id in id_mapping}
