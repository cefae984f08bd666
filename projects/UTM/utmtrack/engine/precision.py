"""Mixed precision in bfloat16, which Detectron2's `AMPTrainer` does not support."""

from typing import Any

import torch
from torch import nn


def has_bfloat16(device_type: str) -> bool:
    """Return whether the device has bfloat16 instructions. Emulation is slower than float32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class Bfloat16Autocast(nn.Module):
    """Runs the forward pass of `model` in bfloat16 mixed precision, which needs no loss scaling."""

    def __init__(self, model: nn.Module, device_type: str) -> None:
        super().__init__()
        self.module = model
        self.device_type = device_type

    def forward(self, inputs: Any) -> Any:
        with torch.autocast(self.device_type, torch.bfloat16):
            return self.module(inputs)
