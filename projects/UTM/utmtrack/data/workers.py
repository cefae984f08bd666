"""Loads batches in worker processes."""

import io
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.utils import comm
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ..errors import InputError

BUFFER_ALIGNMENT = 64  # bytes


def get_worker_count(max_workers: int) -> int:
    """Return `max_workers`, limited to this training process's share of the cores, minus one."""
    core_count = (os.process_cpu_count() or 1) // comm.get_local_size()
    return max(min(max_workers, core_count - 1), 0)


def map_in_workers[T](
    function: Callable[[Any], T],
    arguments: Iterable[Any],
    max_workers: int,
    pin_memory: bool = False,
) -> Iterator[T]:
    """
    Yield `function(argument)` in order, computed ahead by up to `max_workers` processes. With
    `pin_memory`, the results' tensors pass through shared memory into page-locked memory.
    """
    worker_count = get_worker_count(max_workers)
    if worker_count == 0:
        yield from map(function, arguments)
        return
    loader = DataLoader(
        _PickledResults(function, is_shared=pin_memory),
        batch_size=None,
        sampler=arguments,
        num_workers=worker_count,
        collate_fn=tuple,
        pin_memory=pin_memory,
        worker_init_fn=_disable_opencv_threads,
    )
    for header, data, extents in loader:
        memory = memoryview(np.asarray(data))
        result = pickle.loads(header, buffers=[memory[extent] for extent in extents])
        if isinstance(result, InputError):
            raise result
        yield result


class _PickledResults(Dataset):
    """
    A result is sent as a pickle and one buffer with the data of all its arrays and tensors. Sent
    separately, each tensor would take a file descriptor, and a large batch has thousands.
    `InputError` is returned, since `DataLoader` would replace its message with a traceback.
    """

    def __init__(self, function: Callable[[Any], Any], is_shared: bool) -> None:
        self.function = function
        self.is_shared = is_shared

    def __getitem__(self, argument: Any) -> tuple[bytes, np.ndarray | Tensor, list[slice]]:
        try:
            result = self.function(argument)
        except InputError as error:
            result = error
        header = io.BytesIO()
        buffers: list[pickle.PickleBuffer] = []
        _TensorPickler(header, protocol=5, buffer_callback=buffers.append).dump(result)
        extents, end = [], 0
        for buffer in buffers:
            start = end + -end % BUFFER_ALIGNMENT
            extents.append(slice(start, end := start + buffer.raw().nbytes))
        data = np.empty(end, np.uint8)
        for buffer, extent in zip(buffers, extents, strict=True):
            data[extent] = buffer.raw()
        return header.getvalue(), torch.from_numpy(data) if self.is_shared else data, extents


class _TensorPickler(pickle.Pickler):
    """Pickles tensors as NumPy arrays, whose data can be out of band."""

    def reducer_override(self, value: Any) -> Any:
        return (torch.from_numpy, (value.numpy(),)) if type(value) is Tensor else NotImplemented


def _disable_opencv_threads(worker_id: int) -> None:
    cv2.setNumThreads(0)
