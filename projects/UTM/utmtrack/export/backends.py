"""Runs modules that map one tensor to a list of tensors, on PyTorch or on OpenVINO."""

import hashlib
import io
import sys
import threading
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from .cache import compute_cache_key, load_or_export

_EXPORT_LOCK = threading.Lock()  # the exporter's state is global
_HISTORY_LENGTH = 64  # input shapes that recur within this many calls are in concurrent use
_TARGET_PROPERTIES = ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")


class CompilationError(RuntimeError):
    """A module has an operator that ONNX or OpenVINO does not support."""


class TorchBackend:
    """Runs `layers` eagerly on their device, under autocast on CUDA."""

    has_int8 = False
    limit_threads = staticmethod(nullcontext)

    def __init__(self, layers: nn.Module, dynamic_batch: bool = False) -> None:
        self.layers = layers
        self.device = next(layers.parameters()).device

    def __call__(self, batch: Tensor) -> list[Tensor]:
        with torch.autocast("cuda", enabled=self.device.type == "cuda"):
            outputs = self.layers(batch.to(self.device, non_blocking=True))
        return [output.float() for output in outputs]


class OpenVINOBackend:
    """
    Compiles `layers` for each input shape.

    A compiled model holds its own weights and activation buffers, so only the most recently used
    ones are kept: as many as there are shapes in concurrent use.

    Args:
        layers: maps one tensor to a list of tensors.
        dynamic_batch: compile one model for all batch sizes.
    """

    # On processors other than x86, OpenVINO may only simulate int8.
    has_int8 = torch.backends.cpu.get_cpu_capability().startswith("AVX")

    def __init__(self, layers: nn.Module, dynamic_batch: bool = False) -> None:
        self.layers = layers
        self.dynamic_batch = dynamic_batch
        self.compiled: dict[tuple[int, ...], Any] = {}  # least recently used first
        self._capacity = 1
        self._recent_shapes: deque[tuple[int, ...]] = deque(maxlen=_HISTORY_LENGTH)
        self._lock = threading.Lock()
        self._thread_count = torch.get_num_threads()

    def __reduce__(self) -> tuple[Any, ...]:
        """Compiled models cannot be pickled; a copy compiles again on first use."""
        return type(self), (self.layers, self.dynamic_batch)

    @staticmethod
    @contextmanager
    def limit_threads() -> Iterator[None]:
        """Limit torch to one thread, because its idle threads spin and slow OpenVINO down."""
        thread_count = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(thread_count)

    def __call__(self, batch: Tensor) -> list[Tensor]:
        with self._lock:
            outputs = self._get_compiled(batch)(batch.contiguous().numpy(), share_inputs=True)
        return [torch.from_numpy(output) for output in outputs.to_tuple()]

    def _get_compiled(self, batch: Tensor) -> Any:
        shape = tuple(batch.shape[self.dynamic_batch :])
        model = self.compiled.pop(shape, None)
        if model is None:
            if shape in self._recent_shapes:  # evicted while in use
                self._capacity += 1
            if len(self.compiled) == self._capacity:
                del self.compiled[next(iter(self.compiled))]
            model = self._compile(
                batch[:1].repeat_interleave(2, dim=0) if self.dynamic_batch else batch
            )
        self.compiled[shape] = model
        self._recent_shapes.append(shape)
        return model

    def _compile(self, example: Tensor) -> Any:
        """Compile for the shape of `example`. OpenVINO uses bfloat16 where the CPU has it."""
        core = _get_core()
        options = {"INFERENCE_NUM_THREADS": self._thread_count, "ENABLE_CPU_PINNING": False}

        def export_blob() -> bytes:
            onnx = export_onnx(self.layers, example, self.dynamic_batch)
            compiled = core.compile_model(core.read_model(onnx), "CPU", options)
            return compiled.export_model().getvalue()

        # A blob is specific to the processor and to OpenVINO's build.
        target = [core.get_property("CPU", name) for name in _TARGET_PROPERTIES]
        build = core.get_versions("CPU")["CPU"].build_number
        signature = f"{example.shape} {example.dtype} {self.dynamic_batch} {target} {build}"
        key = compute_cache_key(self.layers.eval(), signature)
        try:
            blob = load_or_export(key, export_blob) if key else export_blob()
            return core.import_model(blob, "CPU", options)
        except RuntimeError as error:
            raise CompilationError(str(error)) from error


@cache
def _get_core() -> Any:
    """Return the process's only `Core`. After one is destroyed, a signal can crash the process."""
    # Importing OpenVINO reports to Intel's analytics, unless its telemetry package is missing.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino.Core()


BACKENDS: dict[str, type[TorchBackend | OpenVINOBackend]] = {
    "openvino": OpenVINOBackend,
    "torch": TorchBackend,
}


def hash_weights(module: nn.Module) -> str:
    """Return a digest of the values in `module.state_dict()`."""
    digest = hashlib.sha256()
    for value in module.state_dict().values():
        digest.update(value.cpu().numpy().tobytes())
    return digest.hexdigest()[:32]


def export_onnx(module: nn.Module, example: Tensor, dynamic_batch: bool = False) -> bytes:
    """Trace `module` on `example` and return the serialized ONNX model."""
    buffer: Any = io.BytesIO()
    # The tracing exporter takes a second where the newer one takes ten.
    with (
        _EXPORT_LOCK,
        torch.inference_mode(False),
        torch.no_grad(),
        warnings.catch_warnings(action="ignore"),
    ):
        torch.onnx.export(
            module.eval(),
            (example.clone(),),
            buffer,
            dynamo=False,
            opset_version=17,
            input_names=["input"],
            dynamic_axes={"input": {0: "batch"}} if dynamic_batch else None,
        )
    return buffer.getvalue()
