"""An `ImageBranch` that works from ground truth, as a random network on a random video would."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit

from ...structures import Detections
from ...structures.boxes import compute_iou, get_box_sizes
from ...structures.head_outputs import HeadOutputs
from ...tracking.camera import CameraMotion, CameraMotionEstimator
from ...tracking.evidence import ObjectFlow
from .clips import Occlusion, TrajectoryClip
from .distributions import sample_log_uniform, sample_process
from .rendering import ClipRenderer


class SimulatedFrame(NamedTuple):
    size: tuple[int, int]
    has_image: bool
    frame_index: int


class SimulatedHead(NamedTuple):
    """A box head's outputs on each of N objects in each of T frames."""

    logits: np.ndarray  # (T, N)
    box_errors: np.ndarray  # (T, N, 4), in units of `box_std`
    box_std: float  # relative to the box's size
    correction: float  # fraction of a proposal's error that it removes


def _normalize(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.sqrt((vectors**2).sum(axis=-1, keepdims=True))).astype(np.float32)


class SimulatedImageBranch:
    """
    Its embeddings range from decisive to useless, and its box head from accurate to ignorant of
    the objects, so that the association model learns to judge both from the video.
    """

    embedding_dim = 24

    def __init__(
        self,
        rng: np.random.Generator,
        clip: TrajectoryClip,
        occlusion: Occlusion,
    ) -> None:
        fractions, occluders = occlusion
        self.rng, self.clip, self.occlusion = rng, clip, fractions
        self.is_present, self.renderer = clip.is_present, ClipRenderer(rng, clip)
        _, count = shape = fractions.shape

        def sample_slow_noise(dim: int, low: float, high: float) -> np.ndarray:
            return sample_process(
                rng, (*shape, dim), sample_log_uniform(rng, low, high) / clip.interval
            )

        # An embedding is a common part, a group's part, the object's own, and its changing pose.
        dim = self.embedding_dim
        self.common = rng.standard_normal(dim) * sample_log_uniform(rng, 0.3, 2.5)
        groups = rng.standard_normal((3, dim))[rng.integers(3, size=count)] * rng.uniform(0, 1)
        identities = rng.standard_normal((count, dim)) * rng.choice([0, 0.2, 0.5, 1, 1, 1])
        appearances = groups + identities + sample_slow_noise(dim, 0.3, 4) * rng.uniform(0.1, 0.7)
        # A box that is clipped or changes its shape shows something else.
        aspects = np.log(np.divide(*(clip.boxes[..., 2:] - clip.boxes[..., :2]).T)).T
        distortions = np.nan_to_num(
            aspects - np.ma.median(np.ma.masked_invalid(aspects), axis=0).data
        )[..., None]
        phases = distortions * rng.normal(0, rng.uniform(0, 2), dim) + rng.uniform(0, 7, dim)
        appearances += np.cos(phases) * rng.uniform(0.3, 2)
        # Other lighting moves all embeddings at once, in part in the same direction.
        lighting = self.renderer.lighting_indices
        shifts = rng.standard_normal((lighting[-1] + 1, count + 1, dim)) * rng.uniform(0.3, 1.2)
        shifts[0] = 0
        appearances += shifts[lighting, 1:] + shifts[lighting, :1]
        others = np.take_along_axis(appearances, occluders[..., None], axis=1)
        self.appearances = appearances + (others - appearances) * fractions[..., None] ** 1.5 * 0.9
        self.embedding_noise = rng.uniform(0.05, 0.4)

        def sample_head(is_known: bool) -> SimulatedHead:
            spread = rng.uniform(0.5, 2.5)
            logits = rng.uniform(1, 5) if is_known else rng.uniform(-6, 1)
            logits += spread * (rng.standard_normal(count) + sample_slow_noise(1, 0.2, 2)[..., 0])
            errors = rng.normal(0, 0.5 if is_known else 1.0, 4) + 0.7 * sample_slow_noise(4, 0.1, 1)
            return SimulatedHead(
                logits=logits - 6 * fractions**2 * is_known,
                box_errors=errors * (1 + fractions[..., None]),
                box_std=rng.uniform(0.03, 0.08) if is_known else rng.uniform(0.06, 0.2),
                correction=rng.uniform(0.6, 0.95) if is_known else rng.uniform(0, 0.6),
            )

        is_known, self.follows_any_object = rng.random() < 0.4, rng.random() < 0.7
        self.detection_head = self.proposal_head = sample_head(is_known)
        if self.follows_any_object and not is_known:
            # It may follow objects that it cannot classify, and may be confident where it cannot.
            self.proposal_head = sample_head(rng.random() < 0.65)._replace(
                logits=sample_head(rng.random() < 0.8).logits
            )

        self.is_camera_measured = rng.random() < 0.85
        self.flow_noise = sample_log_uniform(rng, 0.003, 0.05)
        self.background_weight = rng.choice([0, 0, 0.3, 0.8])
        self.memory = np.zeros((0, dim + 1))

    def estimate_motion(
        self,
        camera: CameraMotionEstimator,
        frame: SimulatedFrame,
        time: float,
        boxes: np.ndarray,
        expected_shifts: np.ndarray,
    ) -> tuple[CameraMotion, ObjectFlow]:
        rng, clip, index = self.rng, self.clip, frame.frame_index
        camera_shift = clip.camera_shifts[index] * self.is_camera_measured
        camera_motion = CameraMotion(
            np.column_stack([np.eye(2), camera_shift]), self.is_camera_measured, 0
        )
        objects, ious = self._find_objects(max(index - 1, 0), boxes)
        sizes = get_box_sizes(boxes)
        motion = np.nan_to_num(clip.boxes[index, objects] - clip.boxes[index - 1, objects])
        shifts = (motion[:, :2] + motion[:, 2:]) / 2 - camera_shift
        # The points stay on the background where the box is off its object or moves too far.
        is_failed = (ious < 0.4) | (np.abs(shifts - expected_shifts) > 0.35 * sizes).any(axis=1)
        is_failed |= rng.random(len(boxes)) < self.background_weight
        shifts *= np.where(is_failed, rng.random(len(boxes)) ** 2, 1)[:, None]
        stds = (self.flow_noise * sizes + 0.1 * np.abs(shifts)) * np.exp(
            rng.normal(is_failed, 0.5)
        )[:, None]
        indices = np.flatnonzero(
            (self.occlusion[index, objects] < 0.4) & (rng.random(len(boxes)) < 0.95)
        )
        shifts += rng.normal(0, 1, shifts.shape) * stds
        return camera_motion, ObjectFlow(
            indices, shifts[indices], stds[indices] * rng.uniform(0.2, 1)
        )

    def get_color_thumbnail(self, frame: SimulatedFrame) -> np.ndarray:
        return self.renderer.render_frame(frame.frame_index)

    def detect_objects(
        self,
        frame: SimulatedFrame,
        tracklet_boxes: np.ndarray,
        slots: np.ndarray,
        classes: np.ndarray,
    ) -> tuple[Detections, HeadOutputs]:
        raise NotImplementedError("a simulated network has no builtin detector")

    def run_heads(
        self,
        frame: SimulatedFrame,
        boxes: np.ndarray,
        tracklet_boxes: np.ndarray,
        slots: np.ndarray,
        refinement_steps: int,
    ) -> HeadOutputs:
        rng, index = self.rng, frame.frame_index
        boxes = np.concatenate([tracklet_boxes, boxes])
        count, sizes = len(boxes), np.tile(get_box_sizes(boxes), 2)
        objects, ious = self._find_objects(index, boxes)
        on_object = expit((ious - 0.35) * 15)[:, None]
        targets = np.nan_to_num(self.clip.boxes[index, objects])
        heads = self.detection_head, self.proposal_head
        rows = (np.arange(count) < len(slots)).astype(int), np.arange(count)
        errors = np.array([head.box_errors[index, objects] for head in heads])[rows]
        logits = np.array([head.logits[index, objects] for head in heads])[rows]
        std, correction = np.array([(h.box_std, h.correction) for h in heads])[rows[0]].T[..., None]
        errors += rng.normal(0, 0.4, (count, 4))
        changes = correction * on_object * (targets - boxes) + errors * std * sizes
        logits = -5 + on_object[:, 0] * (5 + logits) + rng.normal(0, 0.7, count)

        noise = rng.standard_normal((count, self.embedding_dim))
        noise *= ((self.embedding_noise + (1 - ious) ** 2) * rng.lognormal(0, 0.4, count))[:, None]
        embeddings = _normalize(self.common + on_object * self.appearances[index, objects] + noise)
        cosines = np.zeros(count)
        cosines[: len(slots)] = (_normalize(self.memory[slots, 1:]) * embeddings[: len(slots)]).sum(
            1
        )
        same_identity_scores = expit(8 * cosines - 4.5 + logits / 2 + rng.normal(0, 1, count))
        return HeadOutputs(
            boxes=boxes + np.clip(changes, -0.4 * sizes, 0.4 * sizes),
            box_std=sizes * std * np.exp(rng.normal(0, 0.3, (count, 1))),
            scores=expit(logits),
            classes=np.zeros(count, np.int64),
            same_identity_scores=same_identity_scores,
            visibility=expit(2.5 - 5 * self.occlusion[index, objects] + rng.normal(0, 1, count)),
            embeddings=embeddings,
            roi_features=torch.empty(count, 0),
        )

    def allocate_slots(self, count: int, used_slots: np.ndarray) -> np.ndarray:
        self.memory = np.pad(self.memory, [(0, count), (0, 0)])
        return np.arange(len(self.memory) - count, len(self.memory))

    def update_memory(
        self, slots: np.ndarray, outputs: HeadOutputs, indices: np.ndarray
    ) -> np.ndarray:
        # Column 0 counts the observations; the others are their running mean.
        self.memory[slots, 0] += 1
        weights = 1 / np.minimum(self.memory[slots, :1], 20)
        self.memory[slots, 1:] += weights * (outputs.embeddings[indices] - self.memory[slots, 1:])
        return _normalize(self.memory[slots, 1:])

    def _find_objects(self, index: int, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The object of frame `index` that each of `boxes` overlaps most, and that IoU."""
        objects = np.flatnonzero(self.is_present[index])
        if not len(objects):
            return np.zeros(len(boxes), np.int64), np.zeros(len(boxes))
        ious = compute_iou(boxes, self.clip.boxes[index, objects])
        return objects[ious.argmax(axis=1)], ious.max(axis=1)
