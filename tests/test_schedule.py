"""Which frames the network runs on, in the step and ahead of it."""

import math
from dataclasses import replace

import pytest
import torch

from scenes import add_box_noise, make_linear_sequence
from tracking_helpers import get_object_ids
from utmtrack import InputError, Tracker
from utmtrack.io.prefetch import DEPTH
from utmtrack.io.video import Frame
from utmtrack.pipeline.look_ahead import prepare_frames, run_backbone_ahead
from utmtrack.tracking.clock import Clock, FrameType


@pytest.fixture(scope="module")
def small_network():
    options = ["INPUT.MIN_SIZE_TEST", 96, "MODEL.CROP_BACKBONE", ""]
    return Tracker(device="cpu", backend="torch", options=options).network


@pytest.fixture(scope="module")
def clocked_network(small_network):
    """Runs at fixed intervals only."""
    options = ["TRACKER.LOOK_SECONDS", 0.13, "TRACKER.BUILTIN_SECONDS", 0.18]
    return small_network.with_options([*options, "TRACKER.MAX_UNCERTAINTY", math.inf])


@pytest.mark.parametrize(
    ("preset", "seconds", "fps", "period"),
    [
        *((preset, None, 30, n) for preset, n in [("fast", 21), ("default", 5), ("accurate", 2)]),
        # The interval is a multiple of the frame period.
        *((None, 0.2, *rates) for rates in [(10, 2), (25, 5), (29.97, 6), (30, 6), (60, 12)]),
    ],
)
def test_keyframe_period(preset, seconds, fps, period):
    options = [] if seconds is None else ["TRACKER.LOOK_SECONDS", seconds]
    tracker, clock = Tracker(preset=preset, options=options, image_size=(96, 96)), Clock()
    for index in range(5 * period + 1):
        time = round(index / fps, 3)  # Matroska stores milliseconds
        frame_type = tracker.schedule.schedule_frame(clock, time, True)
        clock.advance(time)
        clock.record_detections(frame_type, True)
        assert (frame_type == FrameType.KEYFRAME) == (index % period == 0)


def test_options_override_a_preset_and_an_unknown_one_is_an_error():
    options = ["TRACKER.LOOK_SECONDS", 0.1]
    tracker = Tracker(preset="fast", options=options, image_size=(96, 96))
    assert tracker.schedule.keyframe_seconds == 0.1
    assert tracker.schedule.detect_seconds == pytest.approx(0.6)
    with pytest.raises(InputError, match="one of fast, default, accurate as preset, got 'quick'"):
        Tracker(preset="quick")


def prepare_scene(tracker, scene, detect_every=None):
    """Prepare `scene` at 30 fps, with its boxes on every `detect_every`-th frame, or never."""
    frames = (
        (Frame(image, i / 30, i + 1), rows if detect_every and i % detect_every == 0 else None)
        for i, (image, rows) in enumerate(scene)
    )
    return prepare_frames(tracker, frames)


@pytest.mark.parametrize(
    ("detector", "fps", "period"),
    [
        *(("builtin", *rates) for rates in [(5, 1), (10, 1), (15, 2), (25, 4), (30, 5), (60, 10)]),
        *((None, *rates) for rates in [(12, 1), (15, 1), (25, 3), (30, 3), (60, 7)]),
    ],
)
def test_keyframe_is_the_last_frame_within_the_interval(clocked_network, detector, fps, period):
    tracker, keyframes = Tracker(clocked_network, fps=fps, detector=detector), []
    frame, clock = make_linear_sequence(1)[0][0], tracker.state.clock
    for index in range(2 * period + 1):
        tracker.update(frame)
        keyframes += [index] * (clock.keyframe_time == clock.time)
    assert keyframes == [0, period, 2 * period]


def test_detections_are_matched_on_non_keyframes(network):
    tracker, keyframe_times = Tracker(network, fps=30), set()
    for frame, rows in add_box_noise(make_linear_sequence(12)):
        tracks = tracker.update(frame, rows)
        assert tracks.ID[tracks.detection_index.argsort()].tolist() == get_object_ids(tracks, rows)
        keyframe_times.add(tracker.state.clock.keyframe_time)
    assert len(keyframe_times) <= 6


@pytest.mark.parametrize(
    ("uncertainty", "expected"), [(0.1, [0, 8]), (0.3, [0, 4, 8]), (0.5, [0, 2, 4, 6, 8])]
)
def test_uncertainty_divides_the_interval(small_network, uncertainty, expected):
    schedule = replace(Tracker(small_network).schedule, keyframe_seconds=0.28)
    clock, keyframes = Clock(), []
    for index in range(9):
        frame_type = schedule.schedule_frame(clock, index / 30, False)
        clock.advance(index / 30)
        if frame_type == FrameType.KEYFRAME:
            clock.keyframe_time = clock.time
            keyframes.append(index)
        clock.record_uncertainty(uncertainty)
    assert keyframes == expected


def test_uncertainty_makes_a_detector_due_earlier(small_network):
    schedule = Tracker(small_network, detector="builtin").schedule
    clocks = [Clock(1, time=0.15, uncertainty=uncertainty) for uncertainty in (0, 0.3)]
    frame_types = [schedule.schedule_frame(clock, 0.18, False) for clock in clocks]
    assert frame_types == [FrameType.NON_KEYFRAME, FrameType.DETECTION]
    schedule = replace(schedule, has_external_detector=True)
    assert [schedule.is_detection_due(clock, 0.18) for clock in clocks] == [False, True]
    with pytest.raises(InputError, match="MAX_UNCERTAINTY > 0"):
        Tracker(small_network.with_options(["TRACKER.MAX_UNCERTAINTY", 0]))


@pytest.mark.parametrize("uncertainty", [0.0, 0.9])
def test_constant_uncertainty_does_not_shorten_the_detector_interval(small_network, uncertainty):
    schedule = replace(Tracker(small_network).schedule, has_external_detector=True)
    clock, indices = Clock(), []
    for index in range(25):
        is_due = schedule.is_detection_due(clock, index / 30)
        clock.advance(index / 30)
        clock.record_detections(FrameType.NON_KEYFRAME, is_due)
        clock.record_uncertainty(uncertainty)
        indices += [index] * is_due
    assert indices == [0, 12, 24]


def test_new_objects_add_a_keyframe_without_shifting_the_schedule(small_network):
    network = small_network.with_options(["TRACKER.LOOK_SECONDS", 0.28])
    tracker, keyframes, scheduled = Tracker(network, fps=30), set(), set()
    for index, (frame, rows) in enumerate(add_box_noise(make_linear_sequence(17))):
        tracker.update(frame, rows[: 9 * (index > 8)])
        keyframes.add(round(30 * tracker.state.clock.keyframe_time))
        scheduled.add(round(30 * tracker.state.clock.scheduled_time))
    assert scheduled == {0, 8, 16} and 8 < min(keyframes - scheduled) <= 12


def test_only_keyframes_are_resized(small_network):
    tracker, image = Tracker(small_network, detector="builtin"), make_linear_sequence(1)[0][0]
    frames = [small_network.preprocess(image) for _ in range(2)]
    for index, frame in enumerate(frames):
        tracker.track(frame, index / 30, None)
    has_original = [any(value is image for value in vars(frame).values()) for frame in frames]
    assert has_original == [False, True]


@pytest.mark.parametrize(
    ("detect_every", "expected"), [(1, [0, 3, 6, 9]), (5, [0, 3, 5, 8, 10]), (None, [0, 5, 10])]
)
def test_look_ahead_predicts_the_keyframes(clocked_network, detect_every, expected):
    tracker = Tracker(clocked_network, detector=None if detect_every else "builtin")
    frames = prepare_scene(tracker, make_linear_sequence(1) * 12, detect_every)
    predicted, actual = [], []
    for index, (frame, preprocessed, rows, _) in enumerate(run_backbone_ahead(tracker, frames)):
        predicted += [index] * bool(preprocessed.outputs)
        tracker.track(preprocessed, frame.time, rows)
        actual += [index] * (tracker.state.clock.keyframe_time == frame.time)
    assert predicted == actual == expected


def test_look_ahead_runs_the_backbone_once_for_each_type_of_keyframe(clocked_network):
    tracker = Tracker(clocked_network, detector="builtin", detect_every=8)
    frames = prepare_scene(tracker, make_linear_sequence(1) * 9)
    input_heights = []
    for frame, preprocessed, rows, _ in run_backbone_ahead(tracker, frames):
        predicted = list(preprocessed.outputs)
        tracker.track(preprocessed, frame.time, rows)
        assert list(preprocessed.outputs) == predicted
        input_heights += [height for height, _ in predicted]
    assert input_heights == [96, int(96 * clocked_network.cfg.TRACKER.LOOK_SCALE), 96]


def test_batch_does_not_wait_for_rare_keyframes(small_network):
    network = small_network.with_options(["TRACKER.BUILTIN_SECONDS", 100])
    network.batch_size, tracker = 2, Tracker(network, detector="builtin")
    scene = iter(make_linear_sequence(1) * 20 * DEPTH)
    frames = run_backbone_ahead(tracker, prepare_scene(tracker, scene))
    assert next(frames).preprocessed.outputs
    frames.close()
    assert len(list(scene)) >= 15 * DEPTH


def test_batched_features_equal_single_ones_up_to_a_decoding_error(clocked_network):
    def read_truncated_video():
        yield from prepare_scene(tracker, make_linear_sequence(11))
        raise InputError("truncated")

    network = clocked_network.with_options([])
    network.batch_size, tracker, frames = 3, Tracker(network, detector="builtin"), []
    with pytest.raises(InputError, match="truncated"):
        frames.extend(run_backbone_ahead(tracker, read_truncated_video()))
    assert [prepared.frame.number for prepared in frames] == list(range(1, 12))
    for frame, preprocessed, *_ in frames[:10:5]:
        network.run_backbone([single := network.preprocess(frame.image)], with_rpn=True)
        network.run_backbone([preprocessed], with_rpn=True)
        torch.testing.assert_close(preprocessed.outputs, single.outputs, atol=1e-3, rtol=1e-3)
