"""Searches the tracker's main settings on labelled videos."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optuna

from ..checkpoint.options import convert_to_options, get_option
from ..errors import InputError
from ..evaluation.metrics import COMBINED, Comparison, compute_scores
from ..inference.detectors import BUILTIN
from ..inference.predictor import Predictor
from ..inference.tracker import Tracker
from ..io.detection_file import DetectionFile
from ..io.ground_truth import GroundTruth, read_ground_truth
from ..io.sequence import Sequence, find_sequences
from ..io.sources import create_sequence_source
from .feature_cache import FeatureCache

SEARCH_SPACES = {
    "UTM": {
        "TRACKER.MATCH_THRESHOLD": (0.02, 0.7),
        "TRACKER.REPORT_THRESHOLD": (0.1, 0.9),
        "TRACKER.START_THRESHOLD": (0.1, 0.95),
        "TRACKER.MIN_DETECTOR_SCORE": (0.01, 0.6),
        "TRACKER.SEARCH_SECONDS": (0.0, 3.0),
        "TRACKER.LOST_SECONDS": (0.5, 30.0),
    },
    "DMAN": {
        "TRACKER.DMAN.MIN_PEAK": (0.05, 0.6),
        "TRACKER.DMAN.MIN_BACKING": (0.0, 0.9),
        "TRACKER.DMAN.MIN_AFFINITY": (0.3, 1.2),
        "TRACKER.DMAN.START_ODDS": (-1.0, 2.0),
        "TRACKER.LOST_SECONDS": (0.5, 30.0),
    },
}

logger = logging.getLogger(__name__)


class LabelledVideo(NamedTuple):
    name: str
    ground_truth: GroundTruth
    cache: FeatureCache
    detections: DetectionFile | None  # None for the builtin detector

    def compare_tracks(self, predictor: Predictor) -> Comparison:
        if self.detections is None:
            tracker = Tracker(predictor, detector=BUILTIN)
        else:
            tracker = Tracker(predictor, class_names=self.detections.class_names)
        results = self.cache.convert_to_table(self.cache.track(tracker, self.detections))
        return Comparison(self.name, self.ground_truth, results)


def _read_video(predictor: Predictor, sequence: Sequence, max_frames: int) -> LabelledVideo:
    source = create_sequence_source(sequence)
    ground_truth = read_ground_truth(sequence.ground_truth_file, sequence.name)
    table = ground_truth.table.convert_to_pixels(source.image_size)
    detections = None
    if path := source.detection_file:
        detections = DetectionFile(path, ground_truth.class_names, (), source.image_size)
    cache = FeatureCache.read(predictor, source, max_frames)
    ground_truth = replace(ground_truth, table=table)[np.isin(table.frames, cache.numbers)]
    return LabelledVideo(sequence.name, ground_truth, cache, detections)


def tune_settings(
    predictor: Predictor, directory: Path, trial_count: int, max_frames: int
) -> dict[str, Any]:
    """
    Return the settings with the highest HOTA on the sequences in `directory`, nested as in a
    config. The predictor's own are the first trial. The sequences share `max_frames` equally.
    """
    sequences = [s for s in find_sequences(directory) if s.ground_truth_file.exists()]
    if not sequences:
        raise InputError(f"{directory}: holds no sequence with gt/gt.txt")
    space = SEARCH_SPACES[predictor.cfg.MODEL.META_ARCHITECTURE]
    videos = [_read_video(predictor, s, max(max_frames // len(sequences), 2)) for s in sequences]

    def compute_hota(trial: optuna.Trial) -> float:
        settings = {key: trial.suggest_float(key, *bounds) for key, bounds in space.items()}
        variant = predictor.with_options(convert_to_options(settings))
        return compute_scores([video.compare_tracks(variant) for video in videos])[COMBINED]["HOTA"]

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.enqueue_trial({key: get_option(predictor.cfg, key) for key in space})
    study.optimize(compute_hota, trial_count, show_progress_bar=True)
    logger.info(
        f"HOTA on these frames: {study.trials[0].value:.1f} before, {study.best_value:.1f} after"
    )

    best: dict[str, Any] = {}
    for key, value in study.best_params.items():
        *sections, name = key.split(".")
        node = best
        for section in sections:
            node = node.setdefault(section, {})
        node[name] = value
    return best
