"""Runs fixed-shape layers on a GPU with one launch instead of hundreds."""

import threading
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from .backends import TorchBackend

MAX_GRAPHS = 8  # each holds the activations of one input shape


class CUDAGraphBackend(TorchBackend):
    """
    Captures `layers` in a CUDA graph for each image shape, and replays it for each `batch_size`
    images of a batch. That also spares each new thread and batch size cuDNN's planning, which takes
    a second.
    """

    def __init__(self, layers: nn.Module, batch_size: int = 1) -> None:
        super().__init__(layers)
        self.batch_size = batch_size
        self._lock = threading.Lock()
        self._get_graph = lru_cache(MAX_GRAPHS)(self._capture_graph)

    def __reduce__(self) -> tuple[Any, ...]:
        """Graphs cannot be pickled; a copy captures again on first use."""
        return type(self), (self.layers, self.batch_size)

    @torch.inference_mode()
    def __call__(self, batch: Tensor) -> list[Tensor]:
        results = []
        with self._lock, torch.cuda.device(self.device):
            graph, inputs, outputs = self._get_graph(batch.shape[1:], batch.dtype)
            for images in batch.split(self.batch_size):
                inputs.copy_(images, non_blocking=True)
                graph.replay()
                results.append([output.clone() for output in outputs])
        return [torch.cat(parts) for parts in zip(*results, strict=True)]

    def _capture_graph(
        self, shape: torch.Size, dtype: torch.dtype
    ) -> tuple[torch.cuda.CUDAGraph, Tensor, list[Tensor]]:
        """Return the graph, and the tensors that it reads and writes."""
        inputs = torch.zeros(self.batch_size, *shape, dtype=dtype, device=self.device)
        super().__call__(inputs)  # libraries must be initialized before the capture
        graph = torch.cuda.CUDAGraph()
        # The tracking thread uses the GPU while the look-ahead thread captures.
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            outputs = super().__call__(inputs)
        return graph, inputs, outputs
