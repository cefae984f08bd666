"""
What IAFE and message passing do to one step, without tracking. Each visible object of a frame is a
tracklet in the next, and the ground-truth boxes there are the detections.

    python benchmarks/ablation_probes.py output/ablations datasets/lite/val-6fps
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate

from ablations import load_row_predictor
from accuracy import group_by_scene
from utmtrack.inference.build import load_predictor
from utmtrack.inference.utm_predictor import UTMPredictor
from utmtrack.io.ground_truth import read_ground_truth
from utmtrack.io.sources import create_sequence_source
from utmtrack.pipeline.feature_cache import FeatureCache
from utmtrack.structures.boxes import compute_iou
from utmtrack.tracking.frame import PreprocessedFrame

ROWS = ("full, seed 1", "without IAFE", "Type 2 messages")
MIN_VISIBILITY = 0.3


@torch.inference_mode()
def probe_step(
    predictor: UTMPredictor, frames: list[PreprocessedFrame], boxes: list[np.ndarray]
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each measure's name and values (N,), for N objects with `boxes` in two `frames`."""
    (last_boxes, gt_boxes), count = boxes, len(boxes[0])
    no_tracklets = last_boxes[:0], predictor.create_memory_bank().roi_features
    embeddings, roi_features = predictor.embed(frames[0], last_boxes, *no_tracklets)
    outputs = predictor.run_heads(frames[1], gt_boxes, last_boxes, roi_features)
    iou = compute_iou(gt_boxes, last_boxes)
    yield "IoU of the last box", iou.diagonal()
    yield "IoU of the refined last box", compute_iou(gt_boxes, outputs.boxes[:count]).diagonal()
    yield "IoU of the refined true box", compute_iou(gt_boxes, outputs.boxes[count:]).diagonal()
    yield "tracklets that score over 0.5", outputs.scores[:count] > 0.5
    nodes = torch.from_numpy(outputs.embeddings[count:]), torch.from_numpy(embeddings)
    updated = predictor.matcher.message_passing(*nodes, torch.from_numpy(iou).float())
    for suffix, (detections, tracklets) in (("", nodes), (", after messages", updated)):
        cosines = (detections @ tracklets.T).numpy()
        yield f"cosine to the own tracklet{suffix}", cosines.diagonal()
        yield f"cosine to the nearest other{suffix}", (cosines - 2 * np.eye(count)).max(axis=1)
        yield f"rank-1 accuracy{suffix}", cosines.argmax(axis=1) == np.arange(count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="of ablations.py")
    parser.add_argument("split", type=Path)
    parser.set_defaults(device="cpu")
    args = parser.parse_args()
    shipped, values = load_predictor(device="cpu"), defaultdict(lambda: defaultdict(list))
    predictors = {row: load_row_predictor(args, row) for row in ROWS}
    for sequences in group_by_scene(args.split):
        sequence = next(iter(sequences.values()))
        cache = FeatureCache.read(shipped, create_sequence_source(sequence))
        shipped.run_backbone(cache.frames, with_rpn=True)
        truth = read_ground_truth(sequence.ground_truth_file, sequence.name)
        objects = truth.table[(truth.classes >= 0) & (truth.visibility > MIN_VISIBILITY)]
        for frames, numbers in zip(pairwise(cache.frames), pairwise(cache.numbers), strict=True):
            tables = [objects[objects.frames == number] for number in numbers]
            ids, *indices = np.intersect1d(tables[0].ids, tables[1].ids, return_indices=True)
            if len(ids) < 2:
                continue
            boxes = [t.boxes[i] * frames[0].scale for t, i in zip(tables, indices, strict=True)]
            for row, predictor in predictors.items():
                for name, step_values in probe_step(predictor, frames, boxes):
                    values[name][row].extend(step_values)
    rows = [[name, *map(np.mean, by_row.values())] for name, by_row in values.items()]
    print(tabulate(rows, ("mean", *ROWS), "pipe", floatfmt=".3f"))


if __name__ == "__main__":
    main()
