"""
Run one peer on one video and print the seconds that it took. `speed.py` calls this with the Python
of the peers' own environment, so it imports nothing from UTM.

    peers.py LINKER FRAMES FPS DETECTIONS RESULT
    peers.py yolo VIDEO HEIGHT WIDTH PRECISION DIRECTORY
    peers.py osnet CROPS.npy   (replaces the BGR crops by their embeddings)

Of a linker only the update is timed. YOLO is timed from the video on. It runs on PyTorch where
PRECISION is half, and is otherwise exported to OpenVINO in int8, in DIRECTORY.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch

# Rows of x1, y1, x2, y2, score, class and a frame in; rows of x1, y1, x2, y2, id out.
Update = Callable[[np.ndarray, np.ndarray], np.ndarray]


def build_bytetrack(fps: float) -> Update:
    from supervision import Detections
    from trackers import ByteTrackTracker

    tracker = ByteTrackTracker(frame_rate=fps)

    def update(rows: np.ndarray, _: np.ndarray) -> np.ndarray:
        tracks = tracker.update(Detections(rows[:, :4], confidence=rows[:, 4]))
        if len(tracks) == 0:
            return np.empty((0, 5))
        return np.column_stack([tracks.xyxy, tracks.tracker_id])[tracks.tracker_id != -1]

    return update


def build_occluboost(fps: float) -> Update:
    import boxmot
    from boxmot.trackers.specs import TrackerSpec

    tracker = boxmot.create_tracker(TrackerSpec("occluboost", options=(("use_embeddings", True),)))
    tracker._reid_weights = Path(os.environ["OSNET_WEIGHTS"])
    if torch.cuda.is_available():
        tracker._reid_device, tracker._reid_half = "cuda:0", True
    return lambda rows, frame: np.reshape(tracker.update(rows, frame), (-1, 8))[:, :5]


def build_tracktrack(fps: float) -> Update:
    from ultralytics.engine.results import Boxes
    from ultralytics.trackers.track_tracker import TRACKTRACK
    from ultralytics.utils import YAML, IterableSimpleNamespace
    from ultralytics.utils.checks import check_yaml

    tracker = TRACKTRACK(IterableSimpleNamespace(**YAML.load(check_yaml("tracktrack.yaml"))))

    def update(rows: np.ndarray, frame: np.ndarray) -> np.ndarray:
        return np.reshape(tracker.update(Boxes(rows, frame.shape[:2]), frame), (-1, 8))[:, :5]

    return update


LINKERS = {
    "bytetrack": build_bytetrack,
    "occluboost-osnet": build_occluboost,
    "tracktrack": build_tracktrack,
}


def time_linker(peer: str, fps: float, frames: str, detections: Path, result: Path) -> float:
    """`frames` is a directory of images or, for ByteTrack, the number of frames."""
    update = LINKERS[peer](fps)
    paths = [None] * int(frames) if peer == "bytetrack" else sorted(Path(frames).iterdir())
    numbers, _, left, top, width, height, scores = np.loadtxt(
        detections, delimiter=",", usecols=range(7), unpack=True
    )
    if scores.min() < 0:  # DPM; the peers need probabilities
        scores = 1 / (1 + np.exp(-3 * scores - 0.3))
    rows = np.stack([left, top, left + width, top + height, scores, 0 * scores], 1, dtype="f4")
    durations = []
    with result.open("w") as file:
        for number, path in enumerate(paths, 1):
            arguments = rows[numbers == number], path and cv2.imread(str(path))
            started = time.perf_counter()
            tracks = update(*arguments)
            durations.append(time.perf_counter() - started)
            for x1, y1, x2, y2, track_id in tracks:
                file.write(f"{number},{track_id:.0f},{x1},{y1},{x2 - x1},{y2 - y1},1,-1,-1,-1\n")
    # The first update loads weights.
    return np.mean(durations[1:]) * len(durations)


def export_yolo(video: Path, size: tuple[int, int], directory: Path) -> Path:
    from ultralytics import YOLO

    os.chdir(directory)
    exported = Path("int8_openvino_model")
    if not exported.exists():
        Path("images").mkdir(exist_ok=True)
        cv2.imwrite("images/1.jpg", cv2.VideoCapture(str(video)).read()[1])
        Path("calibration.yaml").write_text(
            f"{{path: {Path.cwd()}, train: images, val: images, names: [person]}}"
        )
        options = {"format": "openvino", "imgsz": size, "quantize": 8, "data": "calibration.yaml"}
        Path(YOLO("yolo26n.yaml").export(**options)).rename(exported)
    return exported


def time_yolo(video: Path, size: tuple[int, int], precision: str, directory: Path) -> float:
    from ultralytics import YOLO

    options = {"imgsz": size, "tracker": "bytetrack.yaml", "verbose": False}
    if precision == "half":
        model, options["quantize"] = YOLO("yolo26n.yaml"), 16
    else:
        model = YOLO(export_yolo(video, size, directory), task="detect")
    model.track(np.zeros((1080, 1920, 3), np.uint8), **options)
    started = time.perf_counter()
    for _ in model.track(video, stream=True, **options):
        pass
    return time.perf_counter() - started


@torch.inference_mode()
def embed_crops(path: Path) -> None:
    from boxmot.reid.backbones.families.osnet.variants import osnet_x0_25

    weights = torch.load(os.environ["OSNET_WEIGHTS"])
    model = osnet_x0_25(num_classes=len(weights["classifier.bias"]), pretrained=False).eval()
    model.load_state_dict(weights)
    pixels = torch.from_numpy(np.load(path)).flip(3) / 255 - torch.tensor([0.485, 0.456, 0.406])
    batches = (pixels / torch.tensor([0.229, 0.224, 0.225])).permute(0, 3, 1, 2).split(8)
    np.save(path, torch.nn.functional.normalize(torch.cat(list(map(model, batches)))).numpy())


if __name__ == "__main__":
    peer, *arguments = sys.argv[1:]
    if peer == "osnet":
        embed_crops(Path(arguments[0]))
    elif peer == "yolo":
        video, height, width, precision, directory = arguments
        print(
            time_yolo(Path(video).absolute(), (int(height), int(width)), precision, Path(directory))
        )
    else:
        frames, fps, detections, result = arguments
        print(time_linker(peer, float(fps), frames, Path(detections), Path(result)))
