"""Static int8 quantization of compute-bound convolutions."""

import copy
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from ..errors import InputError

# A convolution's name, and the minimum and maximum of its input.
type Range = tuple[str, float, float]

# Multiplications per activation read or written. Below this, a convolution is memory-bound.
MIN_ARITHMETIC_INTENSITY = 32
MAX_RELATIVE_ERROR = 0.06  # of any output; bfloat16 alone gives up to 0.03
# Weights have 7 bits: without VNNI, the 16-bit sum of two 8-bit products would overflow.
MAX_QUANTIZED_WEIGHT = 63

logger = logging.getLogger(__name__)


@torch.no_grad()
def calibrate(layers: nn.Module, batches: Sequence[Tensor]) -> list[Range]:
    """
    Measure the input ranges of the compute-bound convolutions of `layers` on `batches`.

    Returns:
        The ranges for `quantize`, or [] if quantization would exceed `MAX_RELATIVE_ERROR`.
    """
    limits: dict[str, tuple[float, float]] = {}

    def update_limits(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        (features,), (low, high) = inputs, limits.get(name, (0.0, 0.0))
        if features.shape[2:] != (1, 1):  # squeeze-and-excitation has a negligible cost
            limits[name] = min(low, features.min().item()), max(high, features.max().item())

    layers = copy.deepcopy(layers).eval()
    with ExitStack() as hooks:
        for name, layer in layers.named_modules():
            if isinstance(layer, nn.Conv2d) and _is_compute_bound(layer):
                hooks.enter_context(layer.register_forward_pre_hook(partial(update_limits, name)))
        for batch in batches:
            layers(batch)
    ranges = [(name, low, high) for name, (low, high) in limits.items() if high > low]

    quantized = quantize(layers, ranges)
    errors = [
        list(map(_compute_relative_error, quantized(batch), layers(batch))) for batch in batches
    ]
    error = torch.tensor(errors).mean(dim=0).max().item()
    is_accurate = error < MAX_RELATIVE_ERROR
    logger.info(f"int8 has a relative error of {error:.1%} and is {'on' if is_accurate else 'off'}")
    return ranges if is_accurate else []


def quantize(layers: nn.Module, ranges: Sequence[Range]) -> nn.Module:
    """
    Return a copy of `layers` in which the convolutions named in `ranges` are fake-quantized.
    OpenVINO compiles those to integer kernels. With no ranges, return `layers` itself.
    """
    layers = copy.deepcopy(layers) if ranges else layers
    convolutions = {n: m for n, m in layers.named_modules() if isinstance(m, nn.Conv2d)}
    for name, low, high in ranges:
        if (convolution := convolutions.get(name)) is None:
            raise InputError(f"MODEL.INT8_RANGES: the model has no convolution {name!r}")
        # Hooks, not a wrapper: Detectron2's FPN calls its convolutions through plain lists.
        convolution.quantizer = quantizer = _Quantizer(convolution.weight, low, high)
        del convolution.weight
        convolution.register_forward_pre_hook(quantizer.quantize_operands)
        convolution.register_forward_hook(quantizer.delete_weight)
    return layers


def _compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    return ((actual - expected).norm() / expected.norm()).item()


def _is_compute_bound(layer: nn.Conv2d) -> bool:
    intensity = layer.weight.numel() / (layer.in_channels + layer.out_channels)
    return intensity >= MIN_ARITHMETIC_INTENSITY


class _Quantizer(nn.Module):
    """
    Fake-quantizes a convolution's input to [low, high], and its `weight` per channel. The weight
    is assigned for each call, as a module with torch's parametrizations cannot be pickled.
    """

    def __init__(self, weight: Tensor, low: float, high: float) -> None:
        super().__init__()
        self.input_scale = (high - low) / 255
        self.input_zero_point = round(-low / self.input_scale)
        self.weight = weight
        magnitudes = weight.detach().flatten(1).abs().amax(dim=1).clamp(min=1e-8)
        self.weight_scales = magnitudes / MAX_QUANTIZED_WEIGHT
        self.weight_zero_points = torch.zeros_like(magnitudes, dtype=torch.int32)

    def quantize_operands(self, convolution: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        convolution.weight = torch.fake_quantize_per_channel_affine(
            self.weight, self.weight_scales, self.weight_zero_points, 0, -128, 127
        )
        return torch.fake_quantize_per_tensor_affine(
            inputs[0], self.input_scale, self.input_zero_point, 0, 255
        )

    def delete_weight(self, convolution: nn.Module, *_: object) -> None:
        del convolution.weight
