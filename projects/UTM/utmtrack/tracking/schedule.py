"""Which frames the network and the detector run on."""

from dataclasses import dataclass
from typing import Self

from detectron2.config import CfgNode

from ..errors import InputError
from .clock import Clock, FrameType

TIMESTAMP_TOLERANCE = 0.0025  # seconds; for 29.97 fps, and for times rounded to milliseconds
RISE_WEIGHT = 3  # of a rise in uncertainty, relative to its level


@dataclass(frozen=True)
class KeyframeSchedule:
    """
    Decides, for the frame at `time` that follows a `Clock`'s, what is due. The networks run at
    fixed intervals, and in between while the clock's `uncertainty` is high. Those additional
    keyframes do not shift the fixed ones, which can therefore be computed ahead.

    Attributes:
        has_external_detector, has_builtin_detector: the tracker's own detector, which runs when
            no detections are supplied.
        detect_every: run it on every n-th frame. None: by time.
        keyframe_seconds, builtin_seconds, detect_seconds: `TRACKER.LOOK_SECONDS`,
            `TRACKER.BUILTIN_SECONDS` and `TRACKER.DETECT_SECONDS`.
        max_uncertainty: `TRACKER.MAX_UNCERTAINTY`.
    """

    has_external_detector: bool
    has_builtin_detector: bool
    detect_every: int | None
    keyframe_seconds: float
    builtin_seconds: float
    detect_seconds: float
    max_uncertainty: float

    @classmethod
    def from_config(
        cls,
        cfg: CfgNode,
        has_external_detector: bool,
        has_builtin_detector: bool,
        detect_every: int | None,
    ) -> Self:
        node = cfg.TRACKER
        if not node.MAX_UNCERTAINTY > 0:
            raise InputError(f"expected TRACKER.MAX_UNCERTAINTY > 0, got {node.MAX_UNCERTAINTY}")
        return cls(
            has_external_detector,
            has_builtin_detector,
            detect_every,
            node.LOOK_SECONDS,
            node.BUILTIN_SECONDS,
            node.DETECT_SECONDS,
            node.MAX_UNCERTAINTY,
        )

    def is_detection_due(self, clock: Clock, time: float) -> bool:
        """Whether the tracker has an external detector that is to run."""
        if not self.has_external_detector:
            return False
        if self.detect_every is not None or not clock.frame_count:
            return clock.frame_count % (self.detect_every or 1) == 0
        # The doubt that a detector's own weak boxes cause would remain after another run.
        rise = max(clock.uncertainty - clock.detection_uncertainty, 0)
        seconds = self._shorten_interval(self.detect_seconds, RISE_WEIGHT * rise)
        return _is_last_frame_within(clock, clock.detection_time, seconds, time)

    def schedule_frame(self, clock: Clock, time: float, has_detections: bool) -> FrameType:
        """
        Return what the network is to do, and update `clock.scheduled_time`.

        Args:
            has_detections: whether the frame has any, supplied or from an external detector.
        """
        is_builtin = self.has_builtin_detector and not has_detections
        seconds = self.builtin_seconds if is_builtin else self.keyframe_seconds
        frame_type = FrameType.DETECTION if is_builtin else FrameType.KEYFRAME
        if is_builtin and self.detect_every is not None:
            if clock.frame_count % self.detect_every == 0:
                clock.scheduled_time = time
                return frame_type
            frame_type = FrameType.KEYFRAME
        if (
            not clock.frame_count
            # The first detections after a keyframe without any also go through the network.
            or (has_detections and clock.detection_time < clock.scheduled_time)
            or _is_last_frame_within(clock, clock.scheduled_time, seconds, time)
        ):
            clock.scheduled_time = time
            return frame_type
        start = max(clock.keyframe_time, clock.scheduled_time)
        seconds = self._shorten_interval(seconds, clock.uncertainty)
        is_due = _is_last_frame_within(clock, start, seconds, time)
        return frame_type if is_due else FrameType.NON_KEYFRAME

    def _shorten_interval(self, seconds: float, uncertainty: float) -> float:
        """Divide `seconds` by a whole number, so that the runs stay evenly spaced."""
        return seconds / (1 + uncertainty // self.max_uncertainty)


def _is_last_frame_within(clock: Clock, start: float, seconds: float, time: float) -> bool:
    """Whether the frame after the one at `time` would be more than `seconds` after `start`."""
    period = time - clock.time
    return time + period - start > seconds + min(TIMESTAMP_TOLERANCE, period)
