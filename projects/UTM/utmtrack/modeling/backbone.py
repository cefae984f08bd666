from typing import Any, Self

import timm
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import Conv2d, ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from fvcore.nn.weight_init import c2_xavier_fill
from torch import Tensor, nn

from ..errors import InputError


def create_timm_model(name: str, pretrained: bool, out_indices: list[int]) -> Any:
    """Create a model that returns its feature maps at `out_indices`, where 0 is at stride 2."""
    try:
        return timm.create_model(name, pretrained, features_only=True, out_indices=out_indices)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"cannot load the backbone {name!r}: {str(error).splitlines()[0]}\n"
            f"With network access, `hf download timm/{name}` fetches it."
        ) from None


class TimmBackbone(Backbone):
    """
    A timm model whose maps at strides 4 to 32 are fused into one at stride 8.

    With a single level, an object's embedding varies continuously with its size.
    """

    def __init__(
        self, name: str, pretrained: bool, out_channels: int, num_conv: int, freeze_at: int
    ) -> None:
        """
        Args:
            name: a timm model.
            pretrained: load its weights from the model hub.
            out_channels: of the output feature map, "p3".
            num_conv: number of residual 3x3 convolutions on that map.
            freeze_at: freeze the layers up to stride 2 ** `freeze_at`; 0 freezes none.
        """
        super().__init__()
        self.bottom_up = create_timm_model(name, pretrained, [1, 2, 3, 4])
        fine_channels, *channels = self.bottom_up.feature_info.channels()
        # Adds color and fine position, which the deeper feature maps lack.
        self.detail = Conv2d(fine_channels, out_channels, 2, stride=2)
        self.laterals = nn.ModuleList(Conv2d(c, out_channels, 1) for c in channels)
        self.outputs = nn.ModuleList(
            Conv2d(out_channels, out_channels, 3, padding=1, activation=F.relu) for _ in channels
        )
        for layer in (self.detail, *self.laterals, *self.outputs):
            c2_xavier_fill(layer)
            # timm's features are not normalized; a small scale stabilizes the first iterations.
            layer.weight.data *= 1.0 if layer in self.outputs else 0.1
        self.convs = nn.ModuleList(
            Conv2d(out_channels, out_channels, 3, padding=1) for _ in range(num_conv)
        )
        self._out_features = ["p3"]
        self._out_feature_channels = {"p3": out_channels}
        self._out_feature_strides = {"p3": 8}
        if freeze_at:
            self.freeze(freeze_at)

    def freeze(self, freeze_at: int) -> None:
        """Freeze the layers up to stride 2 ** `freeze_at`."""
        module_name = self.bottom_up.feature_info.info[freeze_at - 1]["module"]
        parameters = list(self.bottom_up.named_parameters())
        last = max(i for i, (name, _) in enumerate(parameters) if name.startswith(module_name))
        for _, parameter in parameters[: last + 1]:
            parameter.requires_grad = False

    def remove_coarsest_level(self) -> None:
        """Remove the layers at stride 32. The timm model must be of the MobileNet family."""
        stage_count = self.bottom_up.feature_info.get("stage")[-2]
        del self.bottom_up.blocks[stage_count:], self.laterals[-1], self.outputs[-1]

    @property
    def size_divisibility(self) -> int:
        return 32

    def train(self, mode: bool = True) -> Self:
        # The frames of a batch are too correlated for batch statistics.
        super().train(mode)
        self.bottom_up.eval()
        return self

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        fine, *levels = self.bottom_up(images)
        merged = [lateral(x) for lateral, x in zip(self.laterals, levels, strict=True)]
        merged[0] = merged[0] + self.detail(fine)
        x = self.outputs[-1](merged[-1])
        for level in reversed(range(len(merged) - 1)):
            x = self.outputs[level](merged[level] + F.interpolate(x, scale_factor=2.0))
        for conv in self.convs:
            x = F.relu(x + conv(x))
        return {"p3": x}


@BACKBONE_REGISTRY.register()
def build_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> TimmBackbone:
    return TimmBackbone(
        cfg.MODEL.TIMM.NAME,
        pretrained=cfg.MODEL.TIMM.PRETRAINED and not cfg.MODEL.WEIGHTS,
        out_channels=cfg.MODEL.TIMM.OUT_CHANNELS,
        num_conv=cfg.MODEL.TIMM.NUM_CONV,
        freeze_at=cfg.MODEL.BACKBONE.FREEZE_AT,
    )
