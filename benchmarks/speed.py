"""
Time UTM beside its peers, alternating scene by scene, and score what each wrote.

    OSNET_WEIGHTS=osnet_x0_25_msmt17.pt python benchmarks/speed.py datasets/lite/val PEER_PYTHON OUT
"""

import argparse
import json
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import starmap
from pathlib import Path

import av
import cv2
import numpy as np
from detectron2.structures import Instances
from tabulate import tabulate

from utmtrack import Tracker, read_video
from utmtrack.evaluation.metrics import COMBINED, compute_scores, read_comparisons
from utmtrack.inference.detectors import BUILTIN, build_detector
from utmtrack.inference.predictor import Predictor
from utmtrack.io.detection_file import DetectionFile
from utmtrack.io.image_size import read_image_size
from utmtrack.io.images import read_image
from utmtrack.io.mot_format import format_rows
from utmtrack.io.sequence import Sequence, find_sequences
from utmtrack.io.sources import VideoFile
from utmtrack.pipeline.runner import JobRunner

DETR = "facebook/detr-resnet-50"
PARTS = ("step", "fast", "boxes", "builtin", "detr")
# What was run and on which boxes, the seconds that it took, and its result file if it has one.
Timings = Iterator[tuple[str, str, float, Path | None]]


def format_tracks(number: int, tracks: Instances) -> str:
    return format_rows(number, tracks.ID, tracks.pred_boxes.tensor, tracks.scores)


def read_with_opencv(path: Path) -> Iterator[tuple[np.ndarray, None]]:
    video = cv2.VideoCapture(str(path))
    while (frame := video.read()[1]) is not None:
        yield frame, None


def run_peer(peer_python: str, *arguments: object) -> float:
    """Run `peers.py` and return the seconds that it reports."""
    command = [peer_python, Path(__file__).with_name("peers.py"), *map(str, arguments)]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()[-1])


class Benchmark:
    def __init__(self, peer_python: str, output: Path, class_name: str = "person") -> None:
        self.run_peer = partial(run_peer, peer_python)
        self.output, self.classes = output, [class_name]
        self.network = Tracker().network

    @cached_property
    def networks(self) -> dict[str, Predictor]:
        presets = {f"UTM, {name}": Tracker(preset=name).network for name in ("fast", "accurate")}
        return {"UTM": self.network, **presets, "DMAN": Tracker("dman").network}

    def get_path(self, run: str, name: str) -> Path:
        (self.output / run).mkdir(parents=True, exist_ok=True)
        return self.output / run / name

    def time_step(self, sequence: Sequence) -> Timings:
        """`Tracker.update` beside the peers' update, on the sequence's own detections."""
        yield from self.time_updates(sequence, *self.networks)
        yield from self.time_peers(sequence, "occluboost-osnet", "tracktrack", "bytetrack")

    def time_fast(self, sequence: Sequence) -> Timings:
        """Only the fast preset and the fastest peer that uses images."""
        yield from self.time_updates(sequence, "UTM, fast")
        yield from self.time_peers(sequence, "tracktrack")

    def time_updates(self, sequence: Sequence, *network_names: str) -> Timings:
        boxes = sequence.name.rsplit("-", 1)[1]
        detections = DetectionFile(sequence.detection_file, self.network.class_names, ())
        frames = list(map(read_image, sequence.images))
        for name in network_names:
            network = self.networks[name]
            Tracker(network).update(frames[0], detections[1])  # compiles
            tracker, seconds = Tracker(network, fps=sequence.fps), 0.0
            with (result := self.get_path(name, f"{sequence.name}.txt")).open("w") as file:
                for number, frame in enumerate(frames, 1):
                    rows, started = detections[number], time.perf_counter()
                    outputs = tracker.update(frame, rows)
                    seconds += time.perf_counter() - started
                    file.write(format_tracks(number, outputs))
            yield name, boxes, seconds, result

    def time_boxes(self, sequence: Sequence) -> Timings:
        """`Tracker.update` without images beside ByteTrack's update."""
        detections = DetectionFile(sequence.detection_file, self.network.class_names, ())
        tracker = Tracker(fps=sequence.fps, image_size=read_image_size(sequence))
        started = time.perf_counter()
        outputs = [tracker.update(None, detections[i + 1]) for i in range(sequence.length)]
        seconds = time.perf_counter() - started
        result = self.get_path("boxes-only", f"{sequence.name}.txt")
        result.write_text("".join(starmap(format_tracks, enumerate(outputs, 1))))
        yield "UTM, boxes only", sequence.name.rsplit("-", 1)[1], seconds, result
        yield from self.time_peers(sequence, "bytetrack")

    def time_peers(self, sequence: Sequence, *peers: str) -> Timings:
        boxes = sequence.name.rsplit("-", 1)[1]
        for peer in peers:
            result = self.get_path(peer, f"{sequence.name}.txt")
            frames = sequence.length if peer == "bytetrack" else sequence.images[0].parent
            yield (
                peer,
                boxes,
                self.run_peer(peer, frames, sequence.fps, sequence.detection_file, result),
                result,
            )

    def time_builtin(self, sequence: Sequence) -> Timings:
        video = self.encode_video(sequence)
        yield "UTM", "builtin", *self.run_command(video, "builtin", BUILTIN)
        yield "UTM, fast", "builtin", *self.run_command(video, "builtin-fast", BUILTIN, "UTM, fast")
        yield (
            "UTM --video",
            "builtin",
            *self.run_command(video, "video", BUILTIN, formats=("mot", "video")),
        )
        yield "UTM from Python", "builtin", *self.run_loop(video, "builtin-python", BUILTIN)
        yield (
            "UTM from OpenCV",
            "builtin",
            *self.run_loop(video, "builtin-cv2", BUILTIN, read_with_opencv),
        )
        size = self.network.cfg.INPUT.MIN_SIZE_TEST, self.network.cfg.INPUT.MAX_SIZE_TEST
        precision = "half" if self.network.device.type == "cuda" else "int8"
        seconds = self.run_peer("yolo", video.path, *size, precision, self.output)
        yield f"yolo26n, {precision} + bytetrack", "untrained", seconds, None

    def time_detr(self, sequence: Sequence) -> Timings:
        video, detector = (
            self.encode_video(sequence),
            build_detector(DETR, self.network, self.classes),
        )
        yield "UTM", "DETR", *self.run_command(video, "detr", DETR)
        yield "UTM, fast", "DETR", *self.run_command(video, "detr-fast", DETR, "UTM, fast")
        yield "UTM from Python", "DETR", *self.run_loop(video, "detr-python", DETR)
        detector(next(video.read_frames()).image)
        started, outputs = (
            time.perf_counter(),
            [detector(frame.image) for frame in video.read_frames()],
        )
        seconds = time.perf_counter() - started
        (detections := self.get_path("detr-detections", f"{video.name}.txt")).write_text(
            "".join(
                format_rows(number, np.full(len(x), -1), x.pred_boxes.tensor, x.scores)
                for number, x in enumerate(outputs, 1)
            )
        )
        result = self.get_path("detr-bytetrack", f"{video.name}.txt")
        seconds += self.run_peer("bytetrack", sequence.length, sequence.fps, detections, result)
        yield "bytetrack", "DETR", seconds, result

    def run_command(
        self,
        video: VideoFile,
        run: str,
        detector: str,
        network_name: str = "UTM",
        formats: tuple[str, ...] = ("mot",),
    ) -> tuple[float, Path]:
        """What `utm track` does from video file to result file, once its models are loaded."""
        runner = JobRunner(
            self.networks[network_name],
            self.output / run,
            formats,
            detector=detector,
            classes=self.classes,
            overwrite=True,
        )
        Tracker(runner.predictor, detector=runner.loaded_detector).update(
            next(video.read_frames()).image
        )
        started = time.perf_counter()
        assert runner.run([video])
        return time.perf_counter() - started, self.get_path(run, f"{video.name}.txt")

    def run_loop(
        self, video: VideoFile, run: str, detector: str, read: Callable = read_video
    ) -> tuple[float, Path]:
        """The same job as a user's own loop around `Tracker.update`."""
        tracker = Tracker(self.network, fps=video.fps, detector=detector, classes=self.classes)
        tracker.update(next(video.read_frames()).image)
        tracker.reset()
        started = time.perf_counter()
        with (result := self.get_path(run, f"{video.name}.txt")).open("w") as file:
            for number, (frame, seconds) in enumerate(read(video.path), 1):
                file.write(format_tracks(number, tracker.update(frame, timestamp=seconds)))
        return time.perf_counter() - started, result

    def encode_video(self, sequence: Sequence) -> VideoFile:
        path = self.get_path("videos", f"{sequence.name.rsplit('-', 1)[0]}.mp4")
        if not path.exists():
            with av.open(path, "w") as file:
                stream = file.add_stream(
                    "libx264", round(sequence.fps), {"preset": "veryfast", "crf": "20"}
                )
                codec = stream.codec_context
                # H.264 with subsampled chroma needs even sides.
                codec.height, codec.width = (side // 2 * 2 for side in read_image_size(sequence))
                for image_path in sequence.images:
                    image = read_image(image_path)[: codec.height, : codec.width].copy()
                    file.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="bgr24")))
                file.mux(stream.encode())
        return VideoFile(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", type=Path)
    parser.add_argument("peer_python")
    parser.add_argument("output", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=1, help="the fastest of them counts")
    parser.add_argument("--class-name", default="person", help="for builtin and DETR")
    args = parser.parse_args()
    benchmark = Benchmark(args.peer_python, args.output, args.class_name)
    sequences = find_sequences(args.split)
    scenes = {sequence.name.rsplit("-", 1)[0]: sequence for sequence in sequences}.values()

    for part in args.parts:
        runs = defaultdict(list)
        for sequence in sequences if part in ("step", "fast", "boxes") else scenes:
            rounds = [
                list(getattr(benchmark, f"time_{part}")(sequence)) for _ in range(args.rounds)
            ]
            for timings in zip(*rounds, strict=True):
                tracker, boxes, seconds, result = min(timings)
                runs[tracker, boxes].append((sequence, seconds, result))
        rows = []
        for (tracker, boxes), results in runs.items():
            comparisons = [
                read_comparisons(s.directory, result)[0] for s, _, result in results if result
            ]
            frames, seconds = np.sum([(s.length, seconds) for s, seconds, _ in results], axis=0)
            hota = compute_scores(comparisons)[COMBINED]["HOTA"] if comparisons else None
            rows.append(
                {"tracker": tracker, "boxes": boxes, "ms": 1000 * seconds / frames, "HOTA": hota}
            )
        (args.output / f"{part}.json").write_text(json.dumps(rows))
        print(f"\n{part}\n{tabulate(rows, 'keys', 'pipe', floatfmt='.1f')}", flush=True)


if __name__ == "__main__":
    main()
