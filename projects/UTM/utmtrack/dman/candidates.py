from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torchvision.ops import nms

from ..structures import Table


@dataclass
class Candidates(Table):
    """
    The N detections of a frame that DMAN considers.

    Attributes:
        boxes: (N, 4) x1, y1, x2, y2, possibly refined.
        box_std: (N, 4) standard deviations of center x, center y, width and height.
        logits: (N,) of the normalized scores.
        classes: (N,) class indices.
        detection_indices: (N,) index of each detection in the caller's input.
        detection_heights: (N,) heights of the boxes before refinement.
    """

    boxes: np.ndarray
    box_std: np.ndarray
    logits: np.ndarray
    classes: np.ndarray
    detection_indices: np.ndarray
    detection_heights: np.ndarray

    @classmethod
    def create_empty(cls) -> Self:
        boxes, values, indices = np.zeros((0, 4)), np.zeros(0), np.zeros(0, np.int64)
        return cls(boxes, boxes, values, indices, indices, values)

    def apply_nms(self, iou_threshold: float) -> Self:
        """Return the candidates that class-agnostic non-maximum suppression keeps."""
        boxes, logits = torch.from_numpy(self.boxes), torch.from_numpy(self.logits)
        return self[nms(boxes, logits, iou_threshold).numpy()]
