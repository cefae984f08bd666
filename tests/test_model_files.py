"""Model files, checkpoints and the model zoo."""

import json
import os
import pickle
import shutil

import numpy as np
import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor
from detectron2.evaluation import inference_on_dataset
from detectron2.modeling import build_model
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from scenes import ROOT, make_block_sequence, make_linear_sequence
from training_helpers import build_config
from utmtrack import InputError, Tracker, model_zoo
from utmtrack.checkpoint.checkpointer import StrictCheckpointer
from utmtrack.checkpoint.initial_weights import load_initial_weights
from utmtrack.checkpoint.model_file import FORMAT_VERSION, SHIPPED_MODELS, read_model_file
from utmtrack.data.video_loader import VideoLoader
from utmtrack.engine.validation import check_clip_config, check_solver_config
from utmtrack.evaluation.evaluator import TrackingEvaluator
from utmtrack.inference.build import load_predictor
from utmtrack.inference.dataset_tracker import DatasetTracker

SHIPPED_MODEL = SHIPPED_MODELS["utm-lite"]


def copy_with_metadata(source, target, **metadata):
    with safe_open(source, "pt") as file:
        save_file(load_file(source), target, file.metadata() | metadata)
    return target


@pytest.mark.parametrize(
    ("name", "config_path", "max_bytes"),
    [
        ("utm-lite", "Lite/UTM-Lite-large-batch.yaml", 15e6),
        ("dman", "DMAN/DMAN-Lite.yaml", 8e6),
        ("association", "Association/UTM-Association.yaml", 1e6),
    ],
)
def test_shipped_models_are_small_and_match_their_configs(name, config_path, max_bytes):
    assert SHIPPED_MODELS[name].stat().st_size < max_bytes
    stored, expected = read_model_file(SHIPPED_MODELS[name])[0], model_zoo.get_config(config_path)
    expected.MODEL.DEVICE, expected.MODEL.TIMM.PRETRAINED = "cpu", False
    expected.MODEL.WEIGHTS = ""
    expected.MODEL.INT8_RANGES = stored.MODEL.INT8_RANGES  # calibrated by the trainer
    for section in ("MODEL", "INPUT", "TRACKER"):
        assert json.dumps(stored[section]) == json.dumps(expected[section])


@pytest.mark.parametrize("name", ["utm", "dman"])
def test_model_files_of_format_1_open(name, tmp_path):
    shutil.unpack_archive(ROOT / "tests/stored/format-1.tar.xz", tmp_path, filter="data")
    tracker = Tracker(tmp_path / f"{name}.safetensors", fps=10, backend="torch")
    for frame, boxes in make_block_sequence(0, length=5):
        tracks = tracker.update(frame, np.c_[boxes, [[0.9, 5]] * 3])
    assert tracks.ID[tracks.detection_index.argsort()].tolist() == [1, 2, 3]


def test_newer_and_truncated_model_files_are_rejected(tmp_path):
    newer_path, truncated_path = tmp_path / "newer.safetensors", tmp_path / "truncated.safetensors"
    copy_with_metadata(SHIPPED_MODEL, newer_path, utm_format=str(FORMAT_VERSION + 1))
    with pytest.raises(InputError, match="needs a newer UTM"):
        Tracker(newer_path)
    truncated_path.write_bytes(SHIPPED_MODEL.read_bytes()[:100_000])
    with pytest.raises(InputError, match=r"truncated\.safetensors: not a usable UTM model"):
        Tracker(truncated_path)


@pytest.mark.parametrize("name", ["hf-hub:someone/net", "local-dir:."])
def test_model_file_cannot_name_an_external_backbone(tmp_path, name):
    cfg = read_model_file(SHIPPED_MODEL)[0]
    cfg.MODEL.TIMM.NAME = name
    path = copy_with_metadata(SHIPPED_MODEL, tmp_path / "model.safetensors", config=cfg.dump())
    with pytest.raises(InputError, match="no timm model"):
        read_model_file(path)


def test_model_file_may_have_keys_of_another_detectron2_release(tmp_path):
    cfg = read_model_file(SHIPPED_MODEL)[0]
    cfg.MODEL.ROI_BOX_HEAD.A_LATER_KEY = False
    path = copy_with_metadata(SHIPPED_MODEL, tmp_path / "model.safetensors", config=cfg.dump())
    assert Tracker(path, backend="torch").class_names == cfg.MODEL.ROI_HEADS.CLASS_NAMES


def test_mismatched_weights_raise_an_error_that_names_the_keys(tmp_path):
    torch.save(build_model(build_config(tmp_path, tmp_path)).state_dict(), tmp_path / "model.pth")
    model = build_model(build_config(tmp_path, tmp_path, "MODEL.ROI_BOX_HEAD.FC_DIM", 32))
    with pytest.raises(InputError, match=r"another shape: .*box_head\.fc1\.weight"):
        load_initial_weights(model, str(tmp_path / "model.pth"), ["person"])


def test_training_may_start_from_a_whole_backbone_alone(tmp_path):
    cfg, path = build_config(tmp_path, tmp_path), str(tmp_path / "backbone.pth")
    state_dict, model = build_model(cfg).state_dict(), build_model(cfg)
    weights = {k: v for k, v in state_dict.items() if k.startswith("backbone.bottom_up.")}
    torch.save(weights, path)
    load_initial_weights(model, path, ["person"])
    assert all(model.state_dict()[key].equal(value) for key, value in weights.items())
    with pytest.raises(InputError, match="missing"):
        StrictCheckpointer(model).load(path)
    del weights[key := next(iter(weights))]
    torch.save(weights, path)
    with pytest.raises(InputError, match=f"1 missing: {key}"):
        load_initial_weights(model, path, ["person"])


def test_checkpoint_may_hold_the_pixel_statistics(tmp_path):
    weights = {"weight": torch.full((1, 1), 3.0), "pixel_mean": torch.ones(3, 1, 1)}
    torch.save({"model": weights | {"pixel_std": torch.ones(3, 1, 1)}}, tmp_path / "model.pth")
    StrictCheckpointer(model := torch.nn.Linear(1, 1, bias=False)).load(str(tmp_path / "model.pth"))
    assert model.weight.item() == 3


@pytest.mark.parametrize("name", ["model.pkl", "model.pth"])
def test_loading_a_checkpoint_executes_no_code(tmp_path, name):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    with (tmp_path / name).open("wb") as file:
        (pickle.dump if name.endswith("pkl") else torch.save)({"model": Payload()}, file)
    with pytest.raises(InputError, match="not a checkpoint of plain tensors"):
        StrictCheckpointer(torch.nn.Linear(1, 1)).load(str(tmp_path / name))
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize("name", ["utm-lite", "dman", "a b?c#d%20.safetensors"])
def test_detectron2_checkpointer_loads_the_weights_of_a_zoo_config(name, tmp_path):
    path = SHIPPED_MODELS.get(name) or shutil.copy(SHIPPED_MODEL, tmp_path / name)
    cfg = model_zoo.get_config(name if name in SHIPPED_MODELS else path)
    DetectionCheckpointer(model := build_model(cfg)).load(cfg.MODEL.WEIGHTS)
    state = model.cpu().state_dict()
    assert all(state[key].equal(value.to(state[key])) for key, value in load_file(path).items())


def test_zoo_config_detects_tracks_and_evaluates(sequence, tmp_path):
    cfg = model_zoo.get_config("utm-lite")
    cfg.INPUT.MIN_SIZE_TEST, cfg.DATALOADER.NUM_WORKERS = 288, 0
    cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST = 0.5
    frame, detections = make_linear_sequence(1)[0]
    centers = DefaultPredictor(cfg)(frame)["instances"].pred_boxes.get_centers().cpu().numpy()
    for expected in (detections[:, :2] + detections[:, 2:4]) / 2:
        assert np.linalg.norm(centers - expected, axis=1).min() < 15

    model = DatasetTracker(Tracker(cfg, backend="torch").network)
    loader, evaluator = VideoLoader(cfg, str(sequence)), TrackingEvaluator(tmp_path / "results")
    assert inference_on_dataset(model, loader, evaluator)["tracking"]["IDF1"] > 95
    assert not cfg.is_frozen()


def test_packaged_configs_are_valid():
    paths = list(model_zoo.CONFIG_DIRECTORY.glob("*/*.yaml"))
    assert len(paths) > 20
    for path in paths:
        cfg = model_zoo.get_config(path.relative_to(model_zoo.CONFIG_DIRECTORY))
        check_solver_config(cfg)
        check_clip_config(cfg)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (get_cfg(), [], "expected a config with UTM's keys"),
        (torch.nn.Identity(), [], "a CfgNode or a LazyConfig, got .*Identity"),
        ("utm-lite", "MODEL.DEVICE", "expected pairs"),
        ("utm-lite", ["SOLVER.BASE_LR", 0.1], "no effect on tracking"),
        ("utm-lite", ["MODEL.WEIGHTS", "absent.pth"], "absent.pth"),
    ],
)
def test_unusable_predictor_arguments_are_rejected(source, options, message):
    with pytest.raises(InputError, match=message):
        load_predictor(source, options=options)


@pytest.mark.parametrize("boxes_only", [False, True])
def test_variant_loads_its_own_association_model(boxes_only):
    predictor = load_predictor(device="cpu", boxes_only=boxes_only)
    with pytest.raises(InputError, match="dman: expected an association model"):
        predictor.with_options(["MODEL.ASSOCIATION.WEIGHTS", "dman"])
