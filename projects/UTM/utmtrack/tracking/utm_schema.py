"""The keys of UTM's state dict. M is the number of tracklets and S that of memory slots."""

from .class_votes import CLASS_CAPACITY
from .color_templates import NUM_CELLS
from .image_branch import NetworkImageBranch
from .memory_bank import MemoryBank
from .motion_bank import NUM_FILTERS
from .state import APPEARANCE_PREFIX, Field
from .statistics import NUM_INNOVATIONS
from .tracklets import AVERAGE_SECONDS, HIT_RATE_WEIGHTS, NO_SLOT, NUM_AVERAGED

_FILTERS = ("M", NUM_FILTERS, 4)
_AVERAGES = ("M", len(AVERAGE_SECONDS), NUM_AVERAGED)

UTM_SCHEMA = {
    "tracklets.id": Field("tracklets.ids", "int64", ("M",)),
    "tracklets.position": Field("tracklets.position", "float64", _FILTERS),
    "tracklets.velocity": Field("tracklets.velocity", "float64", _FILTERS),
    "tracklets.position_variance": Field("tracklets.position_variance", "float64", _FILTERS),
    "tracklets.covariance": Field("tracklets.covariance", "float64", _FILTERS),
    "tracklets.velocity_variance": Field("tracklets.velocity_variance", "float64", _FILTERS),
    "tracklets.box": Field("tracklets.boxes", "float64", ("M", 4)),
    "tracklets.measured_box": Field("tracklets.measured_boxes", "float64", ("M", 4)),
    "tracklets.score": Field("tracklets.scores", "float64", ("M",)),
    "tracklets.is_active": Field("tracklets.is_active", "bool", ("M",)),
    "tracklets.shot_index": Field("tracklets.shot_indices", "int64", ("M",)),
    "tracklets.start_time": Field("tracklets.start_times", "float64", ("M",)),
    "tracklets.observed_time": Field("tracklets.observed_times", "float64", ("M",)),
    "tracklets.detected_time": Field("tracklets.detected_times", "float64", ("M",)),
    "tracklets.hit_count": Field("tracklets.hit_counts", "int64", ("M",)),
    "tracklets.miss_count": Field("tracklets.miss_counts", "int64", ("M",)),
    "tracklets.hit_rates": Field("tracklets.hit_rates", "float64", ("M", len(HIT_RATE_WEIGHTS))),
    "tracklets.averages": Field("tracklets.averages", "float64", _AVERAGES),
    "tracklets.match_scores": Field("tracklets.match_scores", "float64", _AVERAGES[:2]),
    "tracklets.colors": Field("tracklets.colors", "float32", ("M", 2, 3, NUM_CELLS)),
    "tracklets.color_deviations": Field("tracklets.color_deviations", "float32", ("M", NUM_CELLS)),
    "tracklets.color_weights": Field("tracklets.color_weights", "float32", ("M", NUM_CELLS)),
    "tracklets.class_votes": Field("tracklets.class_votes", "int64", ("M", 2, CLASS_CAPACITY)),
    "video.age": Field("statistics.age", "float64"),
    "video.image_size": Field("image_size", "int64", (2,)),
    "video.score_range": Field("statistics.score_range", "float64", (2,), is_finite=False),
    "video.innovations": Field("statistics.innovations", "float64", (NUM_INNOVATIONS,)),
    "video.innovation_weight": Field("statistics.innovation_weight", "float64"),
    "video.detector_statistics": Field("statistics.detector_table", "float64", ("K", 2)),
}


def get_appearance_schema(images: NetworkImageBranch | None) -> dict[str, Field]:
    """Return the keys whose values are valid only with the network that computed them."""
    dim = 0 if images is None else images.embedding_dim
    schema = {
        "slot": Field("tracklets.slots", "int64", ("M",), default=NO_SLOT),
        "memory_time": Field("tracklets.memory_times", "float64", ("M",), False, -float("inf")),
        "embeddings": Field("tracklets.embeddings", "float32", ("M", 2, dim)),
        "own_cosines": Field("tracklets.own_cosines", "float64", ("M", 2)),
        "network_statistics": Field("statistics.network_table", "float64", ("L", 2)),
    }
    memory = {} if images is None else get_memory_schema(images.memory, "images.memory")
    return {APPEARANCE_PREFIX + key: field for key, field in schema.items()} | memory


def get_memory_schema(memory: MemoryBank, attribute: str) -> dict[str, Field]:
    """Return the keys of `memory`, which a state has at the dotted path `attribute`."""
    names = {
        "embedding": "embeddings",
        "roi_features": "roi_features",
        "history_embeddings": "history_embeddings",
        "history_roi_features": "history_roi_features",
        "history_visibility": "history_visibility",
        "count": "counts",
    }
    return {
        f"{APPEARANCE_PREFIX}memory.{key}": Field(
            f"{attribute}.{name}",
            "int64" if name == "counts" else "float32",
            ("S", *getattr(memory, name).shape[1:]),
        )
        for key, name in names.items()
    }
