"""
Distill the crop backbone of a trained UTM-Lite, on the CPU. See docs/training.md.

    torchrun --nproc-per-node 2 tools/distill_crop_backbone.py MODEL.WEIGHTS utm-lite
"""

import argparse
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.engine import create_ddp_model
from detectron2.utils import comm
from torch import distributed
from tqdm import tqdm, trange

from utmtrack import model_zoo
from utmtrack.checkpoint.crop_backbone import save_crop_backbone
from utmtrack.checkpoint.options import apply_options
from utmtrack.data.clip_dataset import ClipDataset
from utmtrack.data.crop_sampler import CropSampler, TeacherFrame
from utmtrack.data.datasets.catalog import resolve_class_names
from utmtrack.export.layers import DenseLayers
from utmtrack.export.quantization import calibrate
from utmtrack.inference.build import load_predictor
from utmtrack.inference.utm_predictor import UTMPredictor
from utmtrack.modeling.distillation import build_crop_model, compute_distillation_losses
from utmtrack.modeling.pooler import CropFeatures

DECAY_FRACTION = 0.7  # of the run, over which the learning rate falls linearly to 0
CALIBRATION_CROP_COUNT = 256


def run_teacher(cfg: CfgNode, teacher: UTMPredictor, frame_count: int) -> list[TeacherFrame]:
    """Return this process's shard of `frame_count` augmented frames, with their feature maps."""
    dataset, frames = ClipDataset(resolve_class_names(cfg), clip_length=1), []
    count = frame_count // comm.get_world_size()
    for index in trange(count * comm.get_rank(), count * (comm.get_rank() + 1), desc="teacher"):
        clip = dataset[index]
        (frame,) = clip["frames"]
        image, instances = frame["image"].permute(1, 2, 0).contiguous(), frame["instances"]
        (feature_maps,) = teacher.dense[False](image[None])
        boxes = instances.gt_boxes.tensor[(instances.gt_visibility > 0) & ~instances.gt_ignore]
        tensors = image, feature_maps[0].half(), boxes, frame["detections"]
        frames.append(TeacherFrame(*(x.numpy() for x in tensors), not clip["identities_only"]))
    return frames


def train_student(cfg: CfgNode, teacher: UTMPredictor, sampler: CropSampler) -> DenseLayers:
    """Return the student's layers, of which only the backbone differs from the teacher's."""
    solver, student = cfg.SOLVER, build_crop_model(teacher.model.requires_grad_(False))
    student.backbone.requires_grad_(True).freeze(cfg.MODEL.BACKBONE.FREEZE_AT)
    layers = DenseLayers(student, with_rpn=False)
    parallel = layers
    if comm.get_world_size() > 1:
        parallel = create_ddp_model(layers, device_ids=None, broadcast_buffers=False)
    parameters = [parameter for parameter in student.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(
        parameters, solver.BASE_LR, (0.9, 0.99), weight_decay=solver.WEIGHT_DECAY, fused=True
    )
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda i: min((i + 1) / solver.WARMUP_ITERS, 1, (1 - i / solver.MAX_ITER) / DECAY_FRACTION),
    )
    for _ in (progress := tqdm(range(solver.MAX_ITER), disable=not comm.is_main_process())):
        crops, layout, batch = sampler.sample_batch(solver.IMS_PER_BATCH // comm.get_world_size())
        (feature_maps,) = parallel(torch.from_numpy(crops))
        features = CropFeatures.from_layout(feature_maps.permute(0, 3, 1, 2), layout)
        loss = sum(compute_distillation_losses(student.roi_heads, features, batch).values())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, solver.CLIP_GRADIENTS.CLIP_VALUE)
        optimizer.step()
        scheduler.step()
        progress.set_postfix(loss=loss.item(), refresh=False)
    return layers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("options", nargs="*", metavar="KEY VALUE")
    parser.add_argument("--config-file", default="Lite/UTM-Lite-crops.yaml")
    parser.add_argument("--frames", type=int, default=18_000, help="each takes 0.5 MB of memory")
    args = parser.parse_args()
    cfg = model_zoo.get_config(args.config_file)
    apply_options(cfg, args.options)
    if (path := Path(cfg.OUTPUT_DIR, "crop_backbone.safetensors")).exists():
        parser.exit(message=f"{path} exists already\n")
    path.parent.mkdir(parents=True, exist_ok=True)
    if distributed.is_torchelastic_launched():
        distributed.init_process_group("gloo")

    teacher = load_predictor(cfg.MODEL.WEIGHTS, "cpu")
    assert isinstance(teacher, UTMPredictor), "MODEL.WEIGHTS must be a UTM model"
    frames = run_teacher(cfg, teacher, args.frames)
    sampler = CropSampler(frames, teacher.padding_color, cfg.SEED + comm.get_rank())
    layers = train_student(cfg, teacher, sampler)
    if comm.is_main_process():
        crops = torch.from_numpy(sampler.sample_batch(CALIBRATION_CROP_COUNT)[0])
        save_crop_backbone(path, layers.model, teacher.fingerprint, calibrate(layers, [crops]))


if __name__ == "__main__":
    main()
