import numpy as np
import torch
from torch import nn

from ..modeling.matching import Graph
from ..structures.boxes import convert_to_corners
from .features import FrameContext
from .features.encoding import SIZE
from .motion_bank import COMPENSATED_MEDIUM

DETECTION_STD = 0.06  # relative to the box size
MAX_TRACKLET_STD = 3.0  # likewise; appearance can recover a tracklet however long it was lost


def compute_affinities(matcher: nn.Module, context: FrameContext) -> np.ndarray:
    """Return the affinities (N, M) that a class of `MATCHER_REGISTRY` gives on a keyframe."""
    network, tracklets = context.evidence.network, context.tracklets
    if network is None or not len(context.boxes) or not len(tracklets):
        return np.zeros((len(context.boxes), len(tracklets)))
    tracklet_std = np.sqrt(tracklets.position_variance[:, COMPENSATED_MEDIUM])
    affinities = matcher(
        build_matcher_graph(network.detections.embeddings, context.boxes, DETECTION_STD),
        build_matcher_graph(
            tracklets.embeddings[:, 0],
            tracklets.position[:, COMPENSATED_MEDIUM],
            np.minimum(tracklet_std, MAX_TRACKLET_STD),
        ),
    )
    return affinities.numpy() * (tracklets.shot_indices == context.evidence.shot_index)


def build_matcher_graph(
    embeddings: np.ndarray, boxes: np.ndarray, std: np.ndarray | float
) -> Graph:
    """`boxes` (N, 4) are centre and size, and `std` is relative to the size."""
    arrays = embeddings, convert_to_corners(boxes), std * boxes[:, SIZE]
    return Graph(*(torch.from_numpy(array).float() for array in arrays))
