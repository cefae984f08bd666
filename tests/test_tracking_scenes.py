"""The shipped models on scenes with known ground truth."""

import cv2
import numpy as np
import pytest

from scenes import (
    add_box_noise,
    get_background,
    make_block_sequence,
    make_bouncing_sequence,
    make_linear_sequence,
    make_oscillating_sequence,
    render_frame,
)
from tracking_helpers import assert_stable_ids, get_object_ids
from utmtrack import InputError, Tracker
from utmtrack.tracking.object_flow import measure_shifts


@pytest.mark.parametrize("empty", [None, []])
def test_tracks_are_propagated_while_the_image_supports_them(utm_tracker, empty):
    scene = make_linear_sequence(14)
    tracks = assert_stable_ids(utm_tracker, scene, lambda index, rows: rows if index < 4 else empty)
    assert tracks.detection_index.tolist() == [-1] * 3
    track_counts = [len(utm_tracker.update(get_background(), empty)) for _ in range(20)]
    assert not any(track_counts[5:])


@pytest.mark.parametrize(
    ("make_scene", "speed"), [(make_oscillating_sequence, 10), (make_bouncing_sequence, 12)]
)
def test_fast_objects_keep_their_ids_through_sharp_turns(network, make_scene, speed):
    tracker, matches = Tracker(network, fps=30), set()
    for frame, rows in add_box_noise(make_scene(36, speed)):
        tracks = tracker.update(frame, rows)
        matches |= set(zip(tracks.ID.tolist(), tracks.detection_index.tolist(), strict=True))
    assert sum(index >= 0 for _, index in matches) == tracker.state.last_id == len(rows)


def test_optical_flow_separates_object_motion_from_camera_motion():
    (before, rows), (after, _) = render_frame({0: (300, 200)}), render_frame({0: (305, 198)})
    previous, current = (cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY) for frame in (before, after))
    boxes = np.r_[rows[:, :4], rows[:, :4] - [4, 9, 4, 9]]  # the first occludes the second
    pan = np.array([[1, 0, 3], [0, 1, 0]])
    indices, shifts, _ = measure_shifts(
        previous, np.roll(current, 3, axis=1), pan, boxes, np.full((2, 2), [3, 0])
    )
    assert indices.tolist() == [0] and shifts[0] == pytest.approx([5, -2], abs=0.5)


@pytest.mark.parametrize(("person_score", "clutter_score"), [(3, -0.5), (140, 0), (0.9, 0.1)])
def test_clutter_is_rejected_on_any_score_scale(utm_tracker, person_score, clutter_score):
    clutter = [[100, 440, 140, 540, clutter_score], [600, 460, 640, 560, clutter_score]]
    assert_stable_ids(
        utm_tracker,
        make_linear_sequence(8),
        lambda _, rows: np.r_[np.c_[rows[:, :4], [person_score] * 3], clutter],
    )


@pytest.mark.parametrize("scores", [[0, 0, 1], [0, 0, 0], [-1, -1, -1], [0.45, 0.6, 0.85]])
def test_binary_constant_and_moderate_scores_are_tracked(utm_tracker, scores):
    scene = add_box_noise(make_linear_sequence(8))
    assert_stable_ids(utm_tracker, scene, lambda _, rows: np.c_[rows[:, :4], scores])


@pytest.mark.parametrize("score", [-1, 80])
def test_unknown_objects_are_tracked_under_any_constant_score(tracker, score):
    frame, rows = get_background(), np.c_[[[100, 440, 190, 490], [600, 460, 690, 510]], [score] * 2]
    tracks = [tracker.update(frame, rows) for _ in range(12)][-1]
    assert len(tracks) == 2 and None not in get_object_ids(tracks, rows)


@pytest.mark.parametrize("class_index", [0, 17])
def test_unknown_objects_are_tracked_under_any_class(tracker, class_index):
    scene = [
        (
            cv2.blur(frame, (31, 31)),
            np.c_[boxes + np.array([0, 0, 14, -20]), [[0.8, class_index]] * 3],
        )
        for frame, boxes in make_block_sequence(0)
    ]
    tracks = assert_stable_ids(tracker, scene, lambda index, rows: None if index % 4 == 3 else rows)
    assert tracks.pred_classes.tolist() == [class_index] * 3


def test_fast_object_on_a_uniform_background_is_no_cut(tracker):
    for index in range(6):
        frame, x = np.full((240, 320, 3), 255, np.uint8), 40 + 7 * index
        cv2.circle(frame, (x, 100), 6, (0, 0, 0), cv2.FILLED)
        tracks = tracker.update(frame, [[x - 12, 88, x + 12, 112, 0.9, 5]])
    assert tracks.ID.tolist() == [1]


def test_flickering_or_duplicate_class_gives_one_id_and_the_majority_class(tracker):
    def get_detections(index, rows):
        duplicate = np.c_[rows[:1, :4], [[0.6, 9]]]
        return np.r_[np.c_[rows, [25 if index % 3 == 0 else 0] * 3], duplicate]

    tracks = assert_stable_ids(tracker, make_linear_sequence(10), get_detections)
    assert tracks.pred_classes.tolist() == [0] * 3


def test_partial_boxes_of_a_tracked_person_start_no_track(utm_tracker):
    def get_detections(index, rows):
        return np.r_[rows, rows[index % 3, None] - [0, 0, 0, 45, 0.35]] if index > 2 else rows

    assert_stable_ids(utm_tracker, add_box_noise(make_linear_sequence(10)), get_detections)
    assert utm_tracker.state.last_id == 3


@pytest.mark.parametrize(
    ("any_network", "gap_length"),
    [("utm-lite", 1), ("utm-lite", 20), ("utm-lite", 50), ("dman", 1), ("dman", 20)],
    indirect=["any_network"],
)
def test_id_is_recovered_after_an_occlusion(tracker, gap_length):
    for index in range(8):
        frame, rows = render_frame({0: (200 + 4 * index, 200), 1: (600 - 4 * index, 260)})
        expected = get_object_ids(tracker.update(frame, rows), rows)
    for _ in range(gap_length):
        tracker.update(get_background(), [])
    for shift in range(gap_length, gap_length + 6):
        frame, rows = render_frame({0: (232 + shift, 200), 1: (568 - shift, 260)})
        ids = get_object_ids(tracker.update(frame, rows), rows)
    assert ids == expected and None not in ids


@pytest.mark.parametrize(("class_index", "expected_id"), [(5, 1), (6, 2)])
def test_lost_id_does_not_pass_to_another_class(tracker, class_index, expected_id):
    frame, rows = render_frame({0: (200, 200)})
    for _ in range(4):
        tracker.update(frame, np.c_[rows, [5]])
    for _ in range(10):
        tracker.update(get_background(), [])
    tracks = tracker.update(frame, np.c_[rows, [class_index]])
    assert tracks.ID[tracks.detection_index == 0].tolist() == [expected_id]


def test_id_is_recovered_after_leaving_the_image(tracker):
    ids = set()
    for left in [*range(260, 120, -6), *range(120, 260, 6)]:
        frame, rows = render_frame({0: (left, 200), 1: (600, 260)})
        rows = (rows - [230, 0, 230, 0, 0])[int(left < 212) :]
        tracks = tracker.update(np.ascontiguousarray(frame[:, 230:]), rows)
        ids |= set(get_object_ids(tracks, rows))
    assert ids - {None} == {1, 2} and len(tracks) == 2


def test_newcomer_does_not_take_a_departed_id(utm_tracker):
    ids = []
    for person, lefts in [(1, range(290, 150, -8)), (0, range(180, 290, 8))]:
        for left in lefts:
            frame, rows = render_frame({person: (left, 200)})
            rows = (rows - [230, 0, 230, 0, 0]).clip(0)[: int(left > 210)]
            tracks = utm_tracker.update(np.ascontiguousarray(frame[:, 230:]), rows)
            ids += tracks.ID[tracks.detection_index >= 0].tolist()
    assert ids == sorted(ids) and set(ids) == {1, 2}


def test_low_and_uneven_frame_rates(tracker):
    ids = []
    for time in (0, 0.5, 1.0, 1.1, 2.0, 2.5, 3.4):
        frame, rows = render_frame({0: (150 + 70 * time, 200), 1: (450 - 70 * time, 260)})
        ids.append(get_object_ids(tracker.update(frame, rows, timestamp=1e9 + time), rows))
    assert ids == [ids[0]] * 7 and None not in ids[0]
    with pytest.raises(InputError, match="timestamps must grow"):
        tracker.update(frame, rows, timestamp=0)


def test_camera_jump_keeps_identical_objects_apart(tracker):
    frame, rows = render_frame({1: (300, 260)})
    frame[260:400, 360:420] = frame[260:400, 300:360]
    rows = np.r_[rows, rows + np.array([60, 0, 60, 0, 0])]
    shifts = [0] * 5 + [60] * 3
    assert_stable_ids(tracker, [(frame[:, x : x + 700], rows - [x, 0, x, 0, 0]) for x in shifts])


@pytest.mark.parametrize("change", ["cut", "size"])
def test_no_id_survives_a_cut(tracker, change):
    assert_stable_ids(tracker, make_linear_sequence(5))
    frame, rows = make_linear_sequence(6)[-1]
    other = np.ascontiguousarray(get_background()[::-1, ::-1]) if change == "cut" else frame[:400]
    for x1, y1, x2, y2 in rows[:, :4].astype(int):
        other[y1:y2, x1:x2] = frame[y1:y2, x1:x2]
    assert sorted([tracker.update(other, rows) for _ in range(3)][-1].ID.tolist()) == [4, 5, 6]


def test_black_frame_is_no_cut(tracker):
    scene = make_linear_sequence(8)
    assert_stable_ids(tracker, scene[:5])
    tracker.update(np.zeros_like(get_background()), [])
    assert sorted(tracker.update(*scene[6]).ID.tolist()) == [1, 2, 3]
