"""
The association model's inputs. Lengths are in box sizes and times in seconds, and horizontal
offsets are mirrored so that every tracklet moves to the right. Boxes are centre x, centre y, width
and height unless they are called corners.
"""

import numpy as np

from ...modeling.association import AssociationGraph
from .context import FrameContext
from .detections import describe_detections
from .pairs import describe_pairs, select_pairs
from .rows import build_assignment
from .tracklets import describe_tracklets
from .video import describe_video

__all__ = ["FrameContext", "build_assignment", "build_graph"]


def build_graph(context: FrameContext) -> AssociationGraph[np.ndarray]:
    """Return the input of `AssociationModel.score_pairs` for one frame."""
    detection_indices, tracklet_indices = select_pairs(context)
    pair_features, displacements = describe_pairs(context, detection_indices, tracklet_indices)
    return AssociationGraph(
        video_features=describe_video(context),
        detection_features=describe_detections(context),
        tracklet_features=describe_tracklets(context),
        pair_features=pair_features,
        pair_displacements=displacements,
        detection_frames=np.zeros(len(context.boxes), np.int64),
        tracklet_frames=np.zeros(len(context.tracklets), np.int64),
        pair_detections=detection_indices,
        pair_tracklets=tracklet_indices,
    )
