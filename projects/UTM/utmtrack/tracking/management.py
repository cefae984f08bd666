"""Track management: applies the association model's decisions to the tracklets."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from ..modeling.association import TrackPredictions
from ..structures import Table, Tracks
from ..structures.boxes import convert_to_corners
from .class_votes import add_votes
from .evidence import FrameEvidence
from .features import FrameContext
from .features.encoding import SIZE
from .limits import find_expired
from .options import TrackerOptions
from .statistics_update import record_matches
from .tracklets import TENTATIVE, Tracklets

# These bound the work that is spent on false detections.
MIN_EXISTENCE = 0.03  # probability below which a tentative tracklet is removed
MAX_TENTATIVE_MISSES = 3  # runs of the detector


@dataclass
class Decisions(Table):
    """
    `TrackPredictions` in pixels and probabilities, for the R rows of an `Assignment`.

    Attributes:
        rows: (R,) index in the assignment.
        detections: (R,) index of the row's detection, or -1.
        match_scores: (R,) the probability of the row's match; 1 where it has none.
        boxes, measurements: (R, 4) centre and size.
        measurement_std: (R, 4) relative to the size.
        scores, measurement_scores, existence_scores: (R,).
    """

    rows: np.ndarray
    detections: np.ndarray
    match_scores: np.ndarray
    boxes: np.ndarray
    measurements: np.ndarray
    measurement_std: np.ndarray
    scores: np.ndarray
    measurement_scores: np.ndarray
    existence_scores: np.ndarray

    @classmethod
    def decode(
        cls,
        predictions: TrackPredictions,
        detections: np.ndarray,
        match_scores: np.ndarray,
        row_boxes: np.ndarray,
    ) -> Self:
        """`row_boxes` (R, 4) are what the predicted offsets are relative to."""
        boxes, measurements, log_std, logits = (x.numpy().astype(float) for x in predictions)
        sizes = row_boxes[:, SIZE]
        return cls(
            np.arange(len(detections)),
            detections,
            match_scores,
            row_boxes + boxes * sizes,
            row_boxes + measurements * sizes,
            np.exp(log_std),
            *expit(logits).T,
        )


def update_tracklets(
    context: FrameContext, decisions: Decisions, options: TrackerOptions
) -> tuple[Tracklets, Decisions]:
    """
    Correct the context's tracklets in place, and append those that the decisions start.

    Returns:
        All tracklets, and the decision for each.
    """
    evidence, tracklets = context.evidence, context.tracklets
    time, count = evidence.time, len(tracklets)
    is_matched = decisions.detections[:count] >= 0
    matched = np.flatnonzero(is_matched)
    innovations = context.compute_innovations(decisions.detections[matched], matched)
    if evidence.has_detector_run:
        record_matches(context, decisions.detections[matched], matched, innovations)

    has_valid_proposal = context.has_proposal & (decisions.measurement_scores[:count] > 0.5)
    observed = np.flatnonzero(is_matched | has_valid_proposal)
    measurements = decisions.measurements[observed]
    tracklets.correct(
        observed, measurements[:, None], decisions.measurement_std[observed, None] ** 2
    )
    tracklets.measured_boxes[observed], tracklets.observed_times[observed] = measurements, time

    if len(decisions) > count:
        decisions = decisions[(decisions.rows < count) | _is_plausible(decisions, options)]
    if len(new := decisions[count:]):
        tracklets += Tracklets.create(
            new.measurements,
            new.measurement_std,
            evidence.detections.classes[new.detections],
            time,
            evidence.shot_index,
            tracklets.embeddings.shape[2],
        )
        typical_innovations = np.tile(context.statistics.innovations, (len(new), 1))
        innovations = np.concatenate([innovations, typical_innovations])
    if evidence.has_detector_run:
        detected = np.flatnonzero(decisions.detections >= 0)
        detections, match_scores = decisions.detections[detected], decisions.match_scores[detected]
        observations = np.concatenate([context.descriptors[detections], innovations], axis=1)
        interval = evidence.detector_interval
        tracklets.add_detections(detected, observations, match_scores, time, interval)
        if context.colors is not None:
            tracklets.add_colors(detected, context.colors[detections], interval * match_scores**2)
        add_votes(tracklets.class_votes, detected, evidence.detections.classes[detections])
    tracklets.boxes, tracklets.scores = decisions.boxes, decisions.scores
    tracklets.is_active = _find_reported(tracklets, decisions, evidence, options)
    return tracklets, decisions


def _find_reported(
    tracklets: Tracklets, decisions: Decisions, evidence: FrameEvidence, options: TrackerOptions
) -> np.ndarray:
    """Return (M,): True for the tracklets that are part of this frame's result."""
    is_in_shot = tracklets.shot_indices == evidence.shot_index
    has_evidence = tracklets.is_active | (tracklets.observed_times == evidence.time)
    is_probable = decisions.scores > options.report_threshold
    has_id = (tracklets.ids != TENTATIVE) | (
        decisions.scores * decisions.existence_scores > options.start_threshold
    )
    return is_in_shot & has_evidence & has_id & is_probable


def report_tracks(tracklets: Tracklets, decisions: Decisions, evidence: FrameEvidence) -> Tracks:
    """Return the active tracklets, in the order of their ids."""
    active = np.flatnonzero(tracklets.is_active)
    active = active[np.argsort(tracklets.ids[active])]
    input_indices = np.concatenate([evidence.detections.detection_indices, [-1]])
    return Tracks(
        ids=tracklets.ids[active],
        boxes=convert_to_corners(tracklets.boxes[active]),
        scores=tracklets.scores[active],
        classes=tracklets.classes[active],
        detection_indices=input_indices[decisions.detections[active]],
        is_observed=tracklets.observed_times[active] == evidence.time,
        embeddings=tracklets.embeddings[active, 0],
    )


def find_removed(
    tracklets: Tracklets, decisions: Decisions, time: float, options: TrackerOptions
) -> np.ndarray:
    """Return (M,): True for the tracklets that end with this frame."""
    is_tentative = tracklets.ids == TENTATIVE
    is_false = ~_is_plausible(decisions, options) | (tracklets.miss_counts > MAX_TENTATIVE_MISSES)
    is_lost = ~is_tentative & ~tracklets.is_active
    ages = time - tracklets.observed_times
    is_expired = find_expired(ages, is_lost, options.lost_seconds, options.max_lost)
    return (is_tentative & is_false) | is_expired


def _is_plausible(decisions: Decisions, options: TrackerOptions) -> np.ndarray:
    is_reported = decisions.scores > options.report_threshold
    return is_reported | (decisions.existence_scores > MIN_EXISTENCE)
