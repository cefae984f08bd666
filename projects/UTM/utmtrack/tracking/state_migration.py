"""Converts state files of format 1, whose keys were the names of Python attributes, to format 2."""

import json

import numpy as np
from scipy.special import expit

from .color_templates import ColorTemplates
from .features.context import NUM_GEOMETRIC_DESCRIPTORS, describe_geometry
from .features.encoding import SIZE
from .motion_bank import NUM_FILTERS
from .statistics import VideoStatistics
from .tracklets import AVERAGE_SECONDS, HIT_RATE_WEIGHTS, NUM_AVERAGED

type Arrays = dict[str, np.ndarray]

# Each maps a key of format 2 to its key in format 1.
CLOCK_KEYS = {
    "clock.frame_count": "frames",
    "clock.time": "now",
    "clock.keyframe_time": "looked",
    "clock.scheduled_time": "planned",
    "clock.detection_time": "detected",
}
DMAN_KEYS = {
    "targets.id": "tracklets.ids",
    "targets.slot": "tracklets.slots",
    "targets.position": "tracklets.position",
    "targets.velocity": "tracklets.velocity",
    "targets.position_variance": "tracklets.position_variance",
    "targets.covariance": "tracklets.covariance",
    "targets.velocity_variance": "tracklets.velocity_variance",
    "targets.peak_speed": "tracklets.pace",
    "targets.is_tracked": "tracklets.tracked",
    "targets.hit_rate": "tracklets.backing",
    "targets.logit": "tracklets.odds",
    "targets.detection_heights": "tracklets.supplied_heights",
    "targets.start_time": "tracklets.born",
    "targets.update_time": "tracklets.last_seen",
    "filters.update_time": "tracklets.last_learned",
    "filters.weights": "memory.filters",
    "filters.spectra": "memory.spectra",
    "filters.sample_count": "memory.spectra_counts",
    "detector.score_range": "calibration.score_range",
    "detector.height_errors": "calibration.jitters",
    "appearance.score_pairs": "calibration.scores",
    "appearance.sample_time": "tracklets.last_remembered",
    "appearance.samples": "memory.samples",
    "appearance.sample_count": "memory.counts",
}
UTM_KEYS = {
    "tracklets.id": "tracklets.ids",
    "tracklets.box": "tracklets.position",
    "tracklets.measured_box": "tracklets.position",
    "tracklets.is_active": "tracklets.shown",
    "tracklets.observed_time": "tracklets.last_seen",
    "tracklets.detected_time": "tracklets.last_detected",
    "video.image_size": "camera.size",
    "video.score_range": "calibration.score_range",
    "appearance.slot": "tracklets.slots",
    "appearance.memory_time": "tracklets.last_remembered",
    "appearance.memory.embedding": "memory.embeddings",
    "appearance.memory.roi_features": "memory.maps",
    "appearance.memory.history_embeddings": "memory.seen_embeddings",
    "appearance.memory.history_roi_features": "memory.seen_maps",
    "appearance.memory.history_visibility": "memory.seen_visibility",
    "appearance.memory.count": "memory.counts",
}
KEYFRAME_INTERVAL = 0.1  # seconds; format 1 counted detections on keyframes, and stored no ages
TYPICAL_DESCRIPTORS = (0.8, 0.55, 0.0, 0.0)  # of an isolated detection with a score of 0.9


def migrate_format_1(arrays: Arrays, metadata: dict[str, str]) -> tuple[str, Arrays]:
    """Return the architecture and the format-2 state dict of a format-1 file's contents."""
    common = _migrate_common(arrays, metadata)
    if "memory.filters" in arrays:
        return "DMAN", common | _migrate_dman(arrays)
    return "UTM", common | _migrate_utm(arrays, common)


def _migrate_common(arrays: Arrays, metadata: dict[str, str]) -> Arrays:
    clock = json.loads(metadata["clock"])
    migrated = {key: np.array(clock[old_key], np.float64) for key, old_key in CLOCK_KEYS.items()}
    migrated["clock.uncertainty"] = migrated["clock.detection_uncertainty"] = np.zeros(())
    migrated["clock.frame_count"] = migrated["clock.frame_count"].astype(np.int64)
    # A cut removed all tracklets, so every stored one belongs to the current shot, number 0.
    for shot in ("camera.shot", "camera.interrupted_shot"):
        migrated |= {
            f"{shot}.index": np.array(0),
            f"{shot}.image_size": np.zeros(2, np.int64),
            f"{shot}.thumbnail": np.zeros((0, 0), np.uint8),
            f"{shot}.background": np.zeros(0, np.int64),
            f"{shot}.transform": np.eye(2, 3),
            f"{shot}.similarity": np.array(0.0),
        }
    return migrated | {
        "last_id": np.array(int(metadata["last_id"])),
        "camera.last_shot_index": np.array(0),
        "camera.interruption_time": np.array(-np.inf),
        "camera.shot.image_size": arrays["camera.size"],
        "camera.shot.thumbnail": arrays["camera.previous"],
    }


def _migrate_class_votes(arrays: Arrays) -> np.ndarray:
    return np.stack([arrays["tracklets.voted_classes"], arrays["tracklets.votes"]], axis=1)


def _migrate_dman(arrays: Arrays) -> Arrays:
    score_range = arrays["calibration.score_range"]
    is_binary = np.isin(score_range, [0, 1, -np.inf, np.inf]).all()
    return {key: arrays[old_key] for key, old_key in DMAN_KEYS.items()} | {
        "targets.shot_index": np.zeros_like(arrays["tracklets.ids"]),
        "targets.class_votes": _migrate_class_votes(arrays),
        "detector.has_binary_scores": np.array(is_binary),
    }


def _migrate_utm(arrays: Arrays, common: Arrays) -> Arrays:
    """Every filter starts from format 1's single one. The statistics that it lacks are typical."""
    boxes, class_votes = arrays["tracklets.position"], _migrate_class_votes(arrays)
    count, statistics = len(boxes), VideoStatistics()
    hit_counts = class_votes[:, 1].sum(axis=1).clip(min=1)
    missed_seconds = (common["clock.detection_time"] - arrays["tracklets.last_detected"]).clip(0)
    averages = np.empty((count, len(AVERAGE_SECONDS), NUM_AVERAGED))
    geometry = describe_geometry(boxes, arrays["camera.size"][::-1].clip(min=1))
    averages[:, :, :NUM_GEOMETRIC_DESCRIPTORS] = geometry[:, None]
    averages[:, :, NUM_GEOMETRIC_DESCRIPTORS:] = [*TYPICAL_DESCRIPTORS, *statistics.innovations]
    embeddings = arrays["memory.embeddings"][arrays["tracklets.slots"]]

    def repeat_filter(name: str, unit: np.ndarray | float = 1.0) -> np.ndarray:
        return np.repeat((arrays[f"tracklets.{name}"] / unit)[:, None], NUM_FILTERS, axis=1)

    return {key: arrays[old_key] for key, old_key in UTM_KEYS.items()} | {
        "tracklets.position": repeat_filter("position"),
        "tracklets.velocity": repeat_filter("velocity"),
        "tracklets.position_variance": repeat_filter("position_variance", boxes[:, SIZE] ** 2),
        "tracklets.covariance": repeat_filter("covariance", boxes[:, SIZE] ** 2),
        "tracklets.velocity_variance": repeat_filter("velocity_variance", boxes[:, SIZE] ** 2),
        "tracklets.score": expit(arrays["tracklets.odds"]) * arrays["tracklets.shown"],
        "tracklets.shot_index": np.zeros(count, np.int64),
        "tracklets.start_time": arrays["tracklets.last_detected"] - KEYFRAME_INTERVAL * hit_counts,
        "tracklets.hit_count": hit_counts,
        "tracklets.miss_count": np.ceil(missed_seconds / KEYFRAME_INTERVAL).astype(np.int64),
        "tracklets.hit_rates": np.ones((count, len(HIT_RATE_WEIGHTS))),
        "tracklets.averages": averages,
        "tracklets.match_scores": np.ones((count, len(AVERAGE_SECONDS))),
        **{f"tracklets.{k}": v for k, v in vars(ColorTemplates.create_empty(count)).items()},
        "tracklets.class_votes": class_votes,
        "video.age": np.array(KEYFRAME_INTERVAL * (common["clock.frame_count"] - 1).clip(0)),
        "video.innovations": statistics.innovations,
        "video.innovation_weight": np.array(statistics.innovation_weight),
        "video.detector_statistics": np.zeros((0, 2)),
        "appearance.embeddings": np.repeat(embeddings[:, None], 2, axis=1),
        "appearance.own_cosines": np.zeros((count, 2)),
        "appearance.network_statistics": np.zeros((0, 2)),
    }
