"""Runs the tracker on training episodes, and keeps its steps for training (DAgger)."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from ...modeling.association import AssociationExample, AssociationModel
from ...structures import Detections
from ...tracking.learned_manager import NO_DETECTIONS, LearnedTrackManager, StepRecord
from ...tracking.options import TrackerOptions
from ...tracking.schedule import KeyframeSchedule
from .episodes import Episode
from .labeling import RolloutLabeler

MIN_KEEP_PROBABILITY = 0.2  # of a step in which the model is certain and right
MIN_BUFFER_SIZE = 1000  # steps that are collected before the first batch

type Example = AssociationExample[np.ndarray]


def roll_out(
    rng: np.random.Generator, model: AssociationModel, episode: Episode, options: TrackerOptions
) -> Iterator[tuple[Example, StepRecord]]:
    """Track `episode` on a random schedule, and yield each step with its ground truth."""
    clip, is_builtin = episode.clip, episode.detections is None
    state = LearnedTrackManager(model, options, episode.images, episode.supported_classes)
    labeler = RolloutLabeler(clip.boxes.shape[1])
    frame_detections = _schedule_detections(rng, episode)
    seconds = rng.choice([0, 0.18, 0.18, 0.18, 0.28, 0.28, 0.28, 0.42])
    max_uncertainty = rng.choice([0.2, 0.2, math.inf])
    schedule = KeyframeSchedule(False, is_builtin, None, seconds, seconds, 0, max_uncertainty)

    steps = zip(episode.frames, clip.times.tolist(), frame_detections, clip.boxes, strict=True)
    for frame, time, detections, gt_boxes in steps:
        frame_type = schedule.schedule_frame(state.clock, time, detections is not None)
        detector_interval = max(time - state.clock.detection_time, clip.interval)
        with torch.inference_mode():
            _, step = state.record_step(frame, time, detections, frame_type)
        yield labeler.label_step(step, gt_boxes, detector_interval), step


def _schedule_detections(rng: np.random.Generator, episode: Episode) -> list[Detections | None]:
    """Return each frame's detections, of a detector that may skip frames or fail for a while."""
    interval, length = episode.clip.interval, len(episode.frames)
    if episode.detections is None:
        return [None] * length
    factor = 1 if episode.images is None else 3  # an image lets the tracker do without a detector
    is_sparse = interval < 0.11 and rng.random() < 0.035 * factor**2
    stride = rng.integers(2, max(round(0.25 / interval), 2) + 1) if is_sparse else 1
    frames = [None if index % stride else d for index, d in enumerate(episode.detections)]
    if rng.random() < 0.03 * factor**2:
        start, count = rng.integers(1, length + 1), round(rng.uniform(0.1, factor) / interval)
        replacement = None if rng.random() < 0.5 else NO_DETECTIONS
        frames[start : start + count] = [replacement] * len(frames[start : start + count])
    return frames


def generate_examples(
    rng: np.random.Generator,
    model: AssociationModel,
    episodes: Iterable[Episode],
    options: TrackerOptions,
    min_keep_probability: float = MIN_KEEP_PROBABILITY,
) -> Iterator[Example]:
    """Yield a weighted sample of the steps of `episodes` that favours the hard ones."""
    for episode in episodes:
        for index, (example, step) in enumerate(roll_out(rng, model, episode, options)):
            # Sampling by the model's uncertainty leaves it calibrated. Sampling by its errors does
            # not, so the weights undo that part.
            probabilities, targets = step.match_probabilities, example.targets
            uncertainty = min_keep_probability + 1.5 * probabilities @ (1 - probabilities)
            uncertainty += 0.5 * (index < 3) + 0.2 * (len(step.row_boxes) < 5)
            errors = np.abs(probabilities - targets.is_match) @ targets.pair_weights
            keep_probability = min(uncertainty + errors / 2, 1)
            if len(step.row_boxes) and rng.random() < keep_probability:
                # Crowded frames would otherwise outweigh those with few objects.
                weight = min(math.sqrt(10 / (len(step.detection_boxes) + 1)), 1.7)
                targets.pair_weights[:] *= weight * min(uncertainty, 1) / keep_probability
                targets.row_weights[:] *= weight
                yield example


class ReplayBuffer:
    """Recent `examples`. It takes one new example for every `reuse` that are drawn from it."""

    def __init__(self, examples: Iterator[Example], capacity: int, reuse: float) -> None:
        self.source, self.capacity, self.reuse = examples, capacity, reuse
        self.examples: list[Example] = []
        self.added_count = self.drawn_count = 0

    def sample(self, rng: np.random.Generator, count: int) -> list[Example]:
        self.drawn_count += count
        min_size = min(MIN_BUFFER_SIZE, self.capacity)
        while count and self.added_count < min_size + self.drawn_count / self.reuse:
            if len(self.examples) < self.capacity:
                self.examples.append(next(self.source))
            else:
                self.examples[rng.integers(len(self.examples))] = next(self.source)
            self.added_count += 1
        return [self.examples[i] for i in rng.integers(max(len(self.examples), 1), size=count)]
