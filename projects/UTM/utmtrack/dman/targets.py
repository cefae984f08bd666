from dataclasses import dataclass
from typing import Self

import numpy as np

from ..tracking.class_votes import add_votes, create_votes
from .candidates import Candidates
from .motion import BoxMotion

TENTATIVE_ID = 0  # of a target that is not confirmed
LOGIT_SECONDS = 0.3  # time constant of a target's score


@dataclass
class Targets(BoxMotion):
    """
    DMAN's N tracked and lost targets, without their appearance. Times are in seconds.

    Attributes:
        ids: (N,) track ids, or `TENTATIVE_ID`.
        slots: (N,) rows in the `TargetBank`.
        shot_indices: (N,) the shot in which each target can be matched and reported.
        is_tracked: (N,) False for a lost target.
        hit_rates: (N,) running fraction of the detector's runs that found the target.
        logits: (N,) running mean over the matched detections.
        class_votes: see `tracking.class_votes`.
        detection_heights: (N, 2) heights of the last two consecutive detections, or NaN.
        start_times: (N,) time of the first detection.
        update_times: (N,) last time at which the target was tracked.
        filter_times: (N,) last update of the correlation filter.
        sample_times: (N,) last appearance sample.
    """

    ids: np.ndarray
    slots: np.ndarray
    shot_indices: np.ndarray
    is_tracked: np.ndarray
    hit_rates: np.ndarray
    logits: np.ndarray
    class_votes: np.ndarray
    detection_heights: np.ndarray
    start_times: np.ndarray
    update_times: np.ndarray
    filter_times: np.ndarray
    sample_times: np.ndarray

    @classmethod
    def create(
        cls, candidates: Candidates, slots: np.ndarray, shot_index: int, time: float
    ) -> Self:
        """Return one tentative target for each of `candidates`."""
        count = len(candidates)
        return cls(
            **vars(BoxMotion.from_boxes(candidates.boxes, candidates.box_std)),
            ids=np.full(count, TENTATIVE_ID),
            slots=slots,
            shot_indices=np.full(count, shot_index),
            is_tracked=np.ones(count, bool),
            hit_rates=np.ones(count),
            logits=candidates.logits,
            class_votes=create_votes(candidates.classes),
            detection_heights=np.full((count, 2), np.nan),
            start_times=np.full(count, time),
            update_times=np.full(count, time),
            filter_times=np.full(count, -np.inf),
            sample_times=np.full(count, -np.inf),
        )

    @property
    def is_confirmed(self) -> np.ndarray:
        return self.ids != TENTATIVE_ID

    def record_detections(
        self, indices: np.ndarray, candidates: Candidates, time: float
    ) -> np.ndarray:
        """
        Update score and class of the targets `indices` (M,) from their matched `candidates`.

        Returns:
            (M, 3) heights of each target's last three consecutive detections, or NaN.
        """
        weights = np.minimum(-np.expm1((self.update_times[indices] - time) / LOGIT_SECONDS), 0.5)
        self.logits[indices] += weights * (candidates.logits - self.logits[indices])
        add_votes(self.class_votes, indices, candidates.classes)
        heights = np.column_stack([self.detection_heights[indices], candidates.detection_heights])
        self.detection_heights[:] = np.nan
        self.detection_heights[indices] = heights[:, 1:]
        return heights
