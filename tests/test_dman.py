"""The shipped DMAN model's tracking step on scenes with known ground truth."""

import numpy as np
import pytest

from scenes import get_background, make_linear_sequence, render_frame
from tracking_helpers import assert_stable_ids, get_object_ids
from utmtrack import Tracker
from utmtrack.structures.boxes import compute_iou


@pytest.fixture(scope="module")
def predictor():
    return Tracker("dman").network


@pytest.fixture
def tracker(predictor):
    return Tracker(predictor, fps=10)


def test_refinement_head_tightens_loose_boxes_and_drops_a_false_positive(tracker):
    rng, iou = np.random.default_rng(0), []
    for frame, rows in make_linear_sequence(8):
        jittered = rows[:, :4] + [-9, -16, 9, 8] + rng.normal(0, 3, (3, 4))
        tracks = tracker.update(frame, np.c_[[*jittered, [100, 440, 140, 540]], [40, 50, 60, 30]])
        refined = tracks.pred_boxes.tensor.numpy()
        iou.append(
            [compute_iou(rows[:, :4], b).max(axis=1, initial=0) for b in (jittered, refined)]
        )
    before, after = np.mean(iou[2:], axis=(0, 2))
    assert len(tracks) == 3 and after > before + 0.07


def test_filters_follow_turning_objects_while_no_detector_runs(tracker):
    scene = [
        render_frame({0: (200 + 5 * abs(t - 8), 200), 1: (500, 260 - 2 * abs(t - 6))})
        for t in range(20)
    ]
    tracks = assert_stable_ids(tracker, scene, lambda index, rows: rows if index < 4 else None)
    assert tracks.detection_index.tolist() == [-1, -1]
    assert len([tracker.update(get_background(), []) for _ in range(5)][-1]) == 0


def test_networks_recover_two_objects_that_swapped_positions_while_lost(tracker):
    for _ in range(10):
        frame, rows = render_frame({0: (300, 200), 1: (350, 205)})
        before = get_object_ids(tracker.update(frame, rows), rows)
    for _ in range(10):
        tracker.update(get_background(), [])
    frame, rows = render_frame({0: (338, 200), 1: (290, 205)})
    assert get_object_ids(tracker.update(frame, rows), rows) == before and None not in before


@pytest.mark.parametrize(
    "scores", [[3] * 3, [140, 120, 110], [1] * 3, [-1] * 3, [0] * 3, [0, 1, 0]]
)
def test_scores_on_any_scale_are_tracked(tracker, scores):
    assert_stable_ids(tracker, make_linear_sequence(6), lambda _, rows: np.c_[rows[:, :4], scores])


def test_score_of_zero_among_probabilities_is_not_tracked(tracker):
    for frame, rows in make_linear_sequence(4):
        tracks = tracker.update(frame, np.c_[rows[:, :4], [0, 1, 0.9]])
    assert get_object_ids(tracks, rows) == [None, 1, 2]


def test_targets_are_hidden_during_an_interruption_and_resume_after_it(tracker):
    scene, ids = make_linear_sequence(12), []
    for index, (frame, rows) in enumerate(scene):
        image = get_background()[::-1, ::-1].copy() if 5 <= index < 9 else frame
        tracks = tracker.update(image, rows)
        ids.append(sorted(tracks.ID.tolist()))
    assert ids == [[1, 2, 3]] * 5 + [[4, 5, 6]] * 4 + [[1, 2, 3]] * 3
