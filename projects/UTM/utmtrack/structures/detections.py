from dataclasses import dataclass

import numpy as np

from .table import Table


@dataclass
class Detections(Table):
    """
    A detector's N boxes in one frame.

    Attributes:
        boxes: (N, 4) x1, y1, x2, y2.
        scores: (N,) on any scale.
        classes: (N,) class indices.
        detection_indices: (N,) index of each box in the caller's input.
    """

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    detection_indices: np.ndarray
