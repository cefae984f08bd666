"""The OpenVINO back end, its cache, quantization and ONNX export."""

import importlib
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from scenes import get_background
from utmtrack.export import backends, cache, quantization
from utmtrack.export.backends import OpenVINOBackend
from utmtrack.export.layers import DenseLayers


@pytest.fixture
def export_spy(tmp_path, monkeypatch):
    """Count the exports into an empty cache in `tmp_path`."""
    monkeypatch.setattr(cache, "get_cache_directory", lambda: tmp_path)
    monkeypatch.setattr(backends, "export_onnx", spy := Mock(wraps=backends.export_onnx))
    return spy


def test_exported_onnx_agrees_with_pytorch(utm, tmp_path, network):
    sys.modules.setdefault("openvino_telemetry", None)
    import openvino

    assert utm("export", "-o", tmp_path / "utm.onnx", "--size", 64, 96)[0] == 0
    pixels = np.ascontiguousarray(get_background()[None, :64, :96])
    options = {"INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.compile_model(tmp_path / "utm.onnx", "CPU", options)
    with torch.inference_mode():
        layers = DenseLayers(network.model, with_rpn=True)
        outputs = layers(torch.from_numpy(pixels).to(network.device))
    for actual, expected in zip(model(pixels).to_tuple(), outputs, strict=True):
        np.testing.assert_allclose(actual, expected.cpu(), atol=1e-2)


class Convolutions(torch.nn.Sequential):
    def __init__(self):
        torch.manual_seed(0)
        sizes = [(3, 32, 1), (32, 32, 3), (32, 32, 1)]
        super().__init__(*(torch.nn.Conv2d(*size, bias=False) for size in sizes))

    def forward(self, features):
        return [super().forward(features)]


@pytest.mark.skipif(not OpenVINOBackend.has_int8, reason="not an x86 processor")
def test_only_compute_bound_convolutions_become_integer_kernels():
    layers, features = Convolutions(), torch.randn(1, 3, 24, 24)
    ranges, inputs = quantization.calibrate(layers, [features]), layers[0](features)
    assert ranges == [("1", inputs.min().item(), inputs.max().item())]
    backend = OpenVINOBackend(quantization.quantize(layers, ranges))
    (actual,), (expected,) = backend(features), layers(features)
    assert (actual - expected).norm() < 0.04 * expected.norm()
    (compiled,) = backend.compiled.values()
    kernels = [node.rt_info for node in compiled.get_runtime_model().get_ops()]
    types = [k["runtimePrecision"].astype(str) for k in kernels if k["layerType"] == "Convolution"]
    assert len(types) == 3 and types.count("u8") == 1


def test_convolutions_that_are_called_through_a_list_are_quantized():
    layers, features = Convolutions(), torch.randn(1, 3, 24, 24)
    layers.convolutions = list(layers)  # as in Detectron2's FPN
    ranges = quantization.calibrate(layers, [features])
    quantized = quantization.quantize(layers, ranges)
    inputs = layers[0](features)
    actual, expected = quantized.convolutions[1](inputs), layers[1](inputs)
    assert 0 < (actual - expected).norm() < 0.04 * expected.norm()


class Scale(torch.nn.Module):
    def __init__(self, factor=1.0, offset=0.0):
        super().__init__()
        self.factor = factor
        self.register_buffer("offset", torch.tensor(offset), persistent=False)

    def forward(self, features):
        return [features * self.factor + self.offset]


def test_cache_key_covers_attributes_and_buffers(export_spy):
    for factor, offset in [(1.0, 0.0), (2.0, 0.0), (2.0, 3.0), (2.0, 0.0)]:
        (output,) = OpenVINOBackend(Scale(factor, offset))(torch.ones(1, 2))
        assert output.tolist() == [[factor + offset] * 2]
    assert export_spy.call_count == 3


def test_cache_key_covers_source_of_submodules(export_spy, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for factor in (2, 30):
        (tmp_path / "custom_head.py").write_text(
            "import torch\n"
            "class Head(torch.nn.Module):\n"
            f"    def forward(self, x): return [x * {factor}]\n"
        )
        importlib.invalidate_caches()
        layers = torch.nn.Sequential(importlib.import_module("custom_head").Head())
        assert OpenVINOBackend(layers)(torch.ones(1))[0].item() == factor
        del sys.modules["custom_head"]


def test_corrupt_cache_file_is_replaced(export_spy, tmp_path):
    OpenVINOBackend(Scale(2.0))(torch.ones(1))
    (path,) = tmp_path.glob("*.blob")
    content = path.read_bytes()
    for corrupt in (b"", content[:-9], content[:-1] + b"?"):
        path.write_bytes(corrupt)
        assert OpenVINOBackend(Scale(2.0))(torch.ones(1))[0].item() == 2
        (path,) = tmp_path.glob("*.blob")
    assert export_spy.call_count == 4


def test_cached_model_takes_the_current_thread_count(export_spy):
    for thread_count in (2, 1):
        backend = OpenVINOBackend(Convolutions())
        backend.layers.load_state_dict(
            {k: x.fill_(1) for k, x in backend.layers.state_dict().items()}
        )
        backend._thread_count = thread_count
        backend(torch.ones(1, 3, 8, 8))
    (model,) = backend.compiled.values()
    assert model.get_property("INFERENCE_NUM_THREADS") == 1 and export_spy.call_count == 1


def test_cache_size_is_bounded(export_spy, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 250)
    for key in "abcd":
        cache.load_or_export(key, lambda: bytes(100))
    assert len(list(tmp_path.glob("*.blob"))) == 2


def test_only_shapes_in_concurrent_use_stay_compiled(monkeypatch):
    backend = OpenVINOBackend(Scale())
    for width in range(1, 6):
        backend(torch.ones(1, width))
    assert list(backend.compiled) == [(1, 5)]

    monkeypatch.setattr(backend, "_compile", spy := Mock(wraps=backend._compile))
    for width in [6, 7, 8] * 10:
        assert backend(torch.ones(1, width))[0].shape == (1, width)
    assert len(backend.compiled) == 3 and spy.call_count <= 6


def test_int8_is_disabled_if_error_is_large():
    layers = Convolutions()
    # An unused channel with large values dominates the quantization range.
    layers[0].weight.data[0], layers[1].weight.data[:, 0] = 1000, 0
    assert quantization.calibrate(layers, [torch.randn(1, 3, 24, 24)]) == []


def test_threads_compile_at_once_and_need_no_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(cache, "get_cache_directory", lambda: tmp_path / "file/cache")
    backend_list = [OpenVINOBackend(Scale(float(factor))) for factor in range(4)]
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(lambda backend: backend(torch.ones(1))[0].item(), backend_list)
    assert list(outputs) == [0, 1, 2, 3]
