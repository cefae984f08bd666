"""The trainer and the `utm train` command."""

import runpy
import subprocess
import sys
from unittest.mock import Mock

import pytest
import torch
from detectron2.engine import default_argument_parser
from detectron2.modeling import META_ARCH_REGISTRY, build_model
from torch import nn

from scenes import ROOT, make_block_sequence, write_sequence
from training_helpers import TINY_CONFIG, build_config, write_block_dataset, write_coco_dataset
from utmtrack import InputError, Tracker, model_zoo
from utmtrack.checkpoint.checkpointer import StrictCheckpointer
from utmtrack.checkpoint.model_file import read_model_file
from utmtrack.cli import build_parser
from utmtrack.engine.base_trainer import BaseTrainer
from utmtrack.engine.optimizer import build_adamw
from utmtrack.engine.train import TRAINERS
from utmtrack.engine.trainer import Trainer


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = write_block_dataset(tmp_path_factory.mktemp("blocks"))
    write_sequence(root / "undetected", make_block_sequence(0, length=2))
    (root / "undetected/det/det.txt").unlink()
    return root


@pytest.fixture(autouse=True)
def shorten_setup(monkeypatch):
    monkeypatch.setattr("utmtrack.engine.trainer.CALIBRATION_CLIP_COUNT", 1)
    monkeypatch.setattr("detectron2.engine.defaults.collect_env_info", lambda: "")


@pytest.fixture
def train(utm, data, tmp_path):
    """Run `utm train` for one iteration of the tiny config, with OUTPUT_DIR `tmp_path`."""
    defaults = ["--config-file", TINY_CONFIG, "OUTPUT_DIR", tmp_path, "SOLVER.MAX_ITER", 1]
    defaults += ["DATASETS.TRAIN", [str(data / "train")]]
    return lambda *arguments: utm("train", *defaults, *arguments)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(
    ("file_names", "flags"),
    [
        (["model.safetensors", "model_final.pth", "last_checkpoint", "config.yaml"], []),
        (["model_0000099.pth", "last_checkpoint"], []),
        (["model.safetensors"], []),
        (["model.safetensors"], ["--resume"]),
    ],
)
def test_second_run_leaves_the_first_untouched(train, data, tmp_path, file_names, flags):
    for name in file_names:
        (tmp_path / name).write_text(name)
    expected = read_directory(tmp_path)
    status, _, messages = train(*flags)
    assert status == 1 and "already exists" in messages
    with pytest.raises(InputError, match="already exists"):
        Trainer(build_config(data, tmp_path)).train()
    assert expected.items() <= read_directory(tmp_path).items()


def test_resume_extends_a_finished_run(train, tmp_path):
    assert train("--resume")[0] == 0
    assert train()[0] == 1
    assert train("SOLVER.MAX_ITER", 2, "--resume")[0] == 0
    assert torch.load(tmp_path / "model_final.pth")["iteration"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["DATASETS.LEAVE_OUT", ["scene0", "sceen1"]], "'sceen1' matches none of the videos"),
        (["DATASETS.LEAVE_OUT", ["scene"]], "excludes all of dataset"),
        (["DATASETS.TRAIN", ["nowhere"]], "nowhere"),
        (["DATASETS.TRAIN", []], "DATASETS.TRAIN is empty"),
        (["DATASETS.TRAIN", "MOT17/train"], "cannot set DATASETS.TRAIN"),
        (["DATASETS.TEST", ["mot17_tset"]], "mot17_tset"),
        (["DATASETS.TEST", "['{data}/undetected']"], "has no det/det.txt"),
        (["DATASETS.TRAIN_WEIGHTS", [1, 1]], "expected 1 DATASETS.TRAIN_WEIGHTS"),
        (["DATASETS.TRAIN_WEIGHTS", [0]], "positive sum"),
        (["MODEL.ROI_HEADS.CLASS_NAMES", ["person", "dgo"]], "dgo"),
        (["MODEL.MEMORY.NAME", "Learnt"], "Learnt"),
        (["MODEL.WEIGHTS", "absent.pth"], "absent.pth"),
        (["MODEL.DEVICE", "gpu"], "cannot use the device"),
        (["SOLVER.STAGE_ENDS", (0, 4, 2)], "non-decreasing"),
        (["SOLVER.STAGE_ENDS", ()], "non-decreasing"),
        (["SOLVER.STAGE_ENDS", (1, 2, 3)], "DATASETS.PRETRAIN is empty"),
        (["SOLVER.CHECKPOINT_PERIOD", 0], "expected a value > 0, got 0"),
        (["SOLVER.LR_SCHEDULER_NAME", "Cosine"], "Cosine"),
        (["SOLVER.MAX_ITERS", 5], "no setting SOLVER.MAX_ITERS"),
        (["SOLVER.MAX_ITER"], "expected pairs"),
        (["INPUT.CLIP.GAP", (0, 1)], "0 < a <= b"),
        (["--config-file", "absent.yaml"], "no such config file"),
        (["--eval-only"], "needs a dataset in DATASETS.TEST"),
        (["--num-gpus", 2], "has 0 GPUs"),
        (["SOLVER.MOMENTUM", 0.5], "has no effect: the optimizer is AdamW"),
        (["INPUT.CROP.ENABLED", True], "has no effect: use INPUT.WINDOW"),
        (["SOLVER.STEPS", (3,)], "SOLVER.STEPS has no effect"),
        (["INPUT.MIN_SIZE_TRAIN", (64,)], "INPUT.MIN_SIZE_TRAIN has no effect"),
        (["DATASETS.PRETRAIN", ["market1501"]], "DATASETS.PRETRAIN has no effect"),
        (["TEST.EVAL_PERIOD", 5], "DATASETS.TEST is empty"),
        (["MODEL.DMAN.STRIDE", 8], "MODEL.DMAN.STRIDE has no effect"),
    ],
)
def test_config_error_is_reported_before_training(train, data, monkeypatch, arguments, message):
    monkeypatch.setattr(Trainer, "train", train_method := Mock())
    status, _, messages = train(*(str(a).replace("{data}", str(data)) for a in arguments))
    assert status == 1 and message in messages
    train_method.assert_not_called()


def test_unknown_key_in_a_config_file_names_the_file(train, tmp_path):
    (tmp_path / "mine.yaml").write_text(f"_BASE_: {TINY_CONFIG}\nSOLVER: {{MAX_ITERS: 5}}")
    status, _, messages = train("--config-file", tmp_path / "mine.yaml")
    assert status == 1 and "mine.yaml" in messages and "SOLVER.MAX_ITERS" in messages


def test_resumed_run_has_the_same_stages_clips_and_learning_rates(data, tmp_path):
    def record_steps(trainer, interrupt_at=None):
        steps = []

        def record_step(model, inputs):
            if trainer.iter == interrupt_at:
                raise KeyboardInterrupt
            checksum = sum(clip["frames"][0]["image"].sum().item() for clip in inputs[0])
            rate = trainer.optimizer.param_groups[0]["lr"]
            steps.append((model.stage, checksum, rate, len(trainer.optimizer.state)))

        trainer.network.register_forward_pre_hook(record_step)
        trainer.resume_or_load(resume=True)
        trainer.train()
        return steps

    expected = record_steps(Trainer(build_config(data, tmp_path / "uninterrupted")))
    assert [stage for stage, *_ in expected] == [1, 1, 2, 2, 3, 3]
    cfg = build_config(data, tmp_path, "SOLVER.CHECKPOINT_PERIOD", 3)
    model_file = tmp_path / "model.safetensors"
    with pytest.raises(KeyboardInterrupt):
        record_steps(Trainer(cfg), interrupt_at=4)
    assert not model_file.exists()
    assert record_steps(Trainer(cfg)) == expected[3:]

    # Killed after the last checkpoint, which, as in UTM 0.1.0, has no optimizer state.
    model_file.unlink()
    checkpoint = torch.load(tmp_path / "model_final.pth")
    del checkpoint["trainer"]["_trainer"]
    torch.save(checkpoint, tmp_path / "model_final.pth")
    assert record_steps(Trainer(cfg)) == [] and model_file.exists()


@pytest.mark.parametrize("loss_scale", [1.0, 65536.0])
@pytest.mark.parametrize(
    ("gradient", "expected"), [((0.3, 0.4), (0.3, 0.4)), ((30.0, 40.0), (3.0, 4.0))]
)
def test_gradients_are_clipped_after_unscaling(loss_scale, gradient, expected):
    model = nn.Linear(2, 1, bias=False)
    optimizer = build_adamw(model, lr=0.1, max_grad_norm=5.0)
    scaler = torch.amp.GradScaler("cpu", init_scale=loss_scale)
    scaler.scale(model(torch.tensor(gradient)).sum()).backward()
    scaler.step(optimizer)
    # After one step, Adam's first moment is (1 - beta1) times the gradient that it received.
    first_moment = optimizer.state[model.weight]["exp_avg"][0]
    assert (first_moment / 0.1).tolist() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("has_bfloat16", "amp_enabled", "expected"),
    [(False, True, torch.float32), (True, True, torch.bfloat16), (True, False, torch.float32)],
)
def test_cpu_precision_follows_the_hardware(
    data, tmp_path, monkeypatch, has_bfloat16, amp_enabled, expected
):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: has_bfloat16)
    options = ["SOLVER.AMP.ENABLED", amp_enabled, "SOLVER.MAX_ITER", 1]
    trainer, dtypes = Trainer(build_config(data, tmp_path, *options)), []
    trainer.network.backbone.detail.register_forward_hook(lambda *a: dtypes.append(a[2].dtype))
    trainer.train()
    assert dtypes[0] == expected


def test_reference_world_size_scales_the_stages(data, tmp_path):
    cfg = Trainer.resolve_config(build_config(data, tmp_path, "SOLVER.REFERENCE_WORLD_SIZE", 2))
    assert (cfg.SOLVER.MAX_ITER, tuple(cfg.SOLVER.STAGE_ENDS)) == (12, (0, 4, 8))
    assert Trainer.resolve_config(cfg) == cfg


@pytest.mark.parametrize(("device", "backend"), [("cpu", "gloo"), ("cuda", "nccl")])
def test_process_group_backend_follows_the_device(monkeypatch, tmp_path, device, backend):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "1")
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("utmtrack.engine.train.check_device", Mock())
    monkeypatch.setattr("torch.distributed.init_process_group", init := Mock(side_effect=EOFError))
    monkeypatch.setattr("sys.argv", ["", "--config-file", str(TINY_CONFIG), "MODEL.DEVICE", device])
    with pytest.raises(EOFError):
        runpy.run_path(str(ROOT / "train_net.py"), run_name="__main__")
    assert init.call_args.args == (backend,)


def test_default_config_fine_tunes_the_shipped_model_on_new_classes(utm, sequence, tmp_path):
    (sequence / "gt/labels.txt").write_text("Walker\ndog\n")
    options = ["DATASETS.TRAIN", [str(sequence)], "OUTPUT_DIR", tmp_path, "MODEL.DEVICE", "cpu"]
    options += ["SOLVER.MAX_ITER", 1, "SOLVER.IMS_PER_BATCH", 1, "INPUT.WINDOW.SIZE", 192]
    status, _, messages = utm("train", *options, "DATALOADER.NUM_WORKERS", 0)
    assert status == 0, messages

    tuned, shipped = (Tracker(m, backend="torch") for m in (tmp_path / "model.safetensors", None))
    assert tuned.class_names == ["walker", "dog"]
    tuned_ranges, shipped_ranges = (t.network.cfg.MODEL.INT8_RANGES for t in (tuned, shipped))
    assert len(tuned_ranges) == len(shipped_ranges) > 0 and tuned_ranges != shipped_ranges
    tuned_weight, shipped_weight = (
        t.network.model.backbone.detail.weight for t in (tuned, shipped)
    )
    assert (tuned_weight - shipped_weight).abs().max() < 1e-3
    assert str(tmp_path) not in read_model_file(tmp_path / "model.safetensors")[0].dump()

    cfg = model_zoo.get_config(tmp_path / "config.yaml")
    cfg.MODEL.WEIGHTS = str(tmp_path / "model_final.pth")
    assert Tracker(cfg, backend="torch").class_names == ["walker", "dog"]

    cfg = model_zoo.get_config("Lite/finetune.yaml")  # as with --eval-only
    cfg.DATASETS.TEST = (str(sequence),)
    model = build_model(Trainer.resolve_config(cfg))
    StrictCheckpointer(model).load(str(tmp_path / "model_final.pth"))


def test_coco_videos_train_and_score(tmp_path):
    names = [write_coco_dataset(tmp_path / "coco", frame_step=1)]
    options = ["DATASETS.TRAIN", names, "DATASETS.TEST", names, "TEST.PUBLIC_DETECTIONS", False]
    options += ["TRACKER.START_THRESHOLD", 1.0]  # no track starts, so all 12 boxes are missed
    trainer = Trainer(build_config(tmp_path, tmp_path, *options))
    assert trainer.data_loader.dataset.num_identities == 3
    assert Trainer.test(trainer.cfg, trainer.network)["tracking"]["FN"] == 12


def test_private_mode_scores_each_class_separately(data, tmp_path):
    name, options = str(data / "test"), ["MODEL.ROI_HEADS.CLASS_NAMES", ["person", "dog"]]
    for is_public, expected in [(True, []), (False, ["person", "dog"])]:
        cfg = build_config(data, tmp_path, *options, "TEST.PUBLIC_DETECTIONS", is_public)
        assert Trainer.build_evaluator(cfg, name).class_names == expected


def test_another_meta_architecture_trains_with_its_own_trainer(train, tmp_path, monkeypatch):
    class Regressor(nn.Linear):
        def forward(self, inputs):
            return {"loss": (super().forward(inputs) - 3).square().mean()}

    class RegressorTrainer(BaseTrainer):
        @classmethod
        def build_train_loader(cls, cfg):
            return [torch.zeros(1)] * cfg.SOLVER.MAX_ITER

    monkeypatch.setitem(META_ARCH_REGISTRY._obj_map, "Regressor", lambda _: Regressor(1, 1))
    monkeypatch.setitem(TRAINERS, "Regressor", RegressorTrainer)
    options = ["MODEL.META_ARCHITECTURE", "Regressor", "DATASETS.TRAIN", []]
    assert train(*options, "SOLVER.BASE_LR", 0.2, "SOLVER.MAX_ITER", 100)[0] == 0
    weights = read_model_file(tmp_path / "model.safetensors")[1]
    assert weights["bias"].item() == pytest.approx(3, abs=0.1)


def test_command_has_the_flags_of_detectron2():
    arguments = ["--config-file", "a.yaml", "--resume", "--eval-only", "--num-gpus", "2"]
    arguments += ["--num-machines", "3", "--machine-rank", "1", "--dist-url", "auto", "SEED", "-1"]
    expected = vars(default_argument_parser().parse_args(arguments))
    assert expected.items() <= vars(build_parser().parse_args(["train", *arguments])).items()


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "utmtrack", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--config-file" in result.stdout and "torch" not in result.stderr
