"""The entry point of `utm train` and `train_net.py`."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from detectron2.config import CfgNode
from detectron2.engine import default_setup, launch
from detectron2.modeling import build_model

from .. import model_zoo
from ..checkpoint.checkpointer import StrictCheckpointer
from ..checkpoint.config_file import check_device
from ..checkpoint.options import apply_options
from ..errors import InputError
from .association_trainer import AssociationTrainer
from .base_trainer import BaseTrainer
from .launch import TIMEOUT, torchrun_group
from .lazy_config import apply_lazy_options, evaluate_lazy_model, train_lazy_model
from .trainer import Trainer
from .validation import check_output_directory, check_overrides

# The trainer of each MODEL.META_ARCHITECTURE that `Trainer` does not train.
TRAINERS: dict[str, type[BaseTrainer]] = {"UTMAssociation": AssociationTrainer}


def launch_training(args: Namespace) -> None:
    """Train or evaluate. `args` has the fields of Detectron2's `default_argument_parser`."""
    args.config_file = model_zoo.find_config_file(args.config_file)
    cfg = _read_config(args)
    is_yacs = isinstance(cfg, CfgNode)
    device = cfg.MODEL.DEVICE if is_yacs else cfg.train.device
    check_device(device)
    is_cuda = torch.device(device).type == "cuda"
    _check_process_count(args, gpu_count=torch.cuda.device_count() if is_cuda else 0)
    if not args.eval_only:
        check_output_directory(cfg.OUTPUT_DIR if is_yacs else cfg.train.output_dir, args.resume)
    with torchrun_group("nccl" if is_cuda else "gloo"):
        launch(
            _run_config if is_yacs else _run_lazy_config,
            args.num_gpus,
            args.num_machines,
            args.machine_rank,
            args.dist_url,
            (cfg, args),
            TIMEOUT,
        )


def _read_config(args: Namespace) -> Any:
    file_cfg = model_zoo.get_config(args.config_file)
    if not isinstance(file_cfg, CfgNode):
        return apply_lazy_options(file_cfg, args.opts)
    cfg = file_cfg.clone()
    apply_options(cfg, args.opts)
    if args.eval_only and not cfg.DATASETS.TEST:
        raise InputError("--eval-only needs a dataset in DATASETS.TEST")
    check_overrides(cfg, file_cfg)
    return cfg


def _check_process_count(args: Namespace, gpu_count: int) -> None:
    if args.num_machines == 1 and args.machine_rank != 0:
        raise InputError("--machine-rank has no effect without --num-machines")
    if args.num_machines > 1 and args.dist_url == "auto":
        raise InputError("--num-machines needs --dist-url tcp://HOST:PORT of machine 0")
    if args.num_gpus * args.num_machines == 1:
        return
    if dist.is_torchelastic_launched():
        raise InputError("torchrun starts the processes; omit --num-gpus and --num-machines")
    if args.num_gpus > gpu_count:
        raise InputError(
            f"--num-gpus is {args.num_gpus}, but the configured device has {gpu_count} GPUs; "
            "use torchrun for several CPU processes"
        )


def _run_config(cfg: CfgNode, args: Namespace) -> None:
    trainer_class = TRAINERS.get(cfg.MODEL.META_ARCHITECTURE, Trainer)
    cfg = trainer_class.resolve_config(cfg)
    with _set_up_run(cfg, args):
        if args.eval_only:
            trainer_class.check_config(cfg)
            model = build_model(cfg)
            checkpointer = StrictCheckpointer(model, cfg.OUTPUT_DIR)
            checkpointer.resume_or_load(cfg.MODEL.WEIGHTS, resume=args.resume)
            trainer_class.test(cfg, model)
            return
        trainer = trainer_class(cfg)
        trainer.resume_or_load(resume=args.resume)
        trainer.train()


def _run_lazy_config(cfg: Any, args: Namespace) -> None:
    with _set_up_run(cfg, args):
        if args.eval_only:
            evaluate_lazy_model(cfg, resume=args.resume)
        else:
            train_lazy_model(cfg, resume=args.resume)


@contextmanager
def _set_up_run(cfg: Any, args: Namespace) -> Iterator[None]:
    """Run `default_setup`, and send UTM's log to Detectron2's handlers within the context."""
    default_setup(cfg, args)
    logger = logging.getLogger("utmtrack")
    previous_handlers, logger.handlers = logger.handlers, logging.getLogger("detectron2").handlers
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers = previous_handlers
