"""Arguments, input types and serialization of `Tracker`."""

import copy
import importlib
import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import supervision as sv
import torch
from detectron2.config import CfgNode, configurable
from detectron2.structures import Boxes, Instances, RotatedBoxes
from detectron2.utils.registry import Registry

from scenes import make_linear_sequence
from utmtrack import InputError, Tracker, model_zoo

SMALL_INPUT = ["INPUT.MIN_SIZE_TEST", 192]
FRAME_SCALE = np.array([768, 576, 768, 576, 1])


@pytest.fixture(scope="module")
def predictor():
    return Tracker(backend="torch", options=SMALL_INPUT).network


@pytest.fixture(scope="module")
def scene():
    return make_linear_sequence(4)


def create_detections(rows, class_ids, class_names):
    return sv.Detections(
        rows[:, :4],
        confidence=rows[:, 4],
        class_id=None if class_ids is None else np.array(class_ids),
        data={"class_name": np.array(class_names)},
    )


def assert_equal_tracks(actual, expected):
    assert actual.ID.tolist() == expected.ID.tolist() != []
    torch.testing.assert_close(actual.pred_boxes.tensor, expected.pred_boxes.tensor)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"detector": "builtin", "detect_every": 1.5}, "integer detect_every"),
        ({"detect_every": 3}, "no effect without a detector"),
        ({"detector": print}, "name or a path"),
        ({"class_names": "person"}, "list of strings"),
        ({"class_names": {0: "person"}}, "list of strings"),
        ({"class_names": ["car"], "detector": "builtin"}, "builtin detector's"),
        ({"backend": "torch"}, "shared network"),
    ],
)
def test_invalid_or_ineffective_arguments_are_rejected(predictor, arguments, message):
    with pytest.raises(InputError, match=message):
        Tracker(predictor, **arguments)


def test_config_tracks_like_model_name(predictor, scene):
    tracker = Tracker(model_zoo.get_config("utm-lite"), backend="torch", options=SMALL_INPUT)
    assert_equal_tracks(tracker.update(*scene[0]), Tracker(predictor).update(*scene[0]))


def test_invalid_input_is_rejected_without_changing_state(predictor, scene):
    tracker, reference = Tracker(predictor), Tracker(predictor)
    tracker.update(*scene[0]), reference.update(*scene[0])
    frame, rows = scene[1]
    center_size = np.c_[(rows[:, :2] + rows[:, 2:4]) / 2, rows[:, 2:4] - rows[:, :2], rows[:, 4]]
    for normalized in (rows / FRAME_SCALE, center_size / FRAME_SCALE, [[-0.1, 0.2, 0.3, 1.1, 90]]):
        with pytest.raises(InputError, match=r"normalized to 0\.\.1; multiply x by 768"):
            tracker.update(frame, normalized)
    with pytest.raises(InputError, match="uint8 frame, got uint16"):
        tracker.update(frame.astype(np.uint16) * 16, rows)
    with pytest.raises(InputError, match="axis-aligned"):
        tracker.update(frame, Instances((576, 768), pred_boxes=RotatedBoxes(torch.ones(1, 5))))
    assert_equal_tracks(tracker.update(frame, rows), reference.update(frame, rows))


def test_zero_padding_is_not_taken_for_normalized_boxes(predictor, scene):
    assert len(Tracker(predictor).update(scene[0][0], np.zeros((3, 5)))) == 0


def test_class_name_acts_like_class_names_argument(predictor, scene):
    frame, rows = scene[0]
    detections = create_detections(rows, [0, 1, 1], ["car", "Person", "Person"])
    actual = Tracker(predictor).update(frame, detections)
    expected = Tracker(predictor, class_names=["car", "person"]).update(
        frame, np.c_[rows, [0, 1, 1]]
    )
    assert sorted(actual["detection_index"]) == [0, 1, 2]
    np.testing.assert_allclose(
        actual.xyxy[actual["detection_index"].argsort()],
        expected.pred_boxes.tensor[expected.detection_index.argsort()],
        atol=1e-2,
    )


@pytest.mark.parametrize("class_ids", [[7, 0, 3], [0, 0, 0], None])
@pytest.mark.parametrize("empty", [None, sv.Detections.empty()])
def test_propagated_tracks_keep_class_labels(predictor, scene, class_ids, empty):
    tracker, names = Tracker(predictor), ["person", "bicycle", "dog"]
    for frame, rows in scene[:3]:
        tracks = tracker.update(frame, create_detections(rows, class_ids, names))
    indices = tracks["detection_index"]
    assert tracks["class_name"].tolist() == [names[index] for index in indices]
    assert tracks.class_id.tolist() == [(class_ids or [0, 1, 8])[index] for index in indices]
    propagated = tracker.update(scene[3][0], empty)
    expected = tracks[np.isin(tracks.tracker_id, propagated.tracker_id)]
    assert propagated["class_name"].tolist() == expected["class_name"].tolist() != []
    assert propagated.class_id.tolist() == expected.class_id.tolist()


@pytest.mark.parametrize("scalar", [np.array(7), 7, "gate", None])
def test_scalar_in_supervision_data_is_passed_through(predictor, scene, scalar):
    tracker, (frame, rows) = Tracker(predictor), scene[0]
    detections = sv.Detections(rows[:, :4])
    detections.data["camera"] = scalar
    assert tracker.update(frame, detections).data["camera"] == scalar
    assert tracker.update(frame).data["camera"] == scalar


@pytest.mark.parametrize("model", ["utm-lite", "dman"])
def test_copied_tracker_continues_identically(model, scene):
    tracker = Tracker(model, fps=5, options=SMALL_INPUT)
    for frame, rows in scene[:2]:
        tracker.update(frame, rows)
    copies = [pickle.loads(pickle.dumps(tracker)), copy.deepcopy(tracker)]
    for frame, rows in scene[2:]:
        expected = tracker.update(frame, rows)
        for duplicate in copies:
            assert_equal_tracks(duplicate.update(frame, rows), expected)


@pytest.fixture
def tracking_module(monkeypatch):
    """Mock the interface of `detectron2/tracking/base_tracker.py`, which release 0.6 lacks."""

    class BaseTracker:
        @configurable
        def __init__(self, **kwargs):
            pass

    registry = Registry("TRACKER_HEADS")
    module = SimpleNamespace(
        TRACKER_HEADS_REGISTRY=registry,
        BaseTracker=BaseTracker,
        build_tracker_head=lambda cfg: registry.get(cfg.TRACKER_HEADS.TRACKER_NAME)(cfg),
    )
    monkeypatch.setitem(sys.modules, "detectron2.tracking", module)
    monkeypatch.delitem(sys.modules, "utmtrack.inference.tracker_head", raising=False)
    importlib.import_module("utmtrack.inference.tracker_head")
    yield module
    del sys.modules["utmtrack.inference.tracker_head"]


def test_build_tracker_head_reads_tracker_heads(tracking_module, scene):
    cfg = CfgNode({"TRACKER_HEADS": {"TRACKER_NAME": "UTMTracker", "FPS": 10, "VIDEO_WIDTH": 768}})
    head = tracking_module.build_tracker_head(cfg)
    assert head.tracker.fps == 10
    for _, rows in scene:
        values = torch.from_numpy(rows).float()
        tracks = head.update(
            Instances((576, 768), pred_boxes=Boxes(values[:, :4]), scores=values[:, 4])
        )
    assert sorted(tracks.ID.tolist()) == [1, 2, 3]
