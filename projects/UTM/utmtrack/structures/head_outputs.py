from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor

from .indexing import select_rows
from .table import Table


@dataclass
class HeadOutputs(Table):
    """
    The predictions of the ROI heads for N proposals in one frame.

    Attributes:
        boxes: (N, 4) refined x1, y1, x2, y2, not clipped to the image.
        box_std: (N, 4) expected absolute error of center x, center y, width and height, in pixels.
        scores: (N,) probability of an object of a tracked class, or of the tracklet's own.
        classes: (N,) most probable tracked class.
        same_identity_scores: (N,) for a tracklet proposal, the probability that the object is
            that tracklet's.
        visibility: (N,) visible fraction of the object.
        embeddings: (N, D) unit vectors of `boxes`; (N, 0) if they were not requested.
        roi_features: (N, H, W, C) features of `boxes` before IAFE, on the model's device; (N, 0)
            if embeddings were not requested.
    """

    boxes: np.ndarray
    box_std: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    same_identity_scores: np.ndarray
    visibility: np.ndarray
    embeddings: np.ndarray
    roi_features: Tensor

    def __getitem__(self, indices: np.ndarray | slice) -> Self:
        indices = np.arange(len(self))[indices]
        *arrays, roi_features = vars(self).values()
        columns: list[Any] = [array[indices] for array in arrays]
        columns.append(select_rows(roi_features, indices))
        return type(self)(*columns)
