"""Tracks a video repeatedly, and runs the backbone only once."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from ..inference.predictor import Predictor, Step
from ..inference.tracker import Tracker
from ..io.detection_file import DetectionFile
from ..io.mot_format import MotTable
from ..io.sources import Source
from ..structures import Tracks
from ..structures.boxes import get_box_sizes
from ..tracking.frame import PreprocessedFrame


@dataclass
class FeatureCache:
    """
    A video's frames, each of which keeps its feature maps once a step has computed them: about
    7 MB a frame for UTM-Lite. `times` and `numbers` are those of the source.
    """

    frames: list[PreprocessedFrame]
    times: list[float]
    numbers: list[int]

    @classmethod
    def read(cls, predictor: Predictor, source: Source, max_frames: int | None = None) -> Self:
        cache = cls([], [], [])
        for frame in islice(source.read_frames(), max_frames):
            cache.frames.append(predictor.preprocess(frame.image))
            cache.frames[-1].resize()
            cache.times.append(frame.time)
            cache.numbers.append(frame.number)
        return cache

    def get_steps(self, detections: DetectionFile | None, detect_every: int = 1) -> list[Step]:
        """Return the arguments of `Tracker.track`, with `detections` on every n-th frame."""
        return [
            (
                frame,
                time,
                None if detections is None or index % detect_every else detections[number],
            )
            for index, (frame, time, number) in enumerate(
                zip(self.frames, self.times, self.numbers, strict=True)
            )
        ]

    def track(
        self, tracker: Tracker, detections: DetectionFile | None, detect_every: int = 1
    ) -> list[Tracks]:
        """Return each frame's tracks, from `detections` or else from the builtin detector."""
        return [tracker.track(*step) for step in self.get_steps(detections, detect_every)]

    def convert_to_table(self, video: list[Tracks]) -> MotTable:
        """Return the tracks of each frame as the rows of a result file."""
        numbers = np.repeat(self.numbers, [len(tracks) for tracks in video])
        rows = Tracks.concatenate(video)
        values = np.column_stack(
            [numbers, rows.ids, rows.boxes[:, :2], get_box_sizes(rows.boxes), rows.scores]
        )
        return MotTable(Path(), values, np.arange(len(values)))
