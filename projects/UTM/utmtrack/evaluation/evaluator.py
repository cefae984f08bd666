"""The evaluator for Detectron2's `inference_on_dataset`."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from detectron2.evaluation import DatasetEvaluator
from detectron2.structures import BoxMode
from detectron2.utils import comm

from ..data.datasets.catalog import get_class_names
from ..io.files import write_atomically
from ..io.ground_truth import GroundTruth, read_ground_truth
from ..io.mot_format import MotTable, format_rows, read_table
from .metrics import COMBINED, Comparison, compute_scores, format_table

logger = logging.getLogger(__name__)


class _FrameResult(NamedTuple):
    record: dict[str, Any]
    text: str  # MOTChallenge result lines
    labels: list[str]  # the class name of each line, if classes are scored separately


class TrackingEvaluator(DatasetEvaluator):
    """
    Writes a MOTChallenge result file for each video and scores the processed frames that have
    ground truth. Each output has `instances` with `pred_boxes`, `scores`, `pred_classes` and `ID`.
    """

    def __init__(
        self, output_dir: str | Path, dataset_name: str = "", class_names: Sequence[str] = ()
    ) -> None:
        """
        Args:
            output_dir: the directory for the result files.
            dataset_name: the evaluated dataset, whose metadata names its classes.
            class_names: the names that `pred_classes` indexes. With these and `dataset_name`,
                each class is scored separately, unless both have a single class.
        """
        self.output_dir = Path(output_dir)
        self.dataset_name = dataset_name
        self.class_names = list(class_names) if dataset_name else []
        self.reset()

    def reset(self) -> None:
        self._videos: dict[str, list[_FrameResult]] = defaultdict(list)

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for record, output in zip(inputs, outputs, strict=True):
            tracks, names = output["instances"], self.class_names
            text = format_rows(record["frame"], tracks.ID, tracks.pred_boxes.tensor, tracks.scores)
            labels = [names[index] for index in tracks.pred_classes.tolist()] if names else []
            result = _FrameResult(record | {"image": None}, text, labels)
            self._videos[record["video"]].append(result)

    def evaluate(self) -> dict[str, dict[str, float]]:
        """Return the combined scores as "tracking", and those of each class as "tracking/NAME"."""
        shards = comm.gather(dict(self._videos))
        if not comm.is_main_process():
            return {}
        videos = {name: frames for shard in shards for name, frames in shard.items()}
        gt_names = get_class_names(self.dataset_name) if self.dataset_name else []
        is_per_class = self.class_names and max(len(self.class_names), len(gt_names)) > 1

        comparisons = []
        for name, frames in sorted(videos.items()):
            frames.sort(key=lambda frame: frame.record["frame"])
            path = self.output_dir / f"{name}.txt"
            write_atomically(path, "".join(frame.text for frame in frames).encode())
            if "annotations" not in frames[0].record:
                continue
            results = read_table(path)
            if is_per_class:
                results = results.with_class_labels([n for frame in frames for n in frame.labels])
            ground_truth = _build_ground_truth([frame.record for frame in frames], gt_names)
            comparisons.append(Comparison(name, ground_truth, results))
        logger.info(f"Wrote the tracks of {len(videos)} videos to {self.output_dir}")
        if not comparisons:
            return {}
        scores = compute_scores(comparisons)
        logger.info("\n" + format_table(scores))
        return {
            name.replace(COMBINED, "tracking", 1): row
            for name, row in scores.items()
            if name.partition("/")[0] == COMBINED
        }


def _build_ground_truth(records: list[dict[str, Any]], class_names: list[str]) -> GroundTruth:
    """Return the ground truth of one video's `records`. `class_names` may be empty."""
    first = records[0]
    if "ground_truth_file" in first:
        # MOTChallenge's rules need rows and flags that the annotations omit.
        ground_truth = read_ground_truth(Path(first["ground_truth_file"]), first["video"])
        table = ground_truth.table.convert_to_pixels((first["height"], first["width"]))
        frames = [record["frame"] for record in records]
        return replace(ground_truth, table=table)[np.isin(table.frames, frames)]

    ids: dict[Any, int] = {}  # COCO's track ids may be strings
    rows = [
        (
            record["frame"],
            ids.setdefault(annotation.get("track_id"), len(ids)),
            *BoxMode.convert(annotation["bbox"], annotation["bbox_mode"], BoxMode.XYWH_ABS),
            not annotation.get("iscrowd"),
            annotation["category_id"] if class_names else 0,
        )
        for record in records
        for annotation in record["annotations"]
    ]
    values = np.array(rows, float).reshape(-1, 8)
    is_crowd = values[:, 6] == 0
    return GroundTruth(
        MotTable(Path(), values, np.arange(len(values))),
        class_names or ["object"],
        classes=np.where(is_crowd, -1, values[:, 7]).astype(int),
        visibility=np.ones(len(values)),
        is_distractor=np.zeros(len(values), bool),
        is_ignored=is_crowd,
        is_crowd=is_crowd,
    )
