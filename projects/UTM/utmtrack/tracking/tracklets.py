from dataclasses import dataclass
from typing import Self

import numpy as np

from .camera import CameraMotion
from .class_votes import create_votes, get_majority_classes
from .color_templates import ColorTemplates
from .evidence import ObjectFlow
from .kalman import KalmanFilters
from .motion_bank import COMPENSATED, COMPENSATED_MEDIUM, create_filters, transform_boxes

TENTATIVE = 0  # the id of a tracklet that has not been reported yet
NO_SLOT = -1
# Time constants, in seconds, of the running averages of a tracklet's observations.
AVERAGE_SECONDS = np.array([1e-3, 0.3, 3.0])[:, None]
NUM_AVERAGED = 24  # a detection's descriptors and innovations; see `features.context`
HIT_RATE_WEIGHTS = np.array([0.3, 0.05])  # of the latest run of the detector


@dataclass
class Tracklets(ColorTemplates, KalmanFilters):
    """
    The state of M tentative, active and lost objects. Boxes are centre x, centre y, width and
    height; times are in seconds. The inherited Kalman filters are those of `motion_bank`.

    Attributes:
        ids: (M,) track ids, or TENTATIVE.
        boxes: (M, 4) the last output box, moved with the camera since.
        measured_boxes: (M, 4) the last measurement.
        scores: (M,) the last probability that the output box is on an object.
        is_active: (M,) whether the tracklet was reported in the last frame.
        shot_indices: (M,) the camera shot that the tracklet belongs to.
        start_times: (M,) when it was first detected.
        observed_times: (M,) when it was last measured, by a detection or by its own proposal.
        detected_times: (M,) when it was last matched to a detection.
        hit_counts: (M,) matched detections.
        miss_counts: (M,) runs of the detector since the last match.
        hit_rates: (M, 2) running fractions of the detector's runs with a match.
        averages: (M, 3, NUM_AVERAGED) its observations, averaged over each of AVERAGE_SECONDS.
        match_scores: (M, 3) its matches' probabilities, averaged likewise.
        class_votes: (M, 2, V) see `class_votes`.
        slots: (M,) index in the memory bank, or NO_SLOT.
        memory_times: (M,) when the memory last took an observation, or -inf.
        embeddings: (M, 2, D) the memory's aggregate and the last embedding; zeros if unknown.
        own_cosines: (M, 2) running mean cosine of its detections to those embeddings, or 0.
    """

    ids: np.ndarray
    boxes: np.ndarray
    measured_boxes: np.ndarray
    scores: np.ndarray
    is_active: np.ndarray
    shot_indices: np.ndarray
    start_times: np.ndarray
    observed_times: np.ndarray
    detected_times: np.ndarray
    hit_counts: np.ndarray
    miss_counts: np.ndarray
    hit_rates: np.ndarray
    averages: np.ndarray
    match_scores: np.ndarray
    class_votes: np.ndarray
    slots: np.ndarray
    memory_times: np.ndarray
    embeddings: np.ndarray
    own_cosines: np.ndarray

    @classmethod
    def create(
        cls,
        boxes: np.ndarray,
        std: np.ndarray,
        classes: np.ndarray,
        time: float,
        shot_index: int,
        embedding_dim: int,
    ) -> Self:
        """Tentative tracklets at `boxes` (N, 4), whose relative errors are `std` (N, 4)."""
        count = len(boxes)
        return cls(
            **vars(create_filters(boxes, std)),
            **vars(ColorTemplates.create_empty(count)),
            ids=np.full(count, TENTATIVE),
            boxes=boxes.copy(),
            measured_boxes=boxes.copy(),
            scores=np.zeros(count),
            is_active=np.zeros(count, bool),
            shot_indices=np.full(count, shot_index),
            start_times=np.full(count, time, float),
            observed_times=np.full(count, time, float),
            detected_times=np.full(count, time, float),
            hit_counts=np.zeros(count, np.int64),
            miss_counts=np.zeros(count, np.int64),
            hit_rates=np.ones((count, len(HIT_RATE_WEIGHTS))),
            averages=np.zeros((count, len(AVERAGE_SECONDS), NUM_AVERAGED)),
            match_scores=np.ones((count, len(AVERAGE_SECONDS))),
            class_votes=create_votes(classes),
            slots=np.full(count, NO_SLOT),
            memory_times=np.full(count, -np.inf),
            embeddings=np.zeros((count, 2, embedding_dim), np.float32),
            own_cosines=np.zeros((count, 2)),
        )

    @property
    def classes(self) -> np.ndarray:
        """The class (M,) that each tracklet was detected as most often."""
        return get_majority_classes(self.class_votes)

    @property
    def active_count(self) -> int:
        return int(np.count_nonzero(self.is_active))

    @property
    def is_recent(self) -> np.ndarray:
        """(M,) whether each is active and was matched when the detector last ran."""
        return self.is_active & (self.miss_counts == 0)

    @property
    def has_embedding(self) -> np.ndarray:
        return np.count_nonzero(self.embeddings[:, 0], axis=1) > 0

    def propagate_boxes(self, interval: float, flow: ObjectFlow | None) -> np.ndarray:
        """Return `boxes` moved by optical `flow`, or else by `interval` seconds of velocity."""
        shifts = self.velocity[:, COMPENSATED_MEDIUM, :2] * interval
        if flow is not None:
            shifts[flow.indices] = flow.shifts
        return np.concatenate([self.boxes[:, :2] + shifts, self.boxes[:, 2:]], axis=1)

    def follow_camera(self, camera: CameraMotion) -> None:
        """Move the tracklets of the camera's shot with it, and suspend those of other shots."""
        is_in_shot = self.shot_indices == camera.shot_index
        self.is_active &= is_in_shot
        if camera.is_measured:
            for boxes in (self.position[:, COMPENSATED], self.boxes):
                boxes[is_in_shot] = transform_boxes(boxes[is_in_shot], camera.transform)

    def add_detections(
        self,
        indices: np.ndarray,
        observations: np.ndarray,
        match_scores: np.ndarray,
        time: float,
        interval: float,
    ) -> None:
        """
        Record a run of the detector.

        Args:
            indices: (N,) the tracklets that were matched.
            observations: (N, NUM_AVERAGED) of their detections.
            match_scores: (N,) the probabilities of the matches.
            interval: seconds since the detector's previous run.
        """
        self.hit_counts[indices] += 1
        self.miss_counts += 1
        self.miss_counts[indices] = 0
        self.hit_rates += HIT_RATE_WEIGHTS * ((self.miss_counts == 0)[:, None] - self.hit_rates)
        self.detected_times[indices] = time
        weights = np.maximum(
            -np.expm1(-interval / AVERAGE_SECONDS), 1 / self.hit_counts[indices, None, None]
        )
        scores = self.match_scores[indices]
        self.match_scores[indices] = scores + weights[:, :, 0] * (match_scores[:, None] - scores)
        weights[:, -1, 0] *= match_scores  # the longest average keeps the object's identity
        averages = self.averages[indices]
        self.averages[indices] = averages + weights * (observations[:, None] - averages)
