"""Tracking without images."""

import shutil

import numpy as np
import pytest
from detectron2.structures import Boxes, Instances

from scenes import add_box_noise, make_linear_sequence
from tracking_helpers import assert_stable_ids, summarize_tracks
from utmtrack import InputError, Tracker

SIZE = (576, 768)


@pytest.fixture
def scene():
    return [(None, rows) for _, rows in add_box_noise(make_linear_sequence(8))]


@pytest.fixture
def without_network(monkeypatch):
    monkeypatch.delattr("utmtrack.inference.build.build_model")


def track_objects(trajectories, fps, seed=0):
    """
    Track the boxes (T, K, 4) that are at least half inside the image, with noise, clipped to it.
    Return the set of ids that each object was matched to.
    """
    tracker, rng = Tracker(image_size=SIZE, fps=fps), np.random.default_rng(seed)
    ids = [set() for _ in trajectories[0]]
    for boxes in trajectories:
        centers = (boxes[:, :2] + boxes[:, 2:]) / 2
        objects = np.flatnonzero(((centers > 0) & (centers < SIZE[::-1])).all(axis=1))
        boxes = rng.normal(boxes[objects], 0.5).clip(0, SIZE[::-1] * 2)
        tracks = tracker.update(None, np.c_[boxes, np.full(len(boxes), 0.85)])
        for track_id, index in zip(tracks.ID.tolist(), tracks.detection_index, strict=True):
            ids[objects[index]] |= {track_id} if index >= 0 else set()
    return ids


def create_trajectories(x, y, size):
    corners = np.stack(np.broadcast_arrays(x, y), axis=-1).astype(float)
    return np.concatenate([corners, corners + size], axis=-1)


@pytest.mark.usefixtures("without_network")
def test_size_comes_from_the_argument_or_from_instances(scene):
    def create_instances(_, rows):
        return Instances(SIZE, pred_boxes=Boxes(rows[:, :4]), scores=rows[:, 4])

    first = assert_stable_ids(Tracker(image_size=SIZE), scene)
    second = assert_stable_ids(Tracker(), scene, create_instances)
    np.testing.assert_allclose(first.pred_boxes.tensor, second.pred_boxes.tensor, atol=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "image_size="),
        ({"image_size": (576, 0)}, "expected an image size"),
        ({"image_size": SIZE, "model": "dman"}, "DMAN needs images"),
        ({"image_size": SIZE, "detector": "builtin"}, "expected a frame"),
    ],
)
def test_missing_size_and_models_that_need_images_are_rejected(scene, arguments, message):
    with pytest.raises(InputError, match=message):
        Tracker(**arguments).update(*scene[0])


def test_frames_with_and_without_images_can_alternate():
    scene = make_linear_sequence(8)
    steps = [(frame if i % 4 > 1 else None, rows) for i, (frame, rows) in enumerate(scene)]
    assert_stable_ids(Tracker(image_size=SIZE, fps=10), steps)


@pytest.mark.usefixtures("without_network")
def test_restored_tracker_continues_exactly(scene, tmp_path):
    tracker, restored = Tracker(image_size=SIZE), Tracker(image_size=SIZE)
    assert_stable_ids(tracker, scene[:4])
    tracker.save(tmp_path / "state")
    restored.restore(tmp_path / "state")
    for step in scene[4:]:
        assert summarize_tracks(restored.update(*step)) == summarize_tracks(tracker.update(*step))


@pytest.mark.usefixtures("without_network")
@pytest.mark.parametrize("options", [[], ["--offline"]])
def test_command_needs_only_the_sequence_info_and_the_detections(sequence, utm, tmp_path, options):
    shutil.rmtree(sequence / "img1")
    with (sequence / "seqinfo.ini").open("a") as file:
        file.write("imHeight=576\nimWidth=768\n")
    assert utm("track", sequence, "--boxes-only", "-o", tmp_path / "output", *options)[0] == 0
    rows = np.loadtxt(tmp_path / "output/walk.txt", delimiter=",")
    expected = np.loadtxt(sequence / "gt/gt.txt", delimiter=",")
    rows = rows[np.lexsort(rows[:, [2, 0]].T)]
    np.testing.assert_allclose(rows[:, 2:6], expected[:, 2:6], atol=3)
    assert len(set(zip(rows[:, 1], expected[:, 1], strict=True))) == len(set(rows[:, 1])) == 3


@pytest.mark.parametrize(("step", "spacing"), [(9, 100), (-16, 150), (25, 260)])
def test_identical_objects_that_cross_the_image_in_turn_get_one_id_each(step, spacing):
    x = 350 + np.sign(step) * (abs(step) * np.arange(70)[:, None] - spacing * np.arange(6))
    ids = track_objects(create_trajectories(x, 250, [60, 50]), fps=15)
    assert [len(object_ids) for object_ids in ids] == [1] * 6 and len(set.union(*ids)) == 6


def test_object_that_moves_twice_its_size_in_each_frame_keeps_its_id():
    frames = np.arange(25)[:, None]
    trajectories = create_trajectories(50 + 25 * frames, 100 + (frames - 10) ** 2, 12)
    assert track_objects(trajectories, fps=25) == [{1}]


def test_object_that_starts_suddenly_keeps_its_id():
    x = 80 + 35 * (np.arange(45)[:, None] - 30).clip(0)
    assert track_objects(create_trajectories(x, 300, 50), fps=15) == [{1}]


@pytest.mark.parametrize("scale", [0.25, 8])
def test_tracks_are_independent_of_the_resolution(scene, scale):
    size = (round(SIZE[0] * scale), round(SIZE[1] * scale))
    expected = assert_stable_ids(Tracker(image_size=SIZE), scene)
    scaled = [(None, rows * [scale, scale, scale, scale, 1]) for _, rows in scene]
    tracks = assert_stable_ids(Tracker(image_size=size), scaled)
    np.testing.assert_allclose(
        tracks.pred_boxes.tensor / scale, expected.pred_boxes.tensor, atol=0.5
    )
