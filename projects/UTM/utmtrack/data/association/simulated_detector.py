"""Detections from ground truth, with the faults of a random detector."""

from dataclasses import replace

import numpy as np
import torch
from scipy.special import expit, logit
from torchvision.ops import nms

from ...structures import Detections
from ...structures.boxes import get_box_sizes
from .clips import Occlusion, TrajectoryClip
from .distributions import sample_log_uniform, sample_process

EXACT_PROBABILITY = 0.05  # that the detections are the ground truth
MAX_CLASSES = 5


class DetectorModel:
    """A random detector on one clip. Arrays have one entry (T, K) for each frame and object."""

    def __init__(
        self, rng: np.random.Generator, clip: TrajectoryClip, occlusion: Occlusion
    ) -> None:
        self.rng, self.clip, self.occlusion = rng, clip, occlusion
        self.sizes = np.tile(clip.boxes[..., 2:] - clip.boxes[..., :2], 2)
        # The fraction of each error's variance that persists over frames, as in real detectors.
        self.persistence = rng.uniform(0.3, 0.9) * (rng.random() < 0.58)
        is_confident = rng.random() < 0.75
        # Lowers a box's score and, with persistent errors, also its accuracy.
        self.difficulty = self.sample_noise()
        self.mean_score = rng.uniform(0.82, 0.96) if is_confident else rng.uniform(0.45, 0.82)

    def sample_noise(self, *trailing: int) -> np.ndarray:
        """Return noise (T, K, *trailing) of unit variance."""
        rng, shape = self.rng, (*self.clip.boxes.shape[:2], *trailing)
        slow = sample_process(rng, shape, sample_log_uniform(rng, 0.1, 1) / self.clip.interval)
        return self.persistence**0.5 * slow + (1 - self.persistence) ** 0.5 * rng.normal(size=shape)

    def sample_boxes(self) -> np.ndarray:
        rng, gt_boxes, (fractions, occluders) = self.rng, self.clip.boxes, self.occlusion
        std = np.clip(0.027 * np.exp(rng.normal(0, 0.55)), 0.004, 0.13)
        errors = self.sample_noise(4) * (std + rng.uniform(0.01, 0.08) * fractions)[..., None]
        if self.persistence:
            anisotropy = np.array([1.5, 0.7, 1.5, 0.7]) ** (rng.random() < 0.6)
            spreads = rng.uniform(0.2, 0.5) + rng.uniform(0, 0.7) * fractions
            errors *= anisotropy * np.exp(spreads * self.difficulty)[..., None]
            # An occluded object's box shrinks to its visible part, or grows over its occluder.
            offsets = np.take_along_axis(gt_boxes, occluders[..., None], axis=1) - gt_boxes
            pull = fractions * (self.sample_noise() + 0.5) * rng.uniform(0, 0.4)
            errors += np.nan_to_num(np.clip(offsets / self.sizes, -0.8, 0.8)) * pull[..., None]
        return gt_boxes + errors * self.sizes

    def sample_detected(self) -> np.ndarray:
        """An object is missed at random, when it is occluded, and in stretches."""
        rng, fractions, persistence = self.rng, self.occlusion.fractions, self.persistence
        miss_rates = rng.uniform(0.3, 1) * fractions ** rng.uniform(1.5, 4)
        if persistence and rng.random() < 0.3:
            miss_rates = expit((fractions - rng.uniform(0.4, 0.9)) * 12)
        miss_rates = np.minimum(miss_rates + sample_log_uniform(rng, 0.008, 0.12), 0.995)
        noise = (1 - 0.7 * persistence) * rng.logistic(size=fractions.shape)
        is_detected = noise + 1.8 * persistence * self.sample_noise() > logit(miss_rates)
        if persistence and rng.random() < 0.2:
            stretches = sample_process(rng, fractions.shape, 1 / self.clip.interval)
            is_detected &= stretches > rng.uniform(-2, -0.8)
        return is_detected & self.clip.is_present

    def sample_scores(self) -> np.ndarray:
        rng, fractions = self.rng, self.occlusion.fractions
        count = fractions.shape[1]
        scores = self.mean_score * (1 - rng.uniform(0.2, 0.7) * fractions ** rng.uniform(1, 3))
        difficulty = self.difficulty * rng.uniform(0.2, 1) * (1 + 2 * fractions) + rng.normal(
            0, self.persistence, count
        )
        scores -= difficulty * rng.uniform(0.01, 0.1)
        scores += rng.normal(0, rng.uniform(0, 0.07), scores.shape)
        return scores * rng.uniform(0.45, 1, count) if rng.random() < 0.15 else scores

    def sample_classes(self) -> np.ndarray:
        rng, shape = self.rng, self.clip.boxes.shape[:2]
        class_count = rng.choice([1, 1, 1, 2, MAX_CLASSES])
        is_wrong = rng.random(shape) < rng.choice([0, 0.02, 0.2])
        classes = rng.integers(class_count, size=shape[1])
        return np.where(is_wrong, rng.integers(class_count, size=shape), classes)

    def sample_duplicates(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return loose or partial second boxes, their scores, and whether each is output."""
        rng, shape = self.rng, scores.shape
        boxes = self.clip.boxes + self.sample_noise(4) * self.sizes * rng.uniform(0.12, 0.3)
        if rng.random() < 0.3:
            boxes[..., 3] -= self.sizes[..., 3] * rng.uniform(0, 0.6, shape[1])
        noise = rng.logistic(size=shape) + 2 * self.persistence * self.sample_noise()
        noise -= rng.uniform(0, 2.5) * self.persistence * self.occlusion.fractions
        is_output = self.clip.is_present & (noise < logit(sample_log_uniform(rng, 0.005, 0.15)))
        return boxes, scores * rng.uniform(0.15, rng.uniform(0.6, 0.95), shape), is_output


def simulate_detections(
    rng: np.random.Generator, clip: TrajectoryClip, occlusion: Occlusion
) -> list[Detections]:
    """Return the detections of each frame."""
    model = DetectorModel(rng, clip, occlusion)
    scores, classes = model.sample_scores(), model.sample_classes()
    parts = [(clip.boxes, scores, clip.is_present)]
    nms_threshold = 1.0
    if rng.random() > EXACT_PROBABILITY:
        parts = [
            (model.sample_boxes(), scores, model.sample_detected()),
            model.sample_duplicates(scores),
            _simulate_clutter(rng, clip, model.mean_score),
        ]
        nms_threshold = rng.uniform(0.5, 0.8) if model.persistence else 1.0
    boxes, scores, is_output = (
        np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True)
    )
    classes = classes[:, np.arange(scores.shape[1]) % classes.shape[1]]
    if not (clip.boxes[..., :2] < 0).any() and rng.random() < 0.6:
        boxes = np.clip(boxes, 0, clip.image_size[::-1] * 2)
    is_output &= (boxes[..., 2:] - boxes[..., :2]).min(axis=2) > 1
    scores = scores.clip(0.06, 0.999)
    output_scores = _distort_scores(rng, scores)

    frames = []
    for index, kept in enumerate(map(np.flatnonzero, is_output)):
        tensors = torch.from_numpy(boxes[index, kept]), torch.from_numpy(scores[index, kept])
        kept = kept[nms(*tensors, nms_threshold).numpy()]
        frames.append(
            Detections(boxes[index, kept], output_scores[index, kept], classes[index, kept], kept)
        )
    return frames


def remove_scores(rng: np.random.Generator, frames: list[Detections]) -> list[Detections]:
    """Return the stronger of a real detector's boxes, with a constant or a binary score."""
    scores = np.concatenate([detections.scores for detections in frames])
    if not len(scores):
        return frames
    minimum, middle = np.quantile(
        scores, [rng.uniform(0.15, 0.45), rng.choice([0, rng.uniform(0.3, 0.8)])]
    )
    return [replace(d, scores=1.0 * (d.scores >= middle))[d.scores >= minimum] for d in frames]


def _simulate_clutter(
    rng: np.random.Generator, clip: TrajectoryClip, mean_score: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Boxes (T, C, 4) on the background, their scores (T, C), and whether each is output."""
    length, examples = len(clip.times), clip.boxes[clip.is_present]
    count = rng.choice([0, 0, 3, 12]) if len(examples) else 0
    sizes = get_box_sizes(examples[rng.integers(max(len(examples), 1), size=count)])
    centers = (
        rng.random((count, 2)) * clip.image_size[::-1] + np.cumsum(clip.camera_shifts, 0)[:, None]
    )
    boxes = np.concatenate([centers - sizes / 2, centers + sizes / 2], axis=2)
    boxes += rng.normal(0, 0.06, boxes.shape) * np.tile(sizes, 2)
    strength = sample_process(
        rng, (length, count), sample_log_uniform(rng, 0.02, 0.5) / clip.interval
    )
    strength += rng.normal(-2, 0.8, count)
    return boxes, mean_score * expit(strength * 1.2 - 1.3), strength > 0


def _distort_scores(rng: np.random.Generator, scores: np.ndarray) -> np.ndarray:
    """Put probabilities on the scale of another kind of detector."""
    kind = rng.choice(
        ["same", "saturated", "unbounded", "constant", "binary"], p=[0.66, 0.15, 0.08, 0.05, 0.06]
    )
    if kind == "saturated":
        return expit(logit(scores) * rng.uniform(2, 5) + 1).round(4).clip(0.05)
    if kind == "unbounded":
        return (
            logit(scores) * sample_log_uniform(rng, 0.5, 30)
            + rng.normal(0, 2)
            + rng.choice([0, 50])
        )
    if kind == "constant":
        return np.full_like(scores, rng.choice([-1, 0, 0.9, 1, 1]))
    if kind == "binary":
        return (scores + rng.normal(0, 0.2, scores.shape[1]) > rng.uniform(0.5, 1)).astype(float)
    return scores
