"""
Count the PyTorch operations and the host-device synchronizations of a tracking step, on the tests'
mock GPU: `PYTHONPATH=tests python benchmarks/operations.py`.
"""

import copy

import numpy as np
import torch
from tabulate import tabulate

from costs import create_box_grid, read_demo_image
from other_device import DEVICE, OtherDevice
from utmtrack import Tracker
from utmtrack.inference.build import build_predictor, load_predictor

SIZE = (480, 640)
# The name, the number of supplied boxes (0: the builtin detector) and the keyframe interval.
STEPS = [
    ("keyframe, 3 supplied boxes", 3, 0.0),
    ("keyframe, 30 supplied boxes", 30, 0.0),
    ("keyframe, builtin", 0, 0.0),
    ("between keyframes", 30, 1e6),
]


@torch.inference_mode()
def count_operations(box_count: int, interval: float) -> tuple[int, int]:
    """Return the operations and the synchronizations of the third step."""
    options = ["TRACKER.REPORT_THRESHOLD", 0.0, "TRACKER.MAX_UNCERTAINTY", np.inf]
    options += ["TRACKER.LOOK_SECONDS", interval, "TRACKER.BUILTIN_SECONDS", interval]
    predictor, image = load_predictor(None, "cpu", "torch", options), read_demo_image(SIZE)
    rows = np.c_[create_box_grid(box_count, SIZE), [0.9] * box_count] if box_count else None
    with OtherDevice():
        predictor = build_predictor(predictor.cfg, copy.deepcopy(predictor.model).to(DEVICE))
        tracker = Tracker(predictor, detector=None if box_count else "builtin")
    for _ in range(3):
        with OtherDevice() as counter:
            tracker.update(image, rows)
    return counter.operation_count, len(counter.synchronizations)


if __name__ == "__main__":
    rows = [(name, *count_operations(*arguments)) for name, *arguments in STEPS]
    print(tabulate(rows, ("step", "operations", "synchronizations"), "pipe"))
