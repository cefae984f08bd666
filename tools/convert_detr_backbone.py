"""
Write DETR's ResNet-50, which was trained on COCO, as initial weights of a Detectron2 config that
has RGB input and `MODEL.RESNETS.STRIDE_IN_1X1 False`.

    python tools/convert_detr_backbone.py output/detr_r50.pth
"""

import re
import sys
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

PREFIX = "model.backbone.conv_encoder.model."
# From torchvision's parameter names to Detectron2's, applied in order.
SUBSTITUTIONS = {
    r"^(conv1|bn1)": r"stem.\1",
    r"^layer(\d)": lambda match: f"res{int(match[1]) + 1}",
    r"bn(\d)": r"conv\1.norm",
    r"downsample\.0": "shortcut",
    r"downsample\.1": "shortcut.norm",
}


def convert_name(name: str) -> str:
    for pattern, replacement in SUBSTITUTIONS.items():
        name = re.sub(pattern, replacement, name)
    return f"backbone.bottom_up.{name}"


if __name__ == "__main__":
    detr = load_file(hf_hub_download("facebook/detr-resnet-50", "model.safetensors"))
    weights = {
        convert_name(name.removeprefix(PREFIX)): value
        for name, value in detr.items()
        if name.startswith(PREFIX) and not name.endswith("num_batches_tracked")
    }
    (path := Path(sys.argv[1])).parent.mkdir(parents=True, exist_ok=True)
    torch.save({"model": weights}, path)
