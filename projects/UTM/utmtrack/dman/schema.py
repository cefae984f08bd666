from ..tracking.class_votes import CLASS_CAPACITY
from ..tracking.state import Field
from .target_bank import TargetBank


def create_schema(bank: TargetBank) -> dict[str, Field]:
    """
    Return the keys of DMAN's state dict, for N targets in S slots. `Targets`, `TargetBank` and
    `DetectorStatistics` document the arrays.
    """
    return {
        "targets.id": Field("tracklets.ids", "int64", ("N",)),
        "targets.slot": Field("tracklets.slots", "int64", ("N",)),
        "targets.shot_index": Field("tracklets.shot_indices", "int64", ("N",)),
        "targets.position": Field("tracklets.position", "float64", ("N", 4)),
        "targets.velocity": Field("tracklets.velocity", "float64", ("N", 4)),
        "targets.position_variance": Field("tracklets.position_variance", "float64", ("N", 4)),
        "targets.covariance": Field("tracklets.covariance", "float64", ("N", 4)),
        "targets.velocity_variance": Field("tracklets.velocity_variance", "float64", ("N", 4)),
        "targets.peak_speed": Field("tracklets.peak_speed", "float64", ("N",)),
        "targets.is_tracked": Field("tracklets.is_tracked", "bool", ("N",)),
        "targets.hit_rate": Field("tracklets.hit_rates", "float64", ("N",)),
        "targets.logit": Field("tracklets.logits", "float64", ("N",)),
        "targets.class_votes": Field("tracklets.class_votes", "int64", ("N", 2, CLASS_CAPACITY)),
        "targets.detection_heights": Field(
            "tracklets.detection_heights", "float64", ("N", 2), is_finite=False
        ),
        "targets.start_time": Field("tracklets.start_times", "float64", ("N",)),
        "targets.update_time": Field("tracklets.update_times", "float64", ("N",)),
        "filters.update_time": Field("tracklets.filter_times", "float64", ("N",), is_finite=False),
        "filters.weights": Field("memory.filters", "float32", ("S", *bank.filters.shape[1:])),
        "filters.spectra": Field("memory.spectra", "float32", ("S", *bank.spectra.shape[1:])),
        "filters.sample_count": Field("memory.spectra_counts", "int64", ("S",)),
        "detector.score_range": Field(
            "selector.statistics.score_range", "float64", (2,), is_finite=False
        ),
        "detector.has_binary_scores": Field("selector.statistics.has_binary_scores", "bool"),
        "detector.height_errors": Field("selector.statistics.height_errors", "float64", ("E",)),
        "appearance.score_pairs": Field("selector.statistics.score_pairs", "float64", ("K", 2)),
        "appearance.sample_time": Field(
            "tracklets.sample_times", "float64", ("N",), is_finite=False, default=-float("inf")
        ),
        "appearance.samples": Field("memory.samples", "float32", ("S", *bank.samples.shape[1:])),
        "appearance.sample_count": Field("memory.counts", "int64", ("S",)),
    }
