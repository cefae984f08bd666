"""
Measure UTM on a GPU: one file and 32 files beside half-precision nano YOLO with ByteTrack, the
GPU's utilization in training, and the difference in HOTA from the CPU.

    python benchmarks/gpu.py datasets/lite/mot17-val PEER_PYTHON OUT
"""

import argparse
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from detectron2.engine.hooks import CallbackHook

from accuracy import measure_accuracy
from speed import Benchmark, run_peer
from utmtrack import Tracker, model_zoo
from utmtrack.engine.trainer import Trainer
from utmtrack.io.sequence import find_sequences
from utmtrack.io.sources import VideoFile
from utmtrack.pipeline.runner import JobRunner

STREAM_COUNT = 32
TRAINING_ITERATIONS = 100  # the second half is measured


def time_utm(directory: Path) -> float:
    """Return the seconds that `utm track` takes for the videos of `directory`, once warm."""
    videos = [VideoFile(path) for path in sorted(directory.glob("*.mp4"))]
    runner = JobRunner(Tracker().network, directory / "results", overwrite=True)
    assert runner.run(videos[:1])
    started = time.perf_counter()
    assert runner.run(videos)
    return time.perf_counter() - started


def time_peer(peer_python: str, directory: Path) -> float:
    cfg = model_zoo.get_config("utm-lite")
    arguments = directory, cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST, "half", directory
    return run_peer(peer_python, "yolo", *arguments)


def compare_throughput(args: argparse.Namespace, file_count: int, process_count: int) -> None:
    """Divide copies of the split's first video among processes, which all start together."""
    sequence = find_sequences(args.split)[0]
    video = Benchmark(args.peer_python, args.output).encode_video(sequence)
    directories = [args.output / f"{file_count}-files" / str(i) for i in range(process_count)]
    for index in range(file_count):
        (directory := directories[index % process_count]).mkdir(parents=True, exist_ok=True)
        (path := directory / f"{index}.mp4").unlink(missing_ok=True)
        path.symlink_to(video.path.absolute())
    rates = []
    for function in (time_utm, partial(time_peer, args.peer_python)):
        with ProcessPoolExecutor(process_count, get_context("spawn")) as pool:
            rates.append(file_count * len(sequence.images) / max(pool.map(function, directories)))
    print(
        f"{file_count} files in {process_count} processes: UTM {rates[0]:.0f} frames/s, "
        f"peer {rates[1]:.0f}, ratio {rates[0] / rates[1]:.2f}"
    )


def measure_training(args: argparse.Namespace) -> None:
    cfg = model_zoo.get_config("Lite/UTM-Lite-large-batch.yaml")
    cfg.MODEL.WEIGHTS, cfg.OUTPUT_DIR = "utm-lite", str(args.output / f"training-{time.time_ns()}")
    cfg.SOLVER.MAX_ITER, cfg.SOLVER.WARMUP_ITERS = TRAINING_ITERATIONS, 1
    cfg.SOLVER.STAGE_ENDS = (0, TRAINING_ITERATIONS, TRAINING_ITERATIONS)
    trainer, utilizations, times = Trainer(cfg), [], []

    def record_step(_: Trainer) -> None:
        if trainer.iter >= TRAINING_ITERATIONS // 2:
            utilizations.append(torch.cuda.utilization())
            times.append(time.perf_counter())

    trainer.register_hooks([CallbackHook(before_step=record_step)])
    trainer.resume_or_load(resume=False)
    trainer.train()
    rate = cfg.SOLVER.IMS_PER_BATCH / np.diff(times).mean()
    print(f"training: {rate:.0f} clips/s, GPU {np.mean(utilizations):.0f} % busy")


def compare_accuracy(args: argparse.Namespace) -> None:
    for device in ("cuda", "cpu"):
        options = [str(args.split), "--boxes", "FRCNN,builtin", "--device", device]
        for _, _, boxes, hota in measure_accuracy(options, ("HOTA",)):
            print(f"{boxes} on {device}: HOTA {hota:.1f}")


PARTS = {
    "file": partial(compare_throughput, file_count=1, process_count=1),
    "streams": lambda args: compare_throughput(args, STREAM_COUNT, args.processes),
    "training": measure_training,
    "accuracy": compare_accuracy,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", type=Path)
    parser.add_argument("peer_python")
    parser.add_argument("output", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--processes", type=int, default=os.process_cpu_count() // 2 or 1)
    args = parser.parse_args()
    for part in args.parts:
        PARTS[part](args)
