import logging
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer, TrainerBase, defaults
from detectron2.modeling import build_model
from detectron2.utils import comm
from torch import nn

from ..checkpoint.checkpointer import StrictCheckpointer
from ..checkpoint.initial_weights import load_initial_weights
from ..checkpoint.model_file import save_model
from ..errors import InputError
from .launch import distribute_model
from .optimizer import build_adamw
from .precision import Bfloat16Autocast, has_bfloat16
from .validation import MODEL_FILE_NAME, check_output_directory, check_solver_config

logger = logging.getLogger(__name__)


class BaseTrainer(DefaultTrainer):
    """
    `DefaultTrainer` with AdamW, strict and atomic checkpoints, CPU support and a final
    `model.safetensors`. It is independent of the data: subclasses override `build_train_loader`.

    Attributes:
        network: the model without its distributed and mixed-precision wrappers.
    """

    def __init__(self, cfg: CfgNode) -> None:
        cfg = self.resolve_config(cfg)
        self.check_config(cfg)
        device_type = torch.device(cfg.MODEL.DEVICE).type
        uses_bfloat16 = cfg.SOLVER.AMP.ENABLED and has_bfloat16(device_type)
        cfg.SOLVER.AMP.ENABLED &= device_type == "cuda" and not uses_bfloat16
        cfg.freeze()
        # DefaultTrainer has no build_* method for these two.
        with patch.multiple(
            defaults, create_ddp_model=distribute_model, DetectionCheckpointer=StrictCheckpointer
        ):
            super().__init__(cfg)
        self.network = self.checkpointer.model
        if uses_bfloat16:
            self._trainer.model = Bfloat16Autocast(self._trainer.model, device_type)
        precision = "float16" if cfg.SOLVER.AMP.ENABLED else "bfloat16" if uses_bfloat16 else None
        logger.info(f"Training on {cfg.MODEL.DEVICE} in {precision or 'float32'}")

    @classmethod
    def resolve_config(cls, cfg: CfgNode) -> CfgNode:
        """Return a mutable copy of `cfg` with its derived values. This must be idempotent."""
        cfg = cfg.clone()
        cfg.defrost()
        return cfg

    @classmethod
    def check_config(cls, cfg: CfgNode) -> None:
        """Raise `InputError` for errors in `cfg` that would otherwise surface during training."""
        check_solver_config(cfg)

    @classmethod
    def build_model(cls, cfg: CfgNode) -> nn.Module:
        try:
            return build_model(cfg).to(memory_format=torch.channels_last)
        except KeyError as error:  # a name that is not in its registry, or a feature map
            raise InputError(f"cannot build the model of this config: {error}") from error

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
        solver, clipping = cfg.SOLVER, cfg.SOLVER.CLIP_GRADIENTS
        return build_adamw(
            model,
            solver.BASE_LR,
            solver.WEIGHT_DECAY,
            solver.BACKBONE_LR_FACTOR,
            clipping.CLIP_VALUE if clipping.ENABLED else None,
        )

    @classmethod
    def build_lr_scheduler(cls, cfg: CfgNode, optimizer: torch.optim.Optimizer) -> Any:
        try:
            return super().build_lr_scheduler(cfg, optimizer)
        except ValueError as error:
            raise InputError(f"invalid learning rate schedule in SOLVER: {error}") from None

    def build_model_file_config(self) -> CfgNode:
        """Return the config to store in the model file."""
        return self.cfg

    def save_model_file(self, path: Path) -> None:
        """Write the trained model. Only the main process calls this, after the last iteration."""
        save_model(path, self.build_model_file_config(), self.network)

    def resume_or_load(self, resume: bool = True) -> None:
        if resume and self.checkpointer.has_checkpoint():
            super().resume_or_load(resume=True)
        elif self.cfg.MODEL.WEIGHTS:
            options = self.cfg.MODEL
            load_initial_weights(
                self.checkpointer.model, options.WEIGHTS, options.ROI_HEADS.CLASS_NAMES
            )

    def train(self) -> Any:
        check_output_directory(self.cfg.OUTPUT_DIR, resume=self.start_iter > 0)
        return super().train()

    def after_train(self) -> None:
        # This also runs after an exception. It precedes the last evaluation, which may fail.
        if self.iter >= self.max_iter and comm.is_main_process():
            path = Path(self.cfg.OUTPUT_DIR, MODEL_FILE_NAME)
            self.save_model_file(path)
            logger.info(f"Saved the model to {path}")
        super().after_train()

    def state_dict(self) -> dict[str, Any]:
        # Detectron2 0.6 omits the state of the optimizer and of the gradient scaler.
        return super().state_dict() | {"_trainer": self._trainer.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        TrainerBase.load_state_dict(self, state_dict)
        if "_trainer" in state_dict:  # absent from checkpoints of UTM 0.1.0
            # The current values are defaults for a run that resumes in another precision.
            self._trainer.load_state_dict(self._trainer.state_dict() | state_dict["_trainer"])
