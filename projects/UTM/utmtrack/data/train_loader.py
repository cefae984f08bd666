import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from detectron2.config import CfgNode, configurable
from detectron2.utils import comm

from ..errors import InputError
from .clip_dataset import ClipDataset
from .workers import map_in_workers

# Number of consecutive iterations whose clips are regrouped by image size.
GROUP_ITERATIONS = 16
# Number of loader processes for each additional one that does this regrouping.
LOADERS_PER_GROUPING_WORKER = 6


class ClipLoader:
    """
    Yields this process's shard of each batch of clips, indefinitely. The clips of a batch have
    similar image sizes, which minimizes padding.

    Attributes:
        start_iter: the iteration of the first batch. It is read at the first `next`.
    """

    @configurable
    def __init__(
        self,
        *,
        dataset: ClipDataset,
        total_batch_size: int,
        num_workers: int = 4,
        pin_memory: bool = False,
    ) -> None:
        """
        Args:
            total_batch_size: number of clips in an iteration, over all training processes.
            num_workers: maximum number of loader processes of each training process.
            pin_memory: load into page-locked memory, from which a GPU copies asynchronously.
        """
        if total_batch_size % comm.get_world_size():
            raise InputError(
                f"SOLVER.IMS_PER_BATCH ({total_batch_size}) is not a multiple of the number of "
                f"training processes ({comm.get_world_size()})"
            )
        self.dataset = dataset
        self.total_batch_size = total_batch_size
        self.num_workers = num_workers
        self.pin_memory = pin_memory
        self.start_iter = 0

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            "dataset": ClipDataset(cfg),
            "total_batch_size": cfg.SOLVER.IMS_PER_BATCH,
            "num_workers": cfg.DATALOADER.NUM_WORKERS,
            "pin_memory": cfg.MODEL.DEVICE.startswith("cuda"),
        }

    def __iter__(self) -> Iterator[list[dict[str, Any]]]:
        shards = (
            np.split(batch, comm.get_world_size())[comm.get_rank()].tolist()
            for batch in self.generate_batch_indices()
        )
        yield from map_in_workers(self._load_clips, shards, self.num_workers, self.pin_memory)

    def generate_batch_indices(self) -> Iterator[np.ndarray]:
        """Yield the clip indices (total_batch_size,) of each iteration from `start_iter` on."""
        # A group boundary coincides with the end of pre-training.
        pretrain_end = self.dataset.pretrain_clip_count // self.total_batch_size
        first_start = self.start_iter - (self.start_iter - pretrain_end) % GROUP_ITERATIONS
        starts = itertools.count(first_start, GROUP_ITERATIONS)
        worker_count = self.num_workers // LOADERS_PER_GROUPING_WORKER
        for batches in map_in_workers(self._group_clips, starts, worker_count):
            yield from batches

    def _group_clips(self, first_iter: int) -> np.ndarray:
        """Return the batches of the group that starts at `first_iter`, which may be negative."""
        start, end = max(first_iter, 0), first_iter + GROUP_ITERATIONS
        batch_size = self.total_batch_size
        indices = range(start * batch_size, end * batch_size)
        batches = np.reshape(sorted(indices, key=self.dataset.get_image_size), (-1, batch_size))
        np.random.default_rng([self.dataset.seed, start]).shuffle(batches)
        return batches[max(self.start_iter - start, 0) :]

    def _load_clips(self, indices: list[int]) -> list[dict[str, Any]]:
        return [self.dataset[index] for index in indices]
