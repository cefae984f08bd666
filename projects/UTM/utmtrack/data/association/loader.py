"""The association model's training data loader."""

import copy
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import batched, chain
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import Tensor

from ...errors import InputError
from ...modeling.association import AssociationExample, AssociationModel
from ...tracking.image_branch import NetworkImageBranch
from ...tracking.options import TrackerOptions
from ..workers import map_in_workers
from .episodes import SequenceSampler, generate_simulated_episodes
from .examples import collate_examples
from .network_episodes import NetworkEpisodeSource
from .rollouts import Example, ReplayBuffer, generate_examples
from .trajectories import read_trajectory_datasets

BATCHES_PER_TASK = 25  # of a loader worker; a task outlasts the set-up of an episode
NETWORK_REUSE_FACTOR = 2  # steps with a real network cost more, so they are trained on more often


class RolloutLoader:
    """
    Yields batches of steps from rollouts of `policy`, which the trainer keeps up to date. Each
    loader worker runs its own rollouts, and draws from its own replay buffers.
    """

    def __init__(self, cfg: CfgNode, load_network: Callable[[], Any]) -> None:
        """`load_network` returns the predictor of `INPUT.ROLLOUT.NETWORK`, in each worker."""
        self.cfg, self.load_network, self.start_iter = cfg, load_network, 0
        self.policy = AssociationModel(cfg).share_memory()
        self.options = TrackerOptions.from_config(cfg)
        self.seed = [cfg.SEED if cfg.SEED >= 0 else comm.shared_random_seed(), comm.get_rank()]

        datasets = read_trajectory_datasets(cfg.DATASETS.TRAIN, tuple(cfg.DATASETS.LEAVE_OUT))
        weights = cfg.DATASETS.TRAIN_WEIGHTS or [1] * len(datasets)
        if not datasets or len(weights) != len(datasets):
            raise InputError("expected datasets in DATASETS.TRAIN, and a TRAIN_WEIGHTS for each")
        self.sampler = SequenceSampler(datasets, weights)
        self.image_sequences = [
            s
            for s in self.sampler.sequences
            if s.sequence.frame_paths.keys() >= set(s.numbers.tolist())
        ]
        if cfg.INPUT.ROLLOUT.NETWORK_FRACTION and not self.image_sequences:
            raise InputError("INPUT.ROLLOUT.NETWORK_FRACTION needs sequences with image files")

    def __iter__(self) -> Iterator[AssociationExample[Tensor]]:
        iterations = range(self.start_iter, self.cfg.SOLVER.MAX_ITER)
        tasks = batched(iterations, BATCHES_PER_TASK, strict=False)
        worker = copy.copy(self)  # the buffers belong to one iteration over the loader
        results = map_in_workers(worker.sample_batches, tasks, self.cfg.DATALOADER.NUM_WORKERS)
        for batch in chain.from_iterable(results):
            yield batch.convert_fields(torch.from_numpy)

    def sample_batches(self, iterations: tuple[int, ...]) -> list[Example]:
        """Return this process's batch for each of `iterations`."""
        solver, rollout = self.cfg.SOLVER, self.cfg.INPUT.ROLLOUT
        if not hasattr(self, "rng"):  # each worker starts with another iteration
            self.rng = np.random.default_rng([*self.seed, iterations[0]])
        size = max(solver.IMS_PER_BATCH // comm.get_world_size(), 1)
        has_network = iterations[0] >= rollout.NETWORK_START * solver.MAX_ITER
        network_size = round(size * rollout.NETWORK_FRACTION * has_network)
        return [
            collate_examples(
                self._simulated_buffer.sample(self.rng, size - network_size)
                + (self._network_buffer.sample(self.rng, network_size) if network_size else [])
            )
            for _ in iterations
        ]

    @cached_property
    def _simulated_buffer(self) -> ReplayBuffer:
        rollout = self.cfg.INPUT.ROLLOUT
        episodes = generate_simulated_episodes(
            self.rng, self.sampler, rollout.SYNTHETIC_FRACTION, rollout.SIMULATED_NETWORK_FRACTION
        )
        examples = generate_examples(self.rng, self.policy, episodes, self.options)
        return ReplayBuffer(examples, rollout.BUFFER_SIZE, rollout.REUSE)

    @cached_property
    def _network_buffer(self) -> ReplayBuffer:
        rollout, network = self.cfg.INPUT.ROLLOUT, self.load_network()
        options = TrackerOptions.from_config(network.cfg)
        episodes = NetworkEpisodeSource(
            self.rng,
            self.sampler,
            SequenceSampler([self.image_sequences], [1]),
            network.preprocess,
            lambda: NetworkImageBranch(network, options),
        )
        examples = generate_examples(self.rng, self.policy, episodes, options, 1)
        return ReplayBuffer(examples, rollout.BUFFER_SIZE, NETWORK_REUSE_FACTOR * rollout.REUSE)
