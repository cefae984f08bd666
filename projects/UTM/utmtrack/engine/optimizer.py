from typing import Any

import torch
from torch import nn


def build_adamw(
    model: nn.Module,
    lr: float,
    weight_decay: float = 0.0,
    backbone_lr_factor: float = 1.0,
    max_grad_norm: float | None = None,
) -> torch.optim.AdamW:
    """
    Return AdamW for the trainable parameters of `model`.

    Args:
        weight_decay: applies to matrices and kernels, not to biases or normalization parameters.
        backbone_lr_factor: multiplies `lr` for the parameters of a `bottom_up` module.
        max_grad_norm: each step first clips the global L2 norm of the gradients to this value.
    """
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            factor = backbone_lr_factor if "bottom_up." in name else 1
            decay = weight_decay if parameter.ndim > 1 else 0.0
            groups.setdefault((lr * factor, decay), []).append(parameter)
    optimizer = torch.optim.AdamW(
        [{"params": p, "lr": rate, "weight_decay": decay} for (rate, decay), p in groups.items()],
        fused=True,
    )
    if max_grad_norm is not None:

        def clip_gradients(optimizer: torch.optim.Optimizer, *_: Any) -> None:
            # GradScaler leaves unscaling to a fused optimizer, and passes it the loss scale.
            loss_scale = float(getattr(optimizer, "grad_scale", None) or 1)
            nn.utils.clip_grad_norm_(model.parameters(), max_grad_norm * loss_scale)

        optimizer.register_step_pre_hook(clip_gradients)
    return optimizer
