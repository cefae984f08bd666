"""What one frame says about the objects in it: the input of association."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..structures import Detections
from ..structures.head_outputs import HeadOutputs
from .camera import CameraMotion, CameraMotionEstimator


class ObjectFlow(NamedTuple):
    """
    Optical flow on F tracklets since the previous frame, in pixels.

    Attributes:
        indices: (F,) the tracklets that could be followed.
        shifts: (F, 2) their displacements, without the camera's.
        disagreements: (F, 2) how much the sample points of each disagree.
    """

    indices: np.ndarray
    shifts: np.ndarray
    disagreements: np.ndarray


class NetworkOutputs:
    """
    The ROI heads' outputs on a keyframe.

    Attributes:
        outputs: for the proposals of Q tracklets, followed by the frame's N detections.
        proposals, detections: these two parts of `outputs`.
        proposal_indices: (Q,) those tracklets, in ascending order.
        is_supported: (N,) whether the box head knows the detection's class.
    """

    def __init__(
        self, outputs: HeadOutputs, proposal_indices: np.ndarray, is_supported: np.ndarray
    ) -> None:
        self.outputs, self.proposal_indices = outputs, proposal_indices
        self.proposals = outputs[: len(proposal_indices)]
        self.detections = outputs[len(proposal_indices) :]
        self.is_supported = is_supported


@dataclass
class FrameEvidence:
    """
    Attributes:
        time: in seconds.
        interval: seconds since the previous frame.
        detector_interval: seconds since the detector's previous run.
        image_size: height and width.
        detections: empty if the detector did not run.
        has_detector_run: whether it ran.
        shot_index: the camera shot that the frame belongs to.
        camera, flow: None without an image.
        thumbnail: for `sample_colors`; None without an image.
        network: None without an image, and on a non-keyframe.
    """

    time: float
    interval: float
    detector_interval: float
    image_size: tuple[int, int]
    detections: Detections
    has_detector_run: bool
    shot_index: int
    camera: CameraMotion | None = None
    flow: ObjectFlow | None = None
    thumbnail: np.ndarray | None = None
    network: NetworkOutputs | None = None


class ImageBranch(Protocol):
    """Everything that the step learns from one video's images. Boxes are x1, y1, x2, y2."""

    embedding_dim: int
    follows_any_object: bool  # False: a tracklet's proposal works only for the box head's classes

    def estimate_motion(
        self,
        camera: CameraMotionEstimator,
        frame: Any,
        time: float,
        boxes: np.ndarray,
        expected_shifts: np.ndarray,
    ) -> tuple[CameraMotion, ObjectFlow]:
        """The motion of the camera, and of the objects at `boxes` in the previous frame."""

    def get_color_thumbnail(self, frame: Any) -> np.ndarray:
        """The frame as a small BGR image."""

    def detect_objects(
        self, frame: Any, tracklet_boxes: np.ndarray, slots: np.ndarray, classes: np.ndarray
    ) -> tuple[Detections, HeadOutputs]:
        """The builtin detector's boxes of `classes`, and the outputs of `run_heads` for them."""

    def run_heads(
        self,
        frame: Any,
        boxes: np.ndarray,
        tracklet_boxes: np.ndarray,
        slots: np.ndarray,
        refinement_steps: int,
    ) -> HeadOutputs:
        """The outputs for the proposals of the tracklets in `slots`, followed by `boxes`."""

    def allocate_slots(self, count: int, used_slots: np.ndarray) -> np.ndarray:
        """`count` empty slots of the memory."""

    def update_memory(
        self, slots: np.ndarray, outputs: HeadOutputs, indices: np.ndarray
    ) -> np.ndarray:
        """Add row `indices[i]` of `outputs` to `slots[i]`; return the aggregate embeddings."""
