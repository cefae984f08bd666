"""
AP50 of the builtin detector, or of another, on the held-out photos. Each photo is scaled into a
1088x608 frame, as a video's frames are.

    python benchmarks/detection.py lite_voc_val lite_visdrone_val
"""

import argparse
import io
from collections.abc import Callable
from contextlib import redirect_stdout

import cv2
import numpy as np
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from tabulate import tabulate

from utmtrack.cli.options import add_model_options, load_predictor, parse_count
from utmtrack.data.datasets import catalog
from utmtrack.inference.detectors import build_detector
from utmtrack.inference.predictor import Predictor
from utmtrack.io.images import read_image, resize_image
from utmtrack.tracking.image_branch import NetworkImageBranch
from utmtrack.tracking.options import TrackerOptions

FRAME_SIZE = (608, 1088)
CLASS_NAMES = ["person", "car", "bus", "truck", "motorcycle", "bicycle"]
# AP needs the low scores that tracking discards.
LOW_THRESHOLDS = ["TRACKER.RPN_SCORE", 0.15, "TRACKER.RPN_ODDS", 4.0]

# Maps a frame to its boxes (N, 4), scores (N,) and class names.
type Detect = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, list[str]]]


def create_detector(predictor: Predictor, name: str) -> Detect:
    if name != "builtin":
        detector = build_detector(name, predictor, ["all"])

        def run_external(frame: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[str]]:
            instances = detector(frame)
            names = [detector.class_names[index] for index in instances.pred_classes]
            return instances.pred_boxes.tensor.numpy(), instances.scores.numpy(), names

        return run_external

    predictor = predictor.with_options(LOW_THRESHOLDS)
    branch = NetworkImageBranch(predictor, TrackerOptions.from_config(predictor.cfg))
    no_tracklets = np.zeros((0, 4)), np.zeros(0, np.int64)
    classes = np.arange(len(predictor.class_names))

    @torch.inference_mode()
    def run_builtin(frame: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[str]]:
        preprocessed = predictor.preprocess(frame)
        found, _ = branch.detect_objects(preprocessed, *no_tracklets, classes)
        names = [predictor.class_names[index] for index in found.classes]
        return found.boxes / preprocessed.scale, found.scores, names

    return run_builtin


def measure_average_precision(detect: Detect, dataset: str, count: int | None) -> dict[str, float]:
    """Return the AP50 of each class of `CLASS_NAMES` that `count` photos of `dataset` have."""
    records, names = catalog.get_records(dataset), catalog.get_class_names(dataset)
    records = records[:: max(len(records) // (count or len(records)), 1)][:count]
    ground_truth, results = [], []

    def create_row(image_id: int, name: str, box: np.ndarray, **fields: float) -> dict:
        bbox = [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()]
        row = {"image_id": image_id, "category_id": CLASS_NAMES.index(name), "bbox": bbox}
        return row | {"area": bbox[2] * bbox[3]} | fields

    for image_id, record in enumerate(records):
        image = read_image(record["file_name"])
        scale = min(np.divide(FRAME_SIZE, image.shape[:2]))
        height, width = size = [round(side * scale) for side in image.shape[:2]]
        margins = 0, FRAME_SIZE[0] - height, 0, FRAME_SIZE[1] - width
        frame = cv2.copyMakeBorder(resize_image(image, *size), *margins, cv2.BORDER_CONSTANT)
        for box, score, name in zip(*detect(frame), strict=True):
            if name in CLASS_NAMES:
                box = box.clip(0, [width, height] * 2) / scale
                results.append(create_row(image_id, name, box, score=float(score)))
        for a in record["annotations"]:
            # An ignore region applies to all classes.
            for name in CLASS_NAMES if a["iscrowd"] else {names[a["category_id"]]} & {*CLASS_NAMES}:
                fields = {"id": len(ground_truth) + 1, "iscrowd": a["iscrowd"]}
                ground_truth.append(create_row(image_id, name, np.array(a["bbox"]), **fields))

    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": index} for index in range(len(records))],
        "categories": [{"id": index} for index in range(len(CLASS_NAMES))],
        "annotations": ground_truth,
    }
    with redirect_stdout(io.StringIO()):
        coco.createIndex()
        evaluation = COCOeval(coco, coco.loadRes(results), "bbox")
        parameters = evaluation.params
        parameters.iouThrs, parameters.maxDets, parameters.areaRng = [0.5], [500], [[0, np.inf]]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = 100 * evaluation.eval["precision"][0, :, :, 0, 0].mean(axis=0)
    return {name: value for name, value in zip(CLASS_NAMES, precision, strict=True) if value >= 0}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--detector", default="builtin")
    parser.add_argument("--count", type=parse_count, help="photos of each dataset, evenly spaced")
    add_model_options(parser)
    args = parser.parse_args()
    detect = create_detector(load_predictor(args), args.detector)
    rows = [
        {"dataset": name} | measure_average_precision(detect, name, args.count)
        for name in args.datasets
    ]
    print(tabulate(rows, "keys", "pipe", floatfmt=".1f"))
