"""Trains and evaluates the objects of a LazyConfig. `configs/Lite/utm_lite.py` is an example."""

from collections.abc import Sequence
from typing import Any

from detectron2.config import LazyConfig, instantiate
from detectron2.engine import AMPTrainer, SimpleTrainer, default_writers, hooks
from detectron2.evaluation import inference_context, inference_on_dataset, print_csv_format
from detectron2.utils import comm
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from torch import nn

from ..checkpoint.checkpointer import StrictCheckpointer
from ..checkpoint.initial_weights import load_initial_weights
from ..errors import InputError
from ..inference.build import build_predictor, convert_lazy_config
from ..inference.dataset_tracker import DatasetTracker
from .launch import distribute_model
from .validation import check_output_directory


def apply_lazy_options(cfg: DictConfig, options: Sequence[str]) -> DictConfig:
    """Apply `options` of the form "path.key=value". Only `tracker` may receive new keys."""
    absent = object()
    for option in options:
        key, separator, _ = option.partition("=")
        if not separator:
            raise InputError(f"expected path.key=value for a LazyConfig, got {option!r}")
        if OmegaConf.select(cfg, key, default=absent) is absent and not key.startswith("tracker."):
            raise InputError(f"there is no setting {key}")
    try:
        return LazyConfig.apply_overrides(cfg, list(options))
    except (OmegaConfBaseException, KeyError) as error:
        raise InputError(f"cannot apply {list(options)}: {error}") from None


def train_lazy_model(cfg: Any, resume: bool = False) -> None:
    """Train all modules of `cfg.model` jointly, then evaluate if `cfg` has a test dataset."""
    check_output_directory(cfg.train.output_dir, resume)
    class_names = convert_lazy_config(cfg).MODEL.ROI_HEADS.CLASS_NAMES
    loader, test_loader = instantiate(cfg.dataloader.train), _build_test_loader(cfg)
    cfg.model.identity_loss.num_identities = loader.dataset.num_identities
    model = instantiate(cfg.model).to(cfg.train.device)
    cfg.optimizer.model = model
    uses_amp = cfg.train.amp.enabled and model.device.type == "cuda"
    trainer = (AMPTrainer if uses_amp else SimpleTrainer)(
        distribute_model(model, broadcast_buffers=False), loader, instantiate(cfg.optimizer)
    )
    checkpointer = StrictCheckpointer(model, cfg.train.output_dir, trainer=trainer)
    trainer.register_hooks(
        [hooks.IterationTimer(), hooks.LRScheduler(scheduler=instantiate(cfg.lr_multiplier))]
    )
    if comm.is_main_process():
        writers = default_writers(cfg.train.output_dir, cfg.train.max_iter)
        trainer.register_hooks(
            [
                hooks.PeriodicCheckpointer(checkpointer, **cfg.train.checkpointer),
                hooks.PeriodicWriter(writers, cfg.train.log_period),
            ]
        )
    trainer.max_iter = cfg.train.max_iter  # the scheduler reads it while a checkpoint loads
    if resume and checkpointer.has_checkpoint():
        checkpointer.resume_or_load("")
        loader.start_iter = trainer.iter + 1
    elif cfg.train.init_checkpoint:
        load_initial_weights(checkpointer.model, cfg.train.init_checkpoint, class_names)
    trainer.train(loader.start_iter, cfg.train.max_iter)
    if test_loader is not None:
        _evaluate_model(cfg, model, test_loader)


def evaluate_lazy_model(cfg: Any, resume: bool = False) -> None:
    """Evaluate `train.init_checkpoint`, or with `resume` the last checkpoint of the run."""
    if (test_loader := _build_test_loader(cfg)) is None:
        raise InputError("--eval-only needs dataloader.test.dataset_name")
    model = instantiate(cfg.model).to(cfg.train.device)
    checkpointer = StrictCheckpointer(model, cfg.train.output_dir)
    checkpointer.resume_or_load(cfg.train.init_checkpoint, resume=resume)
    _evaluate_model(cfg, model, test_loader)


def _build_test_loader(cfg: DictConfig) -> Any:
    has_dataset = OmegaConf.select(cfg, "dataloader.test.dataset_name")
    return instantiate(cfg.dataloader.test) if has_dataset else None


def _evaluate_model(cfg: DictConfig, model: nn.Module, test_loader: Any) -> None:
    with inference_context(model):
        tracker = DatasetTracker(build_predictor(convert_lazy_config(cfg), model, "torch"))
        results = inference_on_dataset(tracker, test_loader, instantiate(cfg.dataloader.evaluator))
    print_csv_format(results)
