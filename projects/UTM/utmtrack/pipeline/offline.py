"""Offline tracking: a forward and a backward pass, fused and smoothed."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import IO, Any

import cv2
import numpy as np

from ..inference.inputs import convert_to_array
from ..inference.predictor import Step
from ..inference.tracker import Tracker
from ..structures import Tracks
from ..tracking.frame import PreprocessedFrame
from .track_fusion import extend_global_ids, fuse_tracks
from .track_smoothing import refine_tracks

type Size = tuple[int, int]


def refine_offline(
    tracker: Tracker, forward: list[Tracks], reversed_steps: Iterable[Step]
) -> list[Tracks]:
    """
    Return the refined tracks of each frame.

    Args:
        tracker: produced `forward`. A copy of it runs the backward pass.
        forward: the online tracks of each frame. Their embeddings are removed.
        reversed_steps: the inputs of the forward pass, from the last frame to the first.
    """
    tracker = copy.copy(tracker)
    tracker.gallery = None
    tracker.reset()
    backward: list[Tracks] = []
    times = []
    for preprocessed, time, detections in reversed_steps:
        # The ends of a track that are only predicted are trimmed, so the pass ends on a keyframe.
        if len(backward) == len(forward) - 1:
            tracker.schedule = replace(tracker.schedule, keyframe_seconds=0, builtin_seconds=0)
        backward.append(tracker.track(preprocessed, -time, detections))
        backward[-1].remove_embeddings()
        times.append(time)
    for tracks in forward:
        tracks.remove_embeddings()
    fused = fuse_tracks(forward, backward[::-1])
    refined = refine_tracks(fused, np.array(times[::-1]), tracker.network.cfg.TRACKER.OFFLINE)
    extend_global_ids(refined)
    return refined


class Recording:
    """Stores steps in `file` at the model's input size, because video decodes only forward."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.steps: list[tuple[int, int, Size, Size, float, np.ndarray | None]] = []

    def add_step(self, preprocessed: PreprocessedFrame, time: float, detections: Any) -> None:
        start = self.file.tell()
        if preprocessed.has_image:
            self.file.write(cv2.imencode(".jpg", preprocessed.image)[1].data)
        rows = None if detections is None else convert_to_array(detections)
        self.steps.append(
            (
                start,
                self.file.tell() - start,
                preprocessed.size,
                preprocessed.frame_size,
                time,
                rows,
            )
        )

    def read_reversed(self) -> Iterable[Step]:
        for start, length, size, frame_size, time, rows in reversed(self.steps):
            self.file.seek(start)
            jpeg = np.frombuffer(self.file.read(length), np.uint8)
            image = cv2.imdecode(jpeg, cv2.IMREAD_COLOR) if length else None
            yield PreprocessedFrame(image, size, frame_size), time, rows
