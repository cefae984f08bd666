"""One real training run, and what is done with its model."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from scenes import ROOT, make_block_sequence
from training_helpers import TINY_CONFIG, build_config, write_block_dataset
from utmtrack import Tracker
from utmtrack.cli import main
from utmtrack.engine.trainer import Trainer


def get_arguments(data, output_directory, *options):
    arguments = ["--config-file", TINY_CONFIG, "OUTPUT_DIR", output_directory]
    arguments += ["DATASETS.TRAIN", [str(data / "train")], *options]
    return list(map(str, arguments))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_block_dataset(tmp_path_factory.mktemp("blocks"), scene_count=12)


@pytest.fixture(scope="module")
def model_file(data):
    schedule = ["SOLVER.STAGE_ENDS", (0, 100, 105), "SOLVER.MAX_ITER", 160]
    assert main(["train", *get_arguments(data, data / "run", *schedule)]) == 0
    return data / "run/model.safetensors"


def test_tiny_model_learns_to_detect_and_track(model_file, data, utm, tmp_path):
    def measure_idf1(model, name):
        options = ["--model", model, "--detector", "builtin", "--backend", "torch"]
        assert utm("track", data / "test", "-o", tmp_path / name, *options)[0] == 0
        return json.loads(utm("eval", data / "test", tmp_path / name, "--json")[1])["new"]["IDF1"]

    Trainer(build_config(data, tmp_path, "SOLVER.MAX_ITER", 1)).train()
    assert measure_idf1(tmp_path / "model.safetensors", "untrained") < 30
    assert measure_idf1(model_file, "trained") > 85


def test_trained_model_gives_the_same_tracks_on_both_back_ends(model_file):
    trackers = [Tracker(model_file, device="cpu", backend=name) for name in ("torch", "openvino")]
    for frame, boxes in make_block_sequence(5, length=4):
        results = [tracker.update(frame, np.c_[boxes, [0.9, 0.8, 0.7]]) for tracker in trackers]
    eager, compiled = (r.pred_boxes.tensor[r.detection_index.argsort()] for r in results)
    assert len(eager) == 3 and (eager - compiled).abs().max() < 1


def test_two_processes_train_all_stages_and_score_as_one_process(model_file, data, utm, tmp_path):
    """There is one test video, so one process has none."""
    distributed, single = tmp_path / "distributed", tmp_path / "single"
    test_options = ["DATASETS.TEST", [str(data / "test")]]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    arguments = get_arguments(data, distributed, "MODEL.WEIGHTS", model_file, *test_options)
    result = subprocess.run(
        [*torchrun, ROOT / "train_net.py", *arguments],
        capture_output=True,
        text=True,
        timeout=240,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    )
    assert result.returncode == 0, result.stderr
    assert "Stage JOINT from iteration 4" in (distributed / "log.txt").read_text()

    weights = ["MODEL.WEIGHTS", distributed / "model_final.pth"]
    status, _, messages = utm(
        "train", "--eval-only", *get_arguments(data, single, *weights, *test_options)
    )
    assert status == 0, messages
    expected, actual = (d / "inference/test/new.txt" for d in (single, distributed))
    assert actual.read_text() == expected.read_text() != ""
    logged = json.loads((distributed / "metrics.json").read_text().splitlines()[-1])
    scores = json.loads(utm("eval", data / "test", expected.parent, "--json")[1])["COMBINED"]
    assert {name: logged[f"tracking/{name}"] for name in scores} == pytest.approx(scores)
    assert list(distributed.glob("events.out.tfevents.*"))
