"""The paper's track management, with UTM-Lite's network."""

import numpy as np
import pytest

from scenes import make_linear_sequence, render_frame
from tracking_helpers import assert_stable_ids, get_object_ids, summarize_tracks
from utmtrack import InputError, Tracker
from utmtrack.tracking.state_file import deserialize_state, serialize_state


@pytest.fixture(scope="module")
def paper_network(network):
    return network.with_options(
        [
            *(
                "MODEL.TRACK_MANAGER.NAME",
                "PaperTrackManager",
                "MODEL.MATCHER.NAME",
                "GraphMatcher",
            ),
            *("MODEL.MATCHER.MOTION_GATE", False, "MODEL.MATCHER.MOTION_WEIGHT", 0),
            *("MODEL.MATCHER.EDGE_GEOMETRY", 0, "TRACKER.BUILTIN_SECONDS", 0),
        ]
    )


@pytest.mark.parametrize("mode", ["public", "first-frame", "private"])
def test_tracks_follow_their_own_proposals(paper_network, mode):
    tracker = Tracker(paper_network, fps=10, detector="builtin" if mode == "private" else None)
    ids = []
    for index, (frame, rows) in enumerate(make_linear_sequence(5)):
        is_detected = mode == "public" or (mode, index) == ("first-frame", 0)
        tracks = tracker.update(frame, rows if is_detected else None)
        ids.append(get_object_ids(tracks, rows))
    assert ids == ids[:1] * 5 and None not in ids[0]
    assert sorted({*tracks.detection_index.tolist()}) == ([0, 1, 2] if mode == "public" else [-1])


def test_only_a_detection_on_a_person_starts_a_track(paper_network):
    frame, rows = make_linear_sequence(1)[0]
    duplicate, background = rows[0] + 2, [300, 450, 340, 550, 1]
    tracks = Tracker(paper_network).update(frame, np.array([rows[0], duplicate, background]))
    assert get_object_ids(tracks, rows) == [1, None, None] and len(tracks) == 1


def test_lost_track_returns_by_appearance_at_any_distance(paper_network):
    tracker = Tracker(paper_network, fps=10)
    scene = (
        [render_frame({0: (60, 190)})] * 2 + [render_frame({})] + [render_frame({0: (500, 200)})]
    )
    assert [tracker.update(*step).ID.tolist() for step in scene] == [[1], [1], [], [1]]
    with pytest.raises(InputError, match="needs one"):
        tracker.update(None, scene[0][1])


def test_saved_state_resumes_with_the_same_and_with_other_weights(paper_network, tmp_path):
    scene = make_linear_sequence(6)
    tracker, restored, relearned = (Tracker(paper_network, fps=10) for _ in range(3))
    assert_stable_ids(tracker, scene[:5])
    tracker.save(tmp_path / "state")
    restored.restore(tmp_path / "state")
    deserialize_state(serialize_state(tracker.state, "one"), relearned.state, "another")
    expected, actual, other = (t.update(*scene[5]) for t in (tracker, restored, relearned))
    assert summarize_tracks(actual) == summarize_tracks(expected)
    assert get_object_ids(other, scene[5][1]) == get_object_ids(expected, scene[5][1])
