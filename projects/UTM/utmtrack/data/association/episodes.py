"""Training episodes: trajectories, with real or simulated detections and network outputs."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...structures import Detections
from ...tracking.evidence import ImageBranch
from .clips import (
    TrajectoryClip,
    augment_clip,
    compute_occlusion,
    hide_objects,
    remove_occluded,
)
from .distributions import sample_log_uniform
from .simulated_detector import MAX_CLASSES, remove_scores, simulate_detections
from .simulated_network import SimulatedFrame, SimulatedImageBranch
from .synthetic_motion import sample_synthetic_clip
from .trajectories import FrameSelection, TrajectorySequence

CLIP_LENGTHS = (25, 400)  # frames
SUPPLIED_DETECTIONS = 0.75  # probability that a sequence's own detections are used


@dataclass
class Episode:
    """
    A clip as the tracker receives it.

    Attributes:
        frames: the `frame` argument of each step.
        detections: of each frame; None for the builtin detector.
        images: None for boxes only.
        supported_classes: see `LearnedTrackManager`.
    """

    clip: TrajectoryClip
    frames: Sequence[Any]
    detections: list[Detections] | None
    images: ImageBranch | None
    supported_classes: Sequence[int]


class SequenceSampler:
    """
    Draws a dataset by its weight, and then a sequence. Sequences whose names agree up to the first
    hyphen form a group, which is drawn in proportion to the square root of its length.
    """

    def __init__(self, datasets: list[list[TrajectorySequence]], weights: Sequence[float]) -> None:
        self.sequences = [sequence for dataset in datasets for sequence in dataset]
        probabilities = []
        for dataset, weight in zip(datasets, weights, strict=True):
            lengths: Counter[str] = Counter()
            for sequence in dataset:
                lengths[sequence.group] += sequence.length
            shares = np.array([s.length / math.sqrt(lengths[s.group]) for s in dataset])
            probabilities += (weight * shares / shares.sum()).tolist()
        self.probabilities = np.array(probabilities) / sum(probabilities)

    def sample(self, rng: np.random.Generator) -> TrajectorySequence:
        return self.sequences[rng.choice(len(self.sequences), p=self.probabilities)]


def generate_simulated_episodes(
    rng: np.random.Generator,
    sampler: SequenceSampler,
    synthetic_fraction: float,
    simulated_network_fraction: float,
) -> Iterator[Episode]:
    """Yield episodes that need no images, without end."""
    while True:
        length, detections = round(float(sample_log_uniform(rng, *CLIP_LENGTHS))), None
        if rng.random() < synthetic_fraction:
            clip = sample_synthetic_clip(rng, length)
        else:
            sequence = sampler.sample(rng)
            selection = sequence.sample_frames(rng, length)
            if sequence.detections is not None and rng.random() < SUPPLIED_DETECTIONS:
                detections = get_supplied_detections(rng, sequence, selection)
            clip = sequence.create_clip(rng, selection, with_distractors=detections is not None)
        has_images = rng.random() < simulated_network_fraction
        if detections is None:
            clip = augment_clip(rng, clip)
            if has_images and rng.random() < 0.3:
                clip = replace(clip, boxes=hide_objects(rng, clip.boxes, clip.interval))
        if not clip.boxes.size:
            continue
        occlusion = compute_occlusion(clip)
        if detections is None:
            if rng.random() < 0.3:
                clip = remove_occluded(rng, clip, occlusion)
            detections = simulate_detections(rng, clip, occlusion)
        yield Episode(
            clip,
            [SimulatedFrame(clip.image_size, has_images, i) for i in range(len(clip.times))],
            detections,
            SimulatedImageBranch(rng, clip, occlusion) if has_images else None,
            supported_classes=range(MAX_CLASSES) if rng.random() < 0.75 else (),
        )


def get_supplied_detections(
    rng: np.random.Generator, sequence: TrajectorySequence, selection: FrameSelection
) -> list[Detections]:
    detections = sequence.get_detections(selection)
    return remove_scores(rng, detections) if rng.random() < 0.1 else detections
