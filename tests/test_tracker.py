"""The inputs and outputs of `Tracker.update`, with both shipped models."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import supervision as sv
import torch
from detectron2.structures import BitMasks, Boxes, Instances

from scenes import get_background, make_linear_sequence
from tracking_helpers import assert_stable_ids, summarize_tracks
from utmtrack import InputError, Tracker

FIELDS = {"pred_boxes", "scores", "pred_classes", "ID", "detection_index"}


def get_expected_fields(tracker):
    return FIELDS | ({"pred_embeddings"} if tracker.state.architecture == "UTM" else set())


def test_output_has_all_fields_and_inputs_are_not_modified(tracker):
    scene = make_linear_sequence(6)
    for array in (array for step in scene for array in step):
        array.flags.writeable = False
    assert set(assert_stable_ids(tracker, scene).get_fields()) == get_expected_fields(tracker)


@pytest.mark.parametrize("empty", [None, [], np.zeros(0), Instances((576, 768))])
def test_first_frame_without_detections_has_all_fields(tracker, empty):
    first = tracker.update(get_background(), empty)
    assert len(first) == 0 and set(first.get_fields()) == get_expected_fields(tracker)
    assert_stable_ids(tracker, make_linear_sequence(4))


def test_public_mode_starts_tracks_only_from_supplied_boxes(tracker):
    assert_stable_ids(tracker, [(frame, rows[:1]) for frame, rows in make_linear_sequence(6)])


def test_private_mode_needs_no_boxes(network):
    tracker = Tracker(network, fps=10, detector="builtin")
    assert_stable_ids(tracker, make_linear_sequence(8), lambda *_: None)


def test_invalid_boxes_are_dropped_with_one_warning(any_network, caplog):
    invalid = [[np.nan, 0, 9, 9, 1], [0, 0, np.inf, 9, 1], [5, 5, 5, 9, 1], [9, 9, 0, 0, 1]]
    frame, rows = make_linear_sequence(1)[0]
    tracks = Tracker(any_network).update(frame, np.r_[invalid, rows])
    assert summarize_tracks(tracks) == summarize_tracks(Tracker(any_network).update(frame, rows))
    assert sorted(tracks.detection_index.tolist()) == [4, 5, 6]
    assert len(caplog.records) == 1 and "4 boxes" in caplog.text


def test_boxes_are_not_clipped(tracker):
    for frame, rows in make_linear_sequence(4):
        tracks = tracker.update(frame[:, 80:], rows - [80, 0, 80, 0, 0])
    assert len(tracks) == 3 and tracks.pred_boxes.tensor[:, 0].min() < -3


def test_object_count_is_not_capped_below_the_stated_limits(tracker):
    corners = np.mgrid[0:760:38, 0:570:38].reshape(2, -1).T
    rows = np.c_[corners, corners + 30, [[0.9, 5]] * 300]
    assert len(tracker.update(get_background(), rows)) == 300
    assert len(tracker.update(get_background(), np.tile(rows, (17, 1)))) == 300
    with pytest.raises(InputError, match="limit of 10,000"):
        tracker.update(get_background(), np.tile(rows, (34, 1)))
    corners = np.mgrid[0:760:12, 0:570:12].reshape(2, -1).T
    with pytest.raises(InputError, match="limit of 2,000 tracks"):
        tracker.update(get_background(), np.c_[corners, corners + 9, [[0.9, 5]] * len(corners)])


def test_extra_fields_follow_their_tracks(any_network):
    def get_detections(index, rows):
        people = [2, 0, 1] if index < 5 else [1, 2]
        return Instances(
            (576, 768),
            pred_boxes=Boxes(rows[people, :4]),
            name=[f"p{person}" for person in people],
            pred_keypoints=torch.tensor(people)[:, None, None].expand(-1, 17, 3) + 1.0,
            pred_masks=BitMasks(torch.ones(len(people), 2, 2)),
        )

    tracker = Tracker(any_network)
    tracks = assert_stable_ids(tracker, make_linear_sequence(6), get_detections)
    order = tracks.pred_boxes.tensor[:, 0].argsort().tolist()
    assert [tracks.name[i] for i in order] == [None, "p1", "p2"]
    assert tracks.pred_keypoints[order, 0, 0].tolist() == [0, 2, 3]
    assert tracks.pred_masks[order].nonempty().tolist() == [False, True, True]
    for empty in (None, []):
        assert tracker.update(make_linear_sequence(7)[-1][0], empty).has("pred_keypoints")


def test_supervision_counts_line_crossings(tracker):
    line = sv.LineZone(sv.Point(100, 0), sv.Point(100, 576))
    for index, (frame, rows) in enumerate(make_linear_sequence(15)):
        detections = sv.Detections(rows[:, :4], confidence=rows[:, 4], class_id=np.zeros(3, int))
        line.trigger(tracker.update(frame, None if index % 2 else detections))
    assert line.in_count + line.out_count == 1


def test_results_are_independent_of_threads_and_detection_order(any_network):
    def track_scene(seed):
        tracker, rng = Tracker(any_network, fps=10), np.random.default_rng(seed)
        return [
            summarize_tracks(tracker.update(frame, rng.permutation(rows)))
            for frame, rows in make_linear_sequence(4)
        ]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(track_scene, [1, 2])) == [track_scene(0)] * 2


@pytest.mark.parametrize("code", [cv2.COLOR_BGR2GRAY, cv2.COLOR_BGR2BGRA])
def test_gray_and_alpha_frames_are_tracked(tracker, code):
    scene = [(cv2.cvtColor(frame, code), rows) for frame, rows in make_linear_sequence(4)]
    assert_stable_ids(tracker, scene)


def test_boxes_are_in_the_pixels_of_the_frame(tracker):
    scene = [
        (cv2.resize(frame, None, fx=5, fy=5), rows * [5, 5, 5, 5, 1])
        for frame, rows in make_linear_sequence(4)
    ]
    assert_stable_ids(tracker, scene)
    for shape in [(32, 32, 3), (1, 3000, 3)]:
        assert tracker.update(np.zeros(shape, np.uint8), []).image_size == shape[:2]


def test_invalid_input_is_rejected_and_the_tracks_are_kept(tracker):
    image = np.zeros((9, 9, 3), np.uint8)
    cases = [
        ("frame.jpg", [], "NumPy array"),
        (image.astype(float), [], "uint8"),
        (image.T, [], "height x width x 3"),
        (image, [[0, 0, 5, 5]], r"got shape \(1, 4\)"),
        (image, {"instances": 1}, "got dict"),
    ]

    def get_detections(_, rows):
        for frame, detections, message in cases:
            with pytest.raises(InputError, match=message):
                tracker.update(frame, detections)
        return rows

    assert_stable_ids(tracker, make_linear_sequence(4), get_detections)


def test_ids_are_unique_and_memory_is_bounded_on_random_boxes(any_network):
    tracker = Tracker(any_network.with_options(["TRACKER.LOST_SECONDS", 1]))
    frame, rng = any_network.preprocess(get_background()), np.random.default_rng(0)
    seen_ids, removed_ids, state_sizes = set(), set(), []
    for index in range(150):
        if index % 5 == 0:
            corners = rng.uniform(-20, 700, (8, 2))
            boxes = np.c_[corners, corners + rng.uniform(1, 60, (8, 2))]
            rows = np.c_[boxes, rng.uniform(0.5, 1, 8), 10 + index + rng.integers(0, 3, 8)]
        tracks = tracker.track(frame, index / 10, rows)
        assert len(set(tracks.ids)) == len(tracks) and not removed_ids & set(tracks.ids)
        assert (tracks.boxes[:, 2:] > tracks.boxes[:, :2]).all()
        seen_ids |= set(tracks.ids)
        removed_ids |= seen_ids - set(tracker.state.tracklets.ids)
        state_sizes.append(sum(array.size for array in tracker.state.state_dict().values()))
    assert len(removed_ids) > 50 and max(state_sizes[75:]) < 1.5 * max(state_sizes[:75])
