from dataclasses import dataclass, fields
from typing import Self

from detectron2.config import CfgNode


@dataclass(frozen=True)
class TrackerOptions:
    """The keys of `TRACKER` that UTM's step reads, in lower case. `config.py` defines each."""

    min_detector_score: float
    duplicate_iou: float
    rpn_refine_twice: bool
    rpn_weight: float
    rpn_odds: float
    match_threshold: float
    report_threshold: float
    start_threshold: float
    search_seconds: float
    lost_seconds: float
    max_lost: int
    memory_visibility: float
    memory_interval: float

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self:
        return cls(**{field.name: cfg.TRACKER[field.name.upper()] for field in fields(cls)})
