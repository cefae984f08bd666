import numpy as np

HISTORY_LENGTH = 1500  # boxes over which statistics are kept
MAX_HEIGHT_ERROR = 0.3  # larger values are clipped, as outliers
# The mean height errors of strong detectors reach the first value; the second is a weak one's.
STRONG_HEIGHT_ERROR, WEAK_HEIGHT_ERROR = 0.04, 0.085
PRIOR_COUNT = 10  # boxes that the prior on the height error is worth
MIN_RANKED_COUNT = 10  # scores needed to select the confident detections by rank
MIN_SUPPORTED_SCORE = 0.15  # mean score of the refinement head on those, for objects that it knows


class DetectorStatistics:
    """
    Estimates from the video so far the detector's score scale and localization noise.

    Attributes:
        score_range: (2,) minimum and maximum score.
        has_binary_scores: whether every score was 0 or 1.
        height_errors: absolute second differences of the log height along tracks. A true height
            changes smoothly, so they measure the detector's error.
        score_pairs: (K, 2) the normalized score and the refinement head's for the same box.
    """

    def __init__(self) -> None:
        self.score_range = np.array([np.inf, -np.inf])
        self.has_binary_scores = True
        self.height_errors = np.zeros(0)
        self.score_pairs = np.zeros((0, 2))

    def add_scores(self, scores: np.ndarray) -> None:
        minimum, maximum = self.score_range
        self.score_range = np.array([scores.min(initial=minimum), scores.max(initial=maximum)])
        self.has_binary_scores &= bool(((scores == 0) | (scores == 1)).all())

    def add_heights(self, heights: np.ndarray) -> None:
        """`heights` (N, 3) belong to three consecutive detections of N objects, or are NaN."""
        errors = np.abs(np.log(heights) @ [1, -2, 1])
        errors = np.minimum(errors[np.isfinite(errors)], MAX_HEIGHT_ERROR)
        self.height_errors = np.append(self.height_errors, errors)[-HISTORY_LENGTH:]

    def add_score_pairs(self, pairs: np.ndarray) -> None:
        self.score_pairs = np.concatenate([self.score_pairs, pairs])[-HISTORY_LENGTH:]

    @property
    def has_probabilities(self) -> bool:
        return bool(self.score_range[0] >= 0 and 0 < self.score_range[1] <= 1)

    @property
    def is_weak(self) -> bool:
        """Whether the detector's boxes are closer to a weak detector's than to a strong one's."""
        # Detectors whose scores are not probabilities, such as DPM, tend to be weak.
        prior = STRONG_HEIGHT_ERROR if self.has_probabilities else WEAK_HEIGHT_ERROR
        errors = self.height_errors
        mean = (errors.sum() + PRIOR_COUNT * prior) / (len(errors) + PRIOR_COUNT)
        return bool(mean > (STRONG_HEIGHT_ERROR + WEAK_HEIGHT_ERROR) / 2)

    @property
    def is_in_distribution(self) -> bool:
        """False if the refinement head rejects even the detector's most confident boxes."""
        scores, head_scores = self.score_pairs.T
        if self.has_probabilities:
            head_scores = head_scores[scores > 0.5]
        elif len(scores) >= MIN_RANKED_COUNT:
            head_scores = head_scores[scores >= np.quantile(scores, 0.9)]
        else:
            return True
        return not len(head_scores) or bool(head_scores.mean() > MIN_SUPPORTED_SCORE)

    def normalize_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return `scores` (N,), which were passed to `add_scores`, as probabilities."""
        if self.has_binary_scores:  # such as MOT20's, where 0 marks valid detections too
            return np.ones_like(scores)
        if self.has_probabilities or not len(scores):
            return scores
        minimum, maximum = self.score_range
        if maximum > 0:  # a scale with only positive scores starts at 0
            minimum = min(minimum, 0)
        return np.interp(scores, [minimum, (minimum + maximum) / 2], [0.3, 1.0])
