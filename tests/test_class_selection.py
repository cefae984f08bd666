"""Which classes the builtin detector reports, and which tracklets propose a box."""

import numpy as np
import pytest
from detectron2.modeling import build_model

from scenes import get_background, make_linear_sequence, write_sequence
from utmtrack import InputError, Tracker, model_zoo
from utmtrack.checkpoint.initial_weights import load_initial_weights
from utmtrack.checkpoint.model_file import save_model
from utmtrack.io.classes import select_classes


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    """UTM-Lite with people as class 1, and as its default a class 0 that it never finds."""
    cfg, names = model_zoo.get_config("utm-lite"), ["dog", "person"]
    cfg.MODEL.ROI_HEADS.CLASS_NAMES, cfg.MODEL.ROI_HEADS.NUM_CLASSES = names, 2
    cfg.TRACKER.CLASSES, cfg.INPUT.MIN_SIZE_TEST = ["dog"], 384
    model = build_model(cfg)
    load_initial_weights(model, "utm-lite", names)
    model.roi_heads.box_predictor.cls_score.bias.data[0] = -50
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    save_model(path, cfg, model)
    return path


@pytest.mark.parametrize("manager", ["LearnedTrackManager", "PaperTrackManager"])
def test_builtin_detector_reports_the_requested_classes(model_file, manager):
    options = ["MODEL.TRACK_MANAGER.NAME", manager]
    network = Tracker(model_file, backend="torch", options=options).network
    for classes, expected in [((), set()), (["Person"], {1}), (["all"], {1})]:
        tracker = Tracker(network, fps=10, detector="builtin", classes=classes)
        tracks = [tracker.update(frame) for frame, _ in make_linear_sequence(2)][-1]
        assert set(tracks.pred_classes.tolist()) == expected


def test_command_names_the_classes_that_it_saw_and_did_not_track(model_file, utm, tmp_path):
    images = write_sequence(tmp_path / "walk", make_linear_sequence(36)) / "img1"
    arguments = "-o", tmp_path / "output", "--model", model_file, "--backend", "torch"
    messages = utm("track", images, "--fps", 10, *arguments)[2]
    assert "also saw person; to track them: --classes dog,person" in messages
    assert "found no dog;" in messages


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"classes": ["person"]}, "no effect without the name or path of a detector"),
        ({"classes": "person", "detector": "builtin"}, "expected a list of strings"),
        ({"classes": ["persn"], "detector": "builtin"}, "did you mean 'person'"),
    ],
)
def test_invalid_classes_raise(network, arguments, message):
    with pytest.raises(InputError, match=message):
        Tracker(network, **arguments)


def test_number_selects_a_class_by_index_unless_it_is_a_name():
    assert select_classes(["1", "0"], ["person", "car", "0"], "a file") == [1, 2]


@pytest.mark.parametrize("any_object", [False, True])
def test_only_a_model_of_any_object_observes_unknown_classes_without_detections(any_object):
    options = ["MODEL.ROI_HEADS.ANY_OBJECT", any_object, "INPUT.MIN_SIZE_TEST", 384]
    tracker = Tracker(backend="torch", options=options)
    for index, (frame, rows) in enumerate(make_linear_sequence(5)):
        detections = np.c_[rows, [17] * 3] if index < 4 else None
        tracks = tracker.track(tracker.network.preprocess(frame), index / 10, detections)
    assert tracks.is_observed.tolist() == [any_object] * 3


def test_unknown_class_is_not_followed_while_the_detector_keeps_missing_it(network):
    tracker, frame = Tracker(network), network.preprocess(get_background())
    rows = np.array([[310, 440, 370, 480, 0.9, 17]])
    tracks = [tracker.track(frame, index / 10, rows[: index < 8]) for index in range(16)]
    assert len(tracks[7]) == 1 and tracker.state.tracklets.observed_times.max() < 1.25
