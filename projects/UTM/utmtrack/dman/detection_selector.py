import numpy as np
from scipy.special import expit, logit
from torch import Tensor

from ..structures import Detections
from ..structures.boxes import get_box_sizes
from ..tracking.limits import check_object_count
from .candidates import Candidates
from .detector_statistics import DetectorStatistics
from .meta_arch import DMAN
from .options import DMANOptions

SCORE_MARGIN = 0.01  # keeps the logits of the scores 0 and 1 finite


class DetectionSelector:
    """
    Normalizes scores, removes duplicates, and refines the boxes of a weak detector.

    Args:
        supported_classes: the class indices of detections that `model` was trained on.
    """

    def __init__(self, model: DMAN, options: DMANOptions, supported_classes: list[int]) -> None:
        self.model = model
        self.options = options
        self.supported_classes = supported_classes
        self.statistics = DetectorStatistics()

    def select_candidates(self, image: Tensor, detections: Detections) -> Candidates:
        """Return the candidates among `detections` in the float `image` (1, 3, H, W)."""
        options, sizes = self.options, get_box_sizes(detections.boxes)
        self.statistics.add_scores(detections.scores)
        scores = self.statistics.normalize_scores(detections.scores)
        candidates = Candidates(
            boxes=detections.boxes,
            box_std=options.detection_std * np.tile(sizes, 2),
            logits=logit(np.clip(scores, SCORE_MARGIN, 1 - SCORE_MARGIN)),
            classes=detections.classes,
            detection_indices=detections.detection_indices,
            detection_heights=sizes[:, 1],
        )
        candidates = candidates[scores >= options.min_score].apply_nms(options.nms_threshold)
        check_object_count(len(candidates))
        if self.model.inspector is not None and self.statistics.is_weak and len(candidates):
            return self._refine_candidates(image, candidates)
        return candidates

    def _refine_candidates(self, image: Tensor, candidates: Candidates) -> Candidates:
        options = self.options
        outputs = self.model.refine_boxes(image, image.new_tensor(candidates.boxes))
        boxes, logits = (values.cpu().numpy() for values in outputs)
        mask = np.isin(candidates.classes, self.supported_classes)
        self.statistics.add_score_pairs(expit(np.column_stack([candidates.logits, logits]))[mask])
        mask &= self.statistics.is_in_distribution
        candidates.boxes[mask] = boxes[mask]
        candidates.logits[mask] += options.refinement_weight * (logits - candidates.logits)[mask]
        candidates = candidates[expit(candidates.logits) >= options.min_score]
        return candidates.apply_nms(options.refined_nms_threshold)
