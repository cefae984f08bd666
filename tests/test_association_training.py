"""Training the association model through `utm train`."""

import json
import shutil

import numpy as np
import pytest

from scenes import make_block_sequence, write_sequence
from tracking_helpers import assert_stable_ids
from utmtrack import Tracker
from utmtrack.data.association.clips import TrajectoryClip, sample_following_camera

FAST_OPTIONS = [
    *("SOLVER.IMS_PER_BATCH", 8, "SOLVER.WARMUP_ITERS", 5, "INPUT.ROLLOUT.BUFFER_SIZE", 40),
    *("DATALOADER.NUM_WORKERS", 0),
]


@pytest.fixture
def train_model(tmp_path, utm):
    """Return a function that trains on `tmp_path`/data and returns the command's result."""
    write_sequence(tmp_path / "data/blocks", make_block_sequence(0, length=12))

    def run_training(config, *options):
        paths = ["DATASETS.TRAIN", [str(tmp_path / "data")], "OUTPUT_DIR", tmp_path / "output"]
        arguments = ["--config-file", f"Association/{config}.yaml", *FAST_OPTIONS, *paths]
        return utm("train", *arguments, "DATASETS.TRAIN_WEIGHTS", (), *options)

    return run_training


def remove_images(sequence):
    shutil.rmtree(sequence / "img1")
    with (sequence / "seqinfo.ini").open("a") as file:
        file.write("imHeight=128\nimWidth=128\n")


def test_training_from_scratch_without_images_learns_to_track(train_model, tmp_path):
    remove_images(tmp_path / "data/blocks")
    options = ["INPUT.ROLLOUT.NETWORK_FRACTION", 0.0, "INPUT.ROLLOUT.SYNTHETIC_FRACTION", 0.0]
    assert train_model("UTM-Association", "SOLVER.MAX_ITER", 150, *options)[0] == 0
    lines = (tmp_path / "output/metrics.json").read_text().splitlines()
    losses = [json.loads(line)["loss_match"] for line in lines]
    assert losses[-1] < losses[0] / 2

    tracker = Tracker(tmp_path / "output/model.safetensors", image_size=(128, 128), fps=10)
    scene = [(None, np.c_[boxes, [0.9] * 3]) for _, boxes in make_block_sequence(5)]
    assert_stable_ids(tracker, scene)


def test_fine_tuning_with_a_network_starts_from_the_shipped_model(train_model, tmp_path):
    options = ["INPUT.ROLLOUT.NETWORK_FRACTION", 0.5, "INPUT.ROLLOUT.BUFFER_SIZE", 8]
    assert train_model("finetune", "SOLVER.MAX_ITER", 2, *options)[0] == 0
    scene = [(frame, np.c_[boxes, [0.9] * 3]) for frame, boxes in make_block_sequence(5, length=5)]
    assert_stable_ids(Tracker(tmp_path / "output/model.safetensors", fps=10), scene)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["INPUT.ROLLOUT.NETWORK_FRACTION", 0.5], "needs sequences with image files"),
        (["INPUT.ROLLOUT.SYNTHETIC_FRACTION", 2.0], "SYNTHETIC_FRACTION"),
        (["DATASETS.TRAIN_WEIGHTS", (1, 2)], "TRAIN_WEIGHTS"),
        (["DATASETS.TEST", ["lite_val"]], "DATASETS.TEST has no effect"),
    ],
)
def test_invalid_options_are_rejected(train_model, tmp_path, options, message):
    remove_images(tmp_path / "data/blocks")
    status, _, messages = train_model("finetune", *options)
    assert status == 1 and message in messages


@pytest.mark.parametrize("seed", range(5))
def test_following_camera_keeps_a_moving_object_in_view(seed):
    boxes = np.array([0.0, 50, 30, 110]) + np.arange(90)[:, None, None] * [4, 0, 4, 0]
    boxes[40:45] = np.nan
    clip = TrajectoryClip.create(boxes, 1 / 30, (200, 400))
    offsets, (height, width) = sample_following_camera(np.random.default_rng(seed), clip)
    centers = ((boxes[:, 0, :2] + boxes[:, 0, 2:]) / 2 + offsets)[clip.is_present[:, 0]]
    assert (centers > 0).all() and (centers < [width, height]).all()
    assert np.diff(offsets[38:50, 0]) == pytest.approx(-4, abs=0.5)
