"""Prepares a video's frames on another thread while earlier ones are tracked."""

from collections.abc import Collection, Generator, Iterator
from typing import Any, NamedTuple

from ..errors import InputError
from ..inference.predictor import Predictor
from ..inference.tracker import Tracker
from ..io.prefetch import DEPTH, prefetch
from ..io.video import Frame
from ..tracking.clock import Clock, FrameType
from ..tracking.frame import PreprocessedFrame


class PreparedFrame(NamedTuple):
    frame: Frame
    preprocessed: PreprocessedFrame
    detections: Any  # the supplied ones, or None
    frame_type: FrameType  # what the schedule will ask of the network


def prepare_frames(
    tracker: Tracker, frames: Iterator[tuple[Frame, Any]]
) -> Generator[PreparedFrame]:
    """
    Apply the schedule of a new `tracker` to `frames` and their detections, on a clock that may run
    ahead of the tracker's. A wrong prediction costs time, and does not change the tracks.
    """
    clock, schedule, predictor = Clock(), tracker.schedule, tracker.network
    for frame, detections in frames:
        has_detections = detections is not None or schedule.is_detection_due(clock, frame.time)
        frame_type = schedule.schedule_frame(clock, frame.time, has_detections)
        clock.advance(frame.time)
        clock.record_detections(frame_type, has_detections)
        yield PreparedFrame(frame, predictor.preprocess(frame.image), detections, frame_type)


def run_backbone_ahead(
    tracker: Tracker, frames: Iterator[PreparedFrame]
) -> Generator[PreparedFrame]:
    """Yield `frames`, after another thread has run the backbone on their keyframes."""
    depth = DEPTH * tracker.network.batch_size
    return prefetch(_run_batches(tracker, frames, depth), depth)


def run_backbone_batches(predictor: Predictor, frames: Collection[PreparedFrame]) -> None:
    """Run the backbone on the keyframes among `frames`, with the RPN's head where it is due."""
    for frame_type in (FrameType.KEYFRAME, FrameType.DETECTION):
        batch = [frame.preprocessed for frame in frames if frame.frame_type == frame_type]
        predictor.run_backbone(batch, with_rpn=frame_type == FrameType.DETECTION)


def _run_batches(
    tracker: Tracker, frames: Iterator[PreparedFrame], max_pending: int
) -> Iterator[PreparedFrame]:
    pending: list[PreparedFrame] = []
    try:
        for frame in frames:
            pending.append(frame)
            keyframes = [other for other in pending if other.frame_type != FrameType.NON_KEYFRAME]
            if len(keyframes) in (0, tracker.network.batch_size) or len(pending) == max_pending:
                run_backbone_batches(tracker.network, keyframes)
                yield from pending
                pending = []
    except (InputError, OSError):
        yield from pending  # the frames before the damage are still tracked
        raise
    yield from pending
