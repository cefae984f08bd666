from dataclasses import dataclass, field
from functools import partial

import numpy as np

from .table import Table


@dataclass
class Tracks(Table):
    """
    The N tracks reported for one frame.

    Attributes:
        ids: (N,) track ids, from 1.
        boxes: (N, 4) x1, y1, x2, y2, not clipped to the image.
        scores: (N,) from 0 to 1.
        classes: (N,) class indices.
        detection_indices: (N,) index of the matched detection in the caller's input, or -1.
        is_observed: (N,) False where the box is only a motion prediction.
        embeddings: (N, D) unit vectors; zeros before a track's first keyframe. D is 0 by default.
        global_ids: (N,) identities in a gallery; -1 by default.
    """

    ids: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    detection_indices: np.ndarray
    is_observed: np.ndarray
    embeddings: np.ndarray = field(default_factory=partial(np.zeros, (0, 0), np.float32))
    global_ids: np.ndarray = field(default_factory=partial(np.zeros, 0, np.int64))

    def __post_init__(self) -> None:
        if len(self.embeddings) != len(self.ids):
            self.remove_embeddings()
        if len(self.global_ids) != len(self.ids):
            self.global_ids = np.full(len(self.ids), -1)

    def remove_embeddings(self) -> None:
        self.embeddings = np.zeros((len(self.ids), 0), np.float32)
