"""A tiny UTM and synthetic clips for the tests of the model."""

import torch
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage

from scenes import ROOT, make_block_sequence
from utmtrack import model_zoo


def build_tiny_model(*options):
    torch.manual_seed(0)
    cfg = model_zoo.get_config(ROOT / "tests" / "tiny.yaml")
    cfg.merge_from_list(["MODEL.EMBEDDING_HEAD.NUM_IDENTITIES", 36, *options])
    return build_model(cfg)


def make_ground_truth(boxes, size=(96, 96), first_id=0):
    count = len(boxes)
    return Instances(
        size,
        gt_boxes=Boxes(boxes),
        gt_classes=torch.zeros(count, dtype=torch.long),
        gt_ids=first_id + torch.arange(count),
        gt_visibility=torch.ones(count),
        gt_ignore=torch.zeros(count, dtype=torch.bool),
    )


def make_clip(seed, length=3, size=96, identities_only=False):
    """Return a training clip of two or three objects."""
    frames = [
        {
            "image": torch.from_numpy(image).permute(2, 0, 1),
            "instances": make_ground_truth(torch.from_numpy(boxes), (size, size), 3 * seed),
            "detections": torch.from_numpy(boxes[:1]).float(),
        }
        for image, boxes in make_block_sequence(seed, length, 3 - seed % 2, size)
    ]
    return {"frames": frames, "identities_only": identities_only}


def compute_losses(model, clips):
    with EventStorage():
        return model(clips)


def get_trained_modules(model, clips):
    """Return the names of the modules that get a nonzero gradient, which must be finite."""
    model.zero_grad()
    loss = sum(compute_losses(model, clips).values())
    assert loss.isfinite()
    loss.backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    assert all(gradient.isfinite().all() for gradient in gradients.values())
    return {
        name.removeprefix("roi_heads.").split(".")[0]
        for name, gradient in gradients.items()
        if gradient.any()
    }
