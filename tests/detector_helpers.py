"""Tiny third-party detectors."""

import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_model


def write_tiny_detector(config, checkpoint, named):
    """Write a two-class Faster R-CNN. If `named`, the config names the checkpoint."""
    cfg = get_cfg()
    cfg.merge_from_list(
        [
            *("MODEL.DEVICE", "cpu", "MODEL.ROI_HEADS.NUM_CLASSES", 2, "INPUT.MIN_SIZE_TEST", 64),
            *("MODEL.RESNETS.WIDTH_PER_GROUP", 4, "MODEL.RESNETS.RES2_OUT_CHANNELS", 16),
            *("MODEL.RPN.POST_NMS_TOPK_TEST", 2),
        ]
    )
    weights = {name: 0 * value for name, value in build_model(cfg).state_dict().items()}
    weights["roi_heads.box_predictor.cls_score.bias"][1] = 9  # every proposal is of class 1
    torch.save(weights, checkpoint)
    cfg.MODEL.WEIGHTS = str(checkpoint) if named else ""
    config.write_text(cfg.dump())
