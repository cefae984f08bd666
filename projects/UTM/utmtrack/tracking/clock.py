from dataclasses import dataclass
from enum import Enum, auto
from typing import Any


class FrameType(Enum):
    """What the network does on a frame."""

    NON_KEYFRAME = auto()  # nothing; motion, optical flow and any detections move the tracks
    KEYFRAME = auto()  # it refines and embeds the tracklets' proposals and any detections
    DETECTION = auto()  # as KEYFRAME, with detections from its own RPN


@dataclass
class Clock:
    """
    The position in a video. Times are in seconds.

    Attributes:
        frame_count: frames so far.
        time: of the latest frame.
        keyframe_time: when the network last ran.
        scheduled_time: when it last ran at a fixed interval, rather than because of uncertainty.
        detection_time: when a detector last ran.
        uncertainty: the expected number of errors per track in the latest frame; 0 if unknown.
        detection_uncertainty: the same at `detection_time`.
    """

    frame_count: int = 0
    time: float = 0.0
    keyframe_time: float = 0.0
    scheduled_time: float = 0.0
    detection_time: float = 0.0
    uncertainty: float = 0.0
    detection_uncertainty: float = 0.0

    def advance(self, time: float) -> None:
        if not self.frame_count:  # times need not start at 0
            self.keyframe_time = self.scheduled_time = self.detection_time = time
        self.time = time
        self.frame_count += 1

    def record_detections(self, frame_type: FrameType, has_detections: bool) -> None:
        """Record whether a detector runs on the latest frame."""
        if has_detections or frame_type == FrameType.DETECTION:
            self.detection_time = self.time

    def record_uncertainty(self, uncertainty: float) -> None:
        """Record the `uncertainty` that remains after the latest frame."""
        self.uncertainty = uncertainty
        if self.detection_time == self.time:
            self.detection_uncertainty = uncertainty

    @staticmethod
    def has_elapsed(start: Any, seconds: float, time: float) -> Any:
        """Return whether `seconds` lie between `start`, a time or an array, and `time`."""
        # The tolerance lets three frames at 30 fps count as 0.1 s despite rounding.
        return time - start >= 0.95 * seconds
