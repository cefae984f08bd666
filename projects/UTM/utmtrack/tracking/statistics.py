"""Running statistics of one video, which tell the association model what it is working with."""

import math
from collections.abc import Iterable

import numpy as np

# The value of each statistic before the video has given any sample.
DETECTOR_PRIORS = {
    # The detector's scores: of all detections, and of those matched to confirmed tracklets.
    "score": 0.0,
    "squared_score": 0.0,
    "is_binary_score": 0.0,
    "matched_score": 0.7,
    # Fractions of the active tracklets that are matched, and of the detections that are.
    "recall": 0.85,
    "precision": 0.85,
    # Tracks that are confirmed, and that return after a second, per active track and second.
    "birth_rate": 0.1,
    "return_rate": 0.02,
    # Confirmed tracks whose centre is far from the image border, as a fraction of all confirmed.
    "is_interior_birth": 0.3,
    "active_count": 0.0,
    "is_outside": 0.0,
    "detection_overlap": 0.2,
    # The encoded colour distance between the detections of two objects.
    "color_contrast": 1.0,
}
# Likewise, for the statistics that depend on the network.
NETWORK_PRIORS = {
    # Cosines: of a detection to its tracklet, to any other detection, and to the most similar one.
    "positive_cosine": 0.85,
    "negative_cosine": 0.4,
    "hardest_negative_cosine": 0.6,
    # The box head on the detections of confirmed tracklets, and on those tracklets' proposals.
    "head_score": 0.6,
    "head_iou": 0.8,
    "head_innovation": 0.4,
    "proposal_score": 0.6,
    "proposal_iou": 0.7,
}
PRIORS = DETECTOR_PRIORS | NETWORK_PRIORS
_PRIOR_WEIGHTS = {"score": 0, "squared_score": 0, "is_binary_score": 0, "active_count": 0}
_DEFAULT_PRIOR_WEIGHT = 4.0
_MAX_WEIGHT = 400.0  # samples; older ones are forgotten exponentially
NUM_INNOVATIONS = 16


class VideoStatistics:
    """
    Attributes:
        means, weights: the running mean of each name in `PRIORS`, and its number of samples.
        innovations: (NUM_INNOVATIONS,) mean residual of the motion predictions.
        score_range: the lowest and the highest detector score so far.
        age: seconds since the video's first frame.
    """

    def __init__(self) -> None:
        self.means = dict(PRIORS)
        self.weights = {name: _PRIOR_WEIGHTS.get(name, _DEFAULT_PRIOR_WEIGHT) for name in PRIORS}
        self.innovations = np.full(NUM_INNOVATIONS, 0.4)
        self.innovation_weight = 1.0
        self.score_range = np.array([math.inf, -math.inf])
        self.age = 0.0

    # A table has one row of mean and weight for each prior, in order. Missing rows keep the priors.
    detector_table = property(
        lambda self: self._get_table(DETECTOR_PRIORS),
        lambda self, table: self._set_table(DETECTOR_PRIORS, table),
    )
    network_table = property(
        lambda self: self._get_table(NETWORK_PRIORS),
        lambda self, table: self._set_table(NETWORK_PRIORS, table),
    )

    def _get_table(self, names: Iterable[str]) -> np.ndarray:
        return np.array([(self.means[name], self.weights[name]) for name in names])

    def _set_table(self, names: Iterable[str], table: np.ndarray) -> None:
        for name, (mean, weight) in zip(names, table.tolist(), strict=False):
            self.means[name], self.weights[name] = mean, weight

    def has_samples(self, name: str) -> bool:
        return self.weights[name] > _PRIOR_WEIGHTS.get(name, _DEFAULT_PRIOR_WEIGHT)

    def add_total(self, name: str, total: float, weight: float) -> None:
        """Add samples whose values sum to `total` and whose weights sum to `weight`."""
        if weight > 0:
            new_weight = self.weights[name] + weight
            self.means[name] += (float(total) - weight * self.means[name]) / new_weight
            self.weights[name] = min(new_weight, _MAX_WEIGHT)

    def add_samples(self, name: str, values: np.ndarray) -> None:
        self.add_total(name, values.sum(), len(values))

    def add_innovations(self, innovations: np.ndarray) -> None:
        """`innovations` is (N, NUM_INNOVATIONS)."""
        weight = self.innovation_weight + len(innovations)
        self.innovations += (innovations.sum(axis=0) - len(innovations) * self.innovations) / weight
        self.innovation_weight = min(weight, _MAX_WEIGHT)

    def add_scores(self, scores: np.ndarray) -> None:
        """Add a frame's detector scores, on their own scale."""
        self.add_samples("score", scores)
        self.add_samples("squared_score", scores**2)
        self.add_samples("is_binary_score", (scores == 0) | (scores == 1))

    def extend_score_range(self, scores: np.ndarray) -> None:
        low, high = self.score_range
        self.score_range = np.array([scores.min(initial=low), scores.max(initial=high)])

    @property
    def has_probabilities(self) -> bool:
        """Whether all scores so far are from 0 to 1."""
        return bool(self.score_range[0] >= 0 and self.score_range[1] <= 1)

    @property
    def score_std(self) -> float:
        return math.sqrt(max(self.means["squared_score"] - self.means["score"] ** 2, 0))

    def normalize_scores(self, scores: np.ndarray) -> np.ndarray:
        """Map scores on any scale to 0 to 1. Scores that are all equal become 1."""
        low, high = self.score_range
        if low == high and not 0 < high <= 1:
            return np.ones_like(scores)
        if self.has_probabilities:
            return scores
        low = min(low, 0) if high > 0 else low
        return (scores - low) / (high - low)

    def normalize_cosines(
        self, cosines: np.ndarray, origins: np.ndarray | None = None
    ) -> np.ndarray:
        """
        Express `cosines` relative to `origins` or, where those are None or 0, to this video's
        matches. The unit is the gap between its matches and its other pairs, so the result does
        not depend on the embedding network's range.
        """
        positive = self.means["positive_cosine"]
        gap = max(positive - self.means["negative_cosine"], 0.03)
        origin = positive if origins is None else np.where(origins, origins, positive)
        return np.arcsinh((cosines - origin) * (2 / gap))
