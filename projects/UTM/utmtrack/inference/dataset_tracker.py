from typing import Any

from ..errors import InputError
from .detectors import BUILTIN
from .predictor import Predictor
from .tracker import Tracker


class DatasetTracker:
    """
    The model argument of Detectron2's `inference_on_dataset`: it maps the batches of a
    `VideoLoader` to tracks, with a new `Tracker` for each video.

    Args:
        predictor: a tracker's `network`. Its `TEST.PUBLIC_DETECTIONS` selects the dataset's
            detections or the builtin detector.
    """

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.is_public = predictor.cfg.TEST.PUBLIC_DETECTIONS
        self.video, self.frame = None, 0

    def __call__(self, inputs: list[dict[str, Any]]) -> list[dict[str, Any]]:
        (record,) = inputs
        if self.is_public:
            check_public_detections(record)
        if record["video"] != self.video or record["frame"] <= self.frame:
            self.tracker = (
                Tracker(self.predictor)
                if self.is_public
                else Tracker(self.predictor, detector=BUILTIN, detect_every=1, classes=["all"])
            )
        self.video, self.frame = record["video"], record["frame"]
        timestamp = (self.frame - 1) / record["fps"]  # labelled frames need not be consecutive
        detections = record["detections"] if self.is_public else None
        return [{"instances": self.tracker.update(record["image"], detections, timestamp)}]


def check_public_detections(record: dict[str, Any]) -> None:
    """Raise `InputError` if the frame `record` cannot be tested in public mode."""
    if "detections" not in record:
        raise InputError(f"{record['video']} has no det/det.txt; set TEST.PUBLIC_DETECTIONS False")
