"""
Tables 4 to 6 of the UTM paper, in the paper's tracker. Each row trains new heads on cached
features of the shipped backbone, and is scored with the threshold gamma that suits it best.

    python benchmarks/ablations.py output/ablations --split datasets/lite/val-6fps

A row whose heads are in the output directory is not trained again.
"""

import argparse
import csv
import io
import os
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from detectron2.utils.env import seed_all_rng
from detectron2.utils.events import EventStorage
from tabulate import tabulate

from accuracy import METRICS, group_by_scene, parse_arguments, track_scene
from utmtrack import model_zoo
from utmtrack.checkpoint.model_file import read_model_file
from utmtrack.checkpoint.model_paths import find_model
from utmtrack.data.train_loader import ClipLoader
from utmtrack.engine.optimizer import build_adamw
from utmtrack.engine.precision import has_bfloat16
from utmtrack.evaluation.metrics import COMBINED, compute_scores
from utmtrack.inference.build import build_predictor, load_predictor
from utmtrack.inference.predictor import Predictor
from utmtrack.io.files import write_atomically
from utmtrack.io.sources import create_sequence_source
from utmtrack.modeling import UTM
from utmtrack.modeling.clip_losses import ClipBatch
from utmtrack.pipeline.feature_cache import FeatureCache

ROWS = {
    "full, seed 1": "",
    "full, seed 2": "SEED 2",
    "full, seed 3": "SEED 3",
    "without IAFE": "MODEL.IAFE.BOOSTING False MODEL.IAFE.ERASING False",
    "without boosting": "MODEL.IAFE.BOOSTING False",
    "without erasing": "MODEL.IAFE.ERASING False",
    "averaged memory": "MODEL.MEMORY.NAME AverageMemory",
    "Hungarian matching": "MODEL.MATCHER.NAME HungarianMatcher",
    "Type 1 messages": "MODEL.MATCHER.MESSAGE_TYPE 1",
    "Type 2 messages": "MODEL.MATCHER.MESSAGE_TYPE 2",
}
# UTM-Lite without its departures from the paper, and the clips that train its heads.
BASE_OPTIONS = """
    MODEL.TIMM.PRETRAINED False  MODEL.IAFE.DISPLACEMENT False  MODEL.ROI_HEADS.ANY_OBJECT False
    MODEL.TRACK_MANAGER.NAME PaperTrackManager  TRACKER.LOOK_SECONDS 0.0  TRACKER.LOOK_SCALE 1.0
    MODEL.MATCHER.NAME GraphMatcher  MODEL.MATCHER.THRESHOLD 0.6  MODEL.MATCHER.MOTION_GATE False
    MODEL.MATCHER.MOTION_WEIGHT 0.0  MODEL.MATCHER.EDGE_GEOMETRY 0.0
    MODEL.ROI_HEADS.CLASS_NAMES ["person"]  MODEL.ROI_HEADS.NUM_CLASSES 1
    DATASETS.TRAIN ["lite_train","lite_market1501"]  DATASETS.TRAIN_WEIGHTS (0.85,0.15)
    INPUT.CLIP.LENGTH 4  INPUT.CLIP.PASTE_PROBABILITY 0.0
    INPUT.WINDOW.SIZE 384  INPUT.WINDOW.MAX_HEIGHT 0  INPUT.WINDOW.MAX_WIDTH 0
"""
GAMMAS = (0.5, 0.65, 0.8)
DENSE_MODULES = ("backbone.", "proposal_generator.")
LEARNING_RATE = 0.002
CACHE_FILE_NAME = "clips.pth"


class CachedClipBatch(ClipBatch):
    """Its frames hold the outputs of the dense layers in place of images."""

    def run_dense_layers(self) -> tuple[dict, torch.Tensor, dict]:
        features, boxes = (
            torch.stack([frame[key].to(self.model.device) for frame in self.frames])
            for key in ("features", "rpn_boxes")
        )
        return {"p3": features.permute(0, 3, 1, 2)}, boxes, {}


def create_config(row: str, device: str) -> CfgNode:
    cfg = model_zoo.get_config("Lite/UTM-Lite.yaml")
    cfg.merge_from_list([*BASE_OPTIONS.split(), *ROWS[row].split(), "MODEL.DEVICE", device])
    return cfg


def build_row_model(cfg: CfgNode) -> UTM:
    """Return a model with the shipped backbone and RPN, and untrained heads."""
    model = build_model(cfg).to(memory_format=torch.channels_last)
    _, weights = read_model_file(Path(find_model("utm-lite")))
    dense = {name: value for name, value in weights.items() if name.startswith(DENSE_MODULES)}
    model.load_state_dict(dense, strict=False)
    return model


def get_heads_path(args: argparse.Namespace, row: str) -> Path:
    return args.output / f"{row.replace(',', '').replace(' ', '_')}.pth"


def save_tensors(path: Path, value: object) -> None:
    torch.save(value, buffer := io.BytesIO())
    write_atomically(path, buffer.getvalue())


@torch.no_grad()
def cache_clips(args: argparse.Namespace) -> None:
    cfg = create_config(next(iter(ROWS)), args.device)
    cfg.SOLVER.IMS_PER_BATCH, cfg.DATALOADER.NUM_WORKERS = args.batch_size, args.workers
    loader, model, clips = ClipLoader(cfg), build_row_model(cfg).train(), []
    proposal_count = cfg.MODEL.RPN.POST_NMS_TOPK_TRAIN
    for batch in islice(loader, args.clips // args.batch_size):
        with EventStorage():
            features, boxes, _ = (clip_batch := ClipBatch(model, batch)).run_dense_layers()
        boxes = torch.nn.functional.pad(boxes, (0, 0, 0, proposal_count - boxes.shape[1])).cpu()
        maps = features["p3"].permute(0, 2, 3, 1).half().cpu()
        for frame, feature_map, rpn_boxes in zip(clip_batch.frames, maps, boxes, strict=True):
            del frame["image"]
            frame |= {"features": feature_map, "rpn_boxes": rpn_boxes}
        # Copying releases the loader's buffer, which also holds the images.
        clips += [clip | {"frames": list(map(copy_targets, clip["frames"]))} for clip in batch]
    torch.save((clips, loader.dataset.num_identities), args.output / CACHE_FILE_NAME)


def copy_targets(frame: dict) -> dict:
    instances = frame["instances"][torch.arange(len(frame["instances"]))]
    return frame | {"instances": instances, "detections": frame["detections"].clone()}


def train_heads(args: argparse.Namespace, row: str) -> None:
    cfg = create_config(row, args.device)
    seed_all_rng(cfg.SEED)
    clips, cfg.MODEL.EMBEDDING_HEAD.NUM_IDENTITIES = torch.load(
        args.output / CACHE_FILE_NAME, mmap=True, weights_only=False
    )
    model = build_row_model(cfg).train()
    optimizer = build_adamw(model, LEARNING_RATE, cfg.SOLVER.WEIGHT_DECAY, max_grad_norm=5.0)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LEARNING_RATE, args.iterations, pct_start=0.1, cycle_momentum=False
    )
    device_type = model.device.type
    for indices in np.random.randint(len(clips), size=(args.iterations, args.batch_size)):
        with torch.autocast(device_type, torch.bfloat16, has_bfloat16(device_type)):
            losses = CachedClipBatch(model, [clips[i] for i in indices]).compute_losses()
        optimizer.zero_grad()
        sum(losses.values()).backward()
        optimizer.step()
        scheduler.step()
    heads = {
        name: value.half().cpu()
        for name, value in model.state_dict().items()
        if not name.startswith((*DENSE_MODULES, "identity_loss."))
    }
    save_tensors(get_heads_path(args, row), heads)


def load_row_predictor(args: argparse.Namespace, row: str) -> Predictor:
    model = build_row_model(cfg := create_config(row, args.device))
    model.load_state_dict(torch.load(get_heads_path(args, row)), strict=False)
    return build_predictor(cfg, model, "torch")


def track_rows(args: argparse.Namespace, sequences: dict) -> dict[tuple[str, float, str], object]:
    """Return the result on one scene for each row, gamma and detector."""
    shipped, results = load_predictor(device=args.device), {}
    cache = FeatureCache.read(shipped, create_sequence_source(next(iter(sequences.values()))))
    shipped.run_backbone(cache.frames, with_rpn=True)
    for row in ROWS:
        predictor = load_row_predictor(args, row)
        for gamma in GAMMAS:
            variant = predictor.with_options(["MODEL.MATCHER.THRESHOLD", gamma])
            options = parse_arguments([str(args.split)])
            for detector, result in track_scene(variant, cache, sequences, options):
                results[row, gamma, detector] = result
    return results


def score_rows(scenes: list[dict]) -> list[list]:
    """Return each row's name, best gamma and `METRICS`, which are means over the detectors."""
    scores = defaultdict(list)
    for row, gamma, detector in scenes[0]:
        combined = compute_scores([scene[row, gamma, detector] for scene in scenes])[COMBINED]
        scores[row, gamma].append([combined[metric] for metric in METRICS])
    means = {key: np.mean(values, axis=0).round(2).tolist() for key, values in scores.items()}
    best_gammas = {row: max(GAMMAS, key=lambda gamma: means[row, gamma]) for row in ROWS}
    return [[row, gamma, *means[row, gamma]] for row, gamma in best_gammas.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("output", type=Path)
    add("--split", type=Path, help="score the rows on it, and write OUTPUT/ablations.csv")
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    add("--clips", type=int, default=600, help="cached clips, of 1.8 MB each")
    add("--batch-size", type=int, default=2, help="clips in an iteration")
    add("--iterations", type=int, default=700)
    add("--workers", type=int, default=os.process_cpu_count(), help="concurrent processes")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    pending_rows = [row for row in ROWS if not get_heads_path(args, row).exists()]
    if pending_rows:
        cache_clips(args)
    with ProcessPoolExecutor(
        args.workers, get_context("spawn"), torch.set_num_threads, (1,)
    ) as pool:
        list(pool.map(partial(train_heads, args), pending_rows))
        (args.output / CACHE_FILE_NAME).unlink(missing_ok=True)
        if args.split is None:
            return
        rows = score_rows(list(pool.map(partial(track_rows, args), group_by_scene(args.split))))
    headers = ["row", "gamma", *METRICS]
    with (args.output / "ablations.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([headers, *rows])
    print(tabulate(rows, headers, "pipe", floatfmt=("", ".2f", *[".1f"] * len(METRICS))))


if __name__ == "__main__":
    main()
