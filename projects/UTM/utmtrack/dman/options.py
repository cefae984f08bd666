"""The parameters of DMAN's tracking step. `config.py` describes the key behind each."""

from dataclasses import dataclass
from typing import Self

from detectron2.config import CfgNode


@dataclass(frozen=True, kw_only=True)
class FilterOptions:
    """The parameters of the correlation filters."""

    cost_sensitive: bool
    sample_count: int
    update_interval: float
    learning_rate: float
    penalty: float
    iteration_count: int


@dataclass(frozen=True, kw_only=True)
class DMANOptions:
    """The parameters of detection selection, association and track management."""

    min_score: float
    nms_threshold: float
    refinement_weight: float
    refined_nms_threshold: float
    min_peak: float
    min_hit_rate: float
    hit_rate_seconds: float
    max_overlap: float
    min_iou: float
    detection_std: float
    filter_std: float
    detection_box_weight: float
    search_widths: float
    min_height_ratio: float
    min_affinity: float
    iou_weight: float
    sample_interval: float
    start_logit: float
    start_iou: float
    tentative_seconds: float
    confirmation_logit: float
    lost_seconds: float
    max_lost: int
    filter: FilterOptions

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self:
        node = cfg.TRACKER.DMAN
        return cls(
            min_score=node.MIN_SCORE,
            nms_threshold=node.NMS,
            refinement_weight=node.INSPECTOR_SHARE,
            refined_nms_threshold=node.INSPECTED_NMS,
            min_peak=node.MIN_PEAK,
            min_hit_rate=node.MIN_BACKING,
            hit_rate_seconds=node.BACKING_SECONDS,
            max_overlap=node.MAX_OVERLAP,
            min_iou=node.MIN_IOU,
            detection_std=node.DETECTOR_SPREAD,
            filter_std=node.FILTER_SPREAD,
            detection_box_weight=node.RAW_BOX_SHARE,
            search_widths=node.SEARCH_WIDTHS,
            min_height_ratio=node.MIN_HEIGHT_RATIO,
            min_affinity=node.MIN_AFFINITY,
            iou_weight=node.IOU_WEIGHT,
            sample_interval=node.SAMPLE_INTERVAL,
            start_logit=node.START_ODDS,
            start_iou=node.START_IOU,
            tentative_seconds=node.PROBATION_SECONDS,
            confirmation_logit=node.SURE_ODDS,
            lost_seconds=cfg.TRACKER.LOST_SECONDS,
            max_lost=cfg.TRACKER.MAX_LOST,
            filter=FilterOptions(
                cost_sensitive=node.FILTER.COST_SENSITIVE,
                sample_count=node.FILTER.SAMPLES,
                update_interval=node.FILTER.INTERVAL,
                learning_rate=node.FILTER.LEARNING_RATE,
                penalty=node.FILTER.PENALTY,
                iteration_count=node.FILTER.ITERATIONS,
            ),
        )
