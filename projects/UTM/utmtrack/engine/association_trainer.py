import os
from functools import partial

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from ..data.association.loader import RolloutLoader
from ..data.workers import get_worker_count
from ..errors import InputError
from ..inference.build import load_predictor
from .base_trainer import BaseTrainer
from .validation import check_rollout_config

POLICY_UPDATE_PERIOD = 20  # iterations


class AssociationTrainer(BaseTrainer):
    """Trains the association model on the tracker's own rollouts."""

    @classmethod
    def check_config(cls, cfg: CfgNode) -> None:
        super().check_config(cfg)
        check_rollout_config(cfg)
        if cfg.DATASETS.TEST:
            raise InputError(
                "DATASETS.TEST has no effect for the association model; score it with "
                "`utm track --model` and `utm eval`"
            )

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> RolloutLoader:
        # On the CPU: a forked worker cannot use CUDA.
        return RolloutLoader(cfg, partial(load_predictor, cfg.INPUT.ROLLOUT.NETWORK, "cpu"))

    def resume_or_load(self, resume: bool = True) -> None:
        if resume and self.checkpointer.has_checkpoint():
            super().resume_or_load(resume=True)
        elif self.cfg.MODEL.WEIGHTS:
            self.checkpointer.load(self.cfg.MODEL.WEIGHTS, checkpointables=[])

    def before_train(self) -> None:
        self.data_loader.start_iter = self.start_iter
        super().before_train()

    def train(self) -> None:
        # The workers' cores are theirs alone: idle threads of this process would spin on them.
        thread_count = torch.get_num_threads()
        core_count = (os.process_cpu_count() or 1) // comm.get_local_size()
        free_count = core_count - get_worker_count(self.cfg.DATALOADER.NUM_WORKERS)
        torch.set_num_threads(max(min(thread_count, free_count), 1))
        try:
            super().train()
        finally:
            torch.set_num_threads(thread_count)

    def before_step(self) -> None:
        if (self.iter - self.start_iter) % POLICY_UPDATE_PERIOD == 0:
            self.data_loader.policy.load_state_dict(self.network.state_dict())
        super().before_step()
