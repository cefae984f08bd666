"""Saving and restoring a tracker's state, in the current format and from format 1."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from scenes import ROOT, add_box_noise, get_background, make_block_sequence, make_linear_sequence
from tracking_helpers import summarize_tracks
from utmtrack import InputError, Tracker
from utmtrack.tracking.state_file import deserialize_state, serialize_state


@pytest.fixture(scope="module")
def predictors(network):
    return {"utm-lite": network, "dman": Tracker("dman").network}


@pytest.fixture(params=["utm-lite", "dman"])
def model_name(request):
    return request.param


@pytest.fixture
def tracker(predictors, model_name):
    return Tracker(predictors[model_name], fps=10)


@pytest.fixture
def state_path(tracker, tmp_path):
    """The state of `tracker` after one frame."""
    tracker.update(*make_linear_sequence(1)[0], timestamp=np.float32(0))
    tracker.save(tmp_path / "saved.state")
    return tmp_path / "saved.state"


def unpack_fixture(name, directory):
    shutil.unpack_archive(ROOT / f"tests/stored/{name}.tar.xz", directory, filter="data")


def modify_file(path, arrays=(), **metadata):
    """Return a copy of the state file `path` with other `arrays`; None removes a key."""
    with safe_open(path, "np") as file:
        metadata = file.metadata() | metadata
    arrays = {k: v for k, v in (load_file(path) | dict(arrays)).items() if v is not None}
    save_file(arrays, path.with_name("modified.state"), metadata)
    return path.with_name("modified.state")


@pytest.mark.parametrize("saved_frame_count", [0, 1, 4])
def test_restored_tracker_continues_exactly(tracker, tmp_path, saved_frame_count):
    steps = [
        (frame, rows[index % 3 :] if index % 4 else None)
        for index, (frame, rows) in enumerate(make_linear_sequence(8))
    ]
    steps[3] = get_background()[::-1].copy(), []  # the last state is saved in an interruption
    for step in steps[:saved_frame_count]:
        tracker.update(*step)
    tracker.save(tmp_path / "state")
    restored = Tracker(tracker.network, fps=10)
    restored.restore(tmp_path / "state")
    for step in steps[saved_frame_count:]:
        expected = tracker.update(*step)
        assert summarize_tracks(restored.update(*step)) == summarize_tracks(expected)
    assert len(expected) > 0


@pytest.mark.usefixtures("state_path")
@torch.inference_mode()
def test_state_survives_serialization_to_bytes(tracker):
    content, state = serialize_state(tracker.state, "hash"), Tracker(tracker.network).state
    deserialize_state(content, state, "hash")
    np.testing.assert_equal(state.state_dict(), tracker.state.state_dict())
    with pytest.raises(InputError, match="not a usable tracker state"):
        deserialize_state(content[:-1], state, "hash")


@pytest.mark.parametrize("name", ["utm", "dman"])
def test_format_1_state_of_a_format_1_model_opens(name, tmp_path):
    unpack_fixture("format-1", tmp_path)  # untrained models, and their states after 4 frames
    tracker = Tracker(tmp_path / f"{name}.safetensors", fps=10, backend="torch")
    tracker.restore(tmp_path / f"{name}.state")
    frame, boxes = make_block_sequence(0)[4]
    tracks = tracker.update(frame, np.c_[boxes, [[0.9, 5]] * 3])
    assert tracks.ID[tracks.detection_index.argsort()].tolist() == [1, 2, 3]
    assert tracker.state.clock.frame_count == 5


@pytest.mark.parametrize("has_other_weights", [False, True])
def test_format_1_state_of_a_shipped_model_continues_its_tracks(
    tracker, model_name, has_other_weights, tmp_path
):
    unpack_fixture("shipped-states-1", tmp_path)
    path = tmp_path / f"{model_name}.state"
    tracker.restore(modify_file(path, model="0") if has_other_weights else path)
    expected_frames = json.loads((tmp_path / "expected.json").read_text())[model_name]
    steps = list(add_box_noise(make_linear_sequence(14)))
    # The stored boxes are of other weights, so an uninterrupted run gives the expected ones.
    uninterrupted = Tracker(tracker.network, fps=tracker.fps)
    references = [uninterrupted.update(*step) for step in steps]
    for step, expected, reference in zip(steps[8:], expected_frames, references[8:], strict=True):
        tracks, reference = (
            x[x.detection_index.argsort()] for x in (tracker.update(*step), reference)
        )
        assert tracks.ID.tolist() == expected["ids"]
        np.testing.assert_allclose(tracks.pred_boxes.tensor, reference.pred_boxes.tensor, atol=2)


def test_other_weights_discard_only_the_appearance(tracker, state_path):
    tracker.restore(modify_file(state_path, model="0"))
    saved, restored = load_file(state_path), tracker.state.state_dict()
    initial = Tracker(tracker.network).state.state_dict()
    assert set(saved) == set(restored)
    for key, array in restored.items():
        if key.startswith("appearance."):
            assert np.array_equal(array, initial[key]) or not (array > 0).any()
        else:
            np.testing.assert_equal(array, saved[key])


def test_dman_recovers_a_target_that_was_lost_before_the_weights_changed(predictors, tmp_path):
    tracker, scene = Tracker(predictors["dman"], fps=10), make_linear_sequence(9)
    for frame, rows in scene[:5] + [(get_background(), [])] * 3:
        tracks = tracker.update(frame, rows)
    assert len(tracks) == 0
    tracker.save(tmp_path / "state")
    tracker.restore(modify_file(tmp_path / "state", model="0"))
    assert tracker.update(*scene[8]).ID.tolist() == [1, 2, 3]
    assert tracker.state.state_dict()["appearance.sample_count"].tolist() == [1, 1, 1]


def test_state_of_the_other_architecture_is_rejected(predictors, model_name, state_path, tmp_path):
    unpack_fixture("shipped-states-1", tmp_path)
    other = Tracker(predictors["dman" if model_name == "utm-lite" else "utm-lite"])
    for path in (state_path, tmp_path / f"{model_name}.state"):
        with pytest.raises(InputError, match=r"saved by a (UTM|DMAN) model"):
            other.restore(path)


def test_invalid_file_is_rejected_and_the_tracks_are_kept(tracker, state_path, tmp_path):
    (tmp_path / "truncated").write_bytes(state_path.read_bytes()[:500])
    save_file({"weight": np.zeros(1)}, tmp_path / "weights")
    for name in ("truncated", "weights", "missing", "."):
        with pytest.raises(InputError, match="not a usable tracker state"):
            tracker.restore(tmp_path / name)
    with pytest.raises(InputError, match="needs a newer UTM"):
        tracker.restore(modify_file(state_path, utm_state_format="3"))
    with pytest.raises(InputError, match=r"'clock\.time' contains NaN"):
        tracker.restore(modify_file(state_path, {"clock.time": np.array(np.nan)}))
    assert tracker.update(*make_linear_sequence(2)[1]).ID.tolist() == [1, 2, 3]


def test_every_array_is_validated(tracker, state_path):
    saved = {key: value for key, value in load_file(state_path).items() if value.size < 10_000}
    for index, (key, array) in enumerate(sorted(saved.items())):
        invalid = [None, array[None], np.zeros(array.shape, np.int16)][index % 3]
        with pytest.raises(InputError, match=key):
            tracker.restore(modify_file(state_path, {key: invalid}))


@pytest.mark.parametrize("model_name", ["dman"])
@pytest.mark.parametrize("slots", [[0, 1], [0, 1, 1], [0, 1, 3], [-1, 0, 1]])
def test_inconsistent_slots_are_rejected(tracker, state_path, slots):
    with pytest.raises(InputError, match="slot"):
        tracker.restore(modify_file(state_path, {"targets.slot": np.array(slots)}))
