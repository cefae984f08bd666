"""The LazyConfig example."""

import json

import pytest
import torch

from scenes import make_linear_sequence
from utmtrack import Tracker, model_zoo

CONFIG = "Lite/utm_lite.py"


def test_example_builds_the_shipped_model():
    models = [
        Tracker(source, device="cpu", backend="torch").network.model
        for source in (model_zoo.get_config(CONFIG), "utm-lite")
    ]
    image = torch.from_numpy(make_linear_sequence(1)[0][0][::2, ::2].copy()).permute(2, 0, 1)
    with torch.no_grad():
        actual, expected = (model([{"image": image}])[0]["instances"] for model in models)
    assert len(expected) > 0
    torch.testing.assert_close(actual.pred_boxes.tensor, expected.pred_boxes.tensor)
    torch.testing.assert_close(actual.scores, expected.scores)


def test_example_trains_resumes_evaluates_and_tracks(utm, sequence, tmp_path):
    output_directory = tmp_path / "run"
    arguments = ["train", "--config-file", CONFIG, f"train.output_dir='{output_directory}'"]
    arguments += [f"dataloader.train.dataset.names=['{sequence}']", "train.device=cpu"]
    arguments += ["dataloader.train.total_batch_size=1", "dataloader.train.num_workers=0"]
    arguments += ["dataloader.train.dataset.mapper.crop_sampler.size=128", "train.log_period=1"]
    arguments += ["tracker.INPUT.MIN_SIZE_TEST=192", "dataloader.test.num_workers=0"]
    status, _, messages = utm(*arguments, "train.max_iter=1")
    assert status == 0, messages
    assert "already exists" in utm(*arguments)[2]
    test_option = f"dataloader.test.dataset_name='{sequence}'"
    assert utm(*arguments, "train.max_iter=2", test_option, "--resume")[0] == 0
    lines = (output_directory / "metrics.json").read_text().splitlines()
    assert [json.loads(line)["iteration"] for line in lines if "total_loss" in line] == [0, 1]

    result_file = output_directory / "inference/walk.txt"
    expected = result_file.read_text()
    result_file.unlink()
    assert utm(*arguments, test_option, "--eval-only", "--resume")[0] == 0
    assert result_file.read_text() == expected != ""

    cfg = model_zoo.get_config(CONFIG)
    cfg.train.init_checkpoint = str(output_directory / "model_final.pth")
    tracker = Tracker(cfg, fps=10, backend="torch", options=["INPUT.MIN_SIZE_TEST", 192])
    for frame, detections in make_linear_sequence(3):
        tracks = tracker.update(frame, detections)
    assert sorted(tracks.ID.tolist()) == [1, 2, 3]
    shipped_model = Tracker(backend="torch").network.model
    tuned, shipped = (m.backbone.detail.weight for m in (tracker.network.model, shipped_model))
    assert 0 < (tuned - shipped).abs().max() < 1e-2


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("train.max_iters=1", "no setting train.max_iters"),
        ("tracker.INPUT.MIN_SIZE=1", "no setting INPUT.MIN_SIZE"),
        ("SOLVER.MAX_ITER", "expected path.key=value"),
    ],
)
def test_unknown_override_is_rejected(utm, tmp_path, option, message):
    status, _, messages = utm(
        "train", "--config-file", CONFIG, f"train.output_dir='{tmp_path}'", option
    )
    assert status == 1 and message in messages
