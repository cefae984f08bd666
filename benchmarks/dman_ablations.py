"""
DMAN's ablations. A part is disabled in a trained checkpoint, which is then fine-tuned briefly.

    python benchmarks/dman_ablations.py output/dman/model_final.pth datasets/lite/val-6fps OUT
"""

import argparse
import contextlib
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from detectron2.utils.env import seed_all_rng
from tabulate import tabulate

from accuracy import measure_accuracy
from utmtrack import model_zoo
from utmtrack.engine.trainer import Trainer

METRICS = ("HOTA", "MOTA", "MOTP", "IDF1", "IDP", "IDR", "IDSW", "Frag")
ROWS = {
    "full model": "",
    "full model, second seed": "SEED 3",
    "plain filter loss": "TRACKER.DMAN.FILTER.COST_SENSITIVE False",
    "without spatial attention": "MODEL.DMAN.SPATIAL_ATTENTION False",
    "without temporal attention": "MODEL.DMAN.TEMPORAL_ATTENTION False",
    "without the refinement head": "MODEL.DMAN.INSPECTOR False",
    "without recovery": "TRACKER.DMAN.MIN_AFFINITY 9.0",
}


def train_and_score(args: argparse.Namespace, row: str) -> list:
    """Return the name of `row` and each metric's mean over the detectors."""
    model_path = args.output / row / "model.safetensors"
    if not model_path.exists():
        model_path.parent.mkdir(parents=True, exist_ok=True)
        cfg = model_zoo.get_config("DMAN/DMAN-Lite.yaml")
        cfg.MODEL.DEVICE, cfg.MODEL.TIMM.PRETRAINED = "cpu", False
        cfg.update(OUTPUT_DIR=str(model_path.parent), SEED=2)
        cfg.SOLVER.update(STAGE_ENDS=(0, 0, 0), MAX_ITER=args.iterations, WARMUP_ITERS=10, STEPS=())
        cfg.SOLVER.update(IMS_PER_BATCH=2, BASE_LR=0.0001, LR_SCHEDULER_NAME="WarmupCosineLR")
        cfg.merge_from_list(ROWS[row].split())
        seed_all_rng(cfg.SEED)
        with contextlib.redirect_stdout(sys.stderr):
            trainer = Trainer(cfg)
            trainer.network.load_state_dict(torch.load(args.checkpoint)["model"], strict=False)
            trainer.train()
    options = [str(args.split), "--boxes", args.boxes, "--model", str(model_path)]
    return [row, *np.mean([cell[3:] for cell in measure_accuracy(options, METRICS)], axis=0)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("checkpoint", "split", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--boxes", default="DPM,FRCNN")
    parser.add_argument("--iterations", type=int, default=30)
    args = parser.parse_args()
    with ProcessPoolExecutor(initializer=partial(torch.set_num_threads, 1)) as pool:
        rows = list(pool.map(partial(train_and_score, args), ROWS))
    print(tabulate(rows, ("", *METRICS), "pipe", floatfmt=".1f"))
