"""
Check long runs, recovery from SIGKILL, and the refusal of input past the limits.

    python benchmarks/load.py endurance|kills|limits [MODEL] [--mode gallery|boxes-only]
"""

import argparse
import json
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image

from utmtrack import Gallery, Tracker
from utmtrack.checkpoint.model_file import read_model_file
from utmtrack.io.mot_format import read_table
from utmtrack.io.sources import VideoFile

ROOT = Path(__file__).parents[1]
DEMO = ROOT / "demo/pets.mp4"
FRAMES, REPORT_PERIOD, WARM_UP = 50_000, 10_000, 1_000
TIMEOUT_SECONDS, MAX_BYTES = 30, 2 * 2**30
OBJECT_LIFETIME = 40  # frames, enough to enter a gallery
MAX_IDENTITIES = 100
CROP_SIZE = (128, 192)


def check_endurance(model: str, mode: str | None) -> None:
    """At the end the tracker alternates with a new one, so both run under the same load."""
    network = Tracker(model, options=["INPUT.MIN_SIZE_TEST", 128]).network
    gallery = Gallery(max_identities=MAX_IDENTITIES) if mode == "gallery" else None
    trackers = (Tracker(network, image_size=CROP_SIZE, gallery=gallery) for _ in range(2))
    old, new = (_time_updates(tracker, mode) for tracker in trackers)
    for frames in range(REPORT_PERIOD, FRAMES + 1, REPORT_PERIOD):
        milliseconds = 1000 * np.mean(list(islice(old, REPORT_PERIOD)))
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{frames} frames: {milliseconds:.2f} ms, {megabytes:.0f} MB", flush=True)
    pairs = list(islice(zip(old, new, strict=True), 4 * WARM_UP))[WARM_UP:]
    print("side by side, old and new: {:.2f} and {:.2f} ms".format(*1000 * np.mean(pairs, 0)))
    if gallery is not None:
        print(f"the gallery has {len(gallery)} identities; the last is {max(gallery.ids)}")


def _time_updates(tracker: Tracker, mode: str | None) -> Iterator[float]:
    """Each update's seconds. Two objects at a time, each of a class of its own, or people."""
    frame = next(VideoFile(DEMO).read_frames()).image[160:, 300:]
    frame = frame[: CROP_SIZE[0], : CROP_SIZE[1]]
    rng = np.random.default_rng(0)
    while True:
        corners, colors = rng.integers(0, 90, (2, 2)), rng.integers(0, 256, (2, 2, 2, 3))
        image, classes = frame.copy(), rng.integers(1, 1000, 2) * (mode != "gallery")
        for (x, y), patch in zip(corners, colors, strict=True):
            image[y : y + 30, x : x + 30] = patch.repeat(15, axis=0).repeat(15, axis=1)
        for _ in range(OBJECT_LIFETIME):
            boxes = np.c_[corners, corners + 30] + rng.normal(0, 0.3, (2, 4))
            started = time.process_time()
            tracker.update(
                None if mode == "boxes-only" else image, np.c_[boxes, [0.9, 0.9], classes]
            )
            yield time.process_time() - started


def check_kills(model: str, mode: str | None) -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        sequence, complete, interrupted, run = (
            directory / n for n in ("pets", "whole", "broken", "run")
        )
        source = [DEMO, "--video", *["--gallery", directory / "gallery"] * (mode == "gallery")]
        if mode == "boxes-only":
            source = [_write_boxes_only_sequence(directory / "boxes/pets"), "--boxes-only"]
        track = ["-m", "utmtrack", "track", *source, "--model", model, "-o"]
        subprocess.run([sys.executable, *track, complete], check=True, capture_output=True)
        for _ in range(3):
            _kill_then_finish([*track, interrupted], interrupted / "pets.txt", within=1.0, kills=1)
            assert (interrupted / "pets.txt").read_text() == (complete / "pets.txt").read_text()
            shutil.rmtree(interrupted)
        print("After every kill of tracking all files opened, and a rerun finished the job.")
        if mode is not None:
            return

        (sequence / "gt").mkdir(parents=True)
        (sequence / DEMO.name).symlink_to(DEMO)
        (sequence / "gt/gt.txt").symlink_to(complete / "pets.txt")
        train = [ROOT / "train_net.py", "--resume", "--config-file", ROOT / "tests/tiny.yaml"]
        train += ["DATASETS.TRAIN", str([str(sequence)]), "OUTPUT_DIR", run]
        train += ["SOLVER.MAX_ITER", "60", "SOLVER.CHECKPOINT_PERIOD", "1"]
        _kill_then_finish(train, run / "last_checkpoint", within=0.5, kills=3)
        read_model_file(run / "model.safetensors")
    print("After every kill of training all files opened, and a rerun finished the job.")


def _write_boxes_only_sequence(directory: Path, length: int = 1000) -> Path:
    (directory / "det").mkdir(parents=True)
    fields = f"imWidth=640\nimHeight=480\nframeRate=30\nseqLength={length}"
    (directory / "seqinfo.ini").write_text(f"[Sequence]\n{fields}\n")
    rows = (f"{number},-1,{number / 2},100,40,90,0.9\n" for number in range(1, length + 1))
    (directory / "det/det.txt").write_text("".join(rows))
    return directory


def _kill_then_finish(arguments: list, trigger_path: Path, within: float, kills: int) -> None:
    """Each kill comes at a random moment after the command has written to `trigger_path`."""
    command = [sys.executable, *arguments]
    for _ in range(kills):
        started = time.time()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            while run.poll() is None and not (
                trigger_path.exists() and trigger_path.stat().st_mtime > started
            ):
                time.sleep(0.01)
            time.sleep(random.uniform(0, within))
            assert run.poll() is None, "it ended before the kill"
            run.kill()
        for path in trigger_path.parent.glob("*.pth"):
            torch.load(path)
        for path in trigger_path.parent.glob("pets.txt"):
            read_table(path)
        for path in trigger_path.parent.glob("*.mp4"):
            with av.open(path) as video:
                list(video.decode(video=0))
    subprocess.run(command, check=True, capture_output=True)


def check_limits(model: str) -> None:
    """Each refusal must come within TIMEOUT_SECONDS and MAX_BYTES, start-up included."""

    def limit_memory() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "huge").mkdir()
        Image.new("1", (30_000, 30_000)).save(directory / "huge/1.png")
        with av.open(directory / "huge.avi", "w") as video:
            stream = video.add_stream("mjpeg", 30)
            codec = stream.codec_context
            codec.height, codec.width, codec.pix_fmt = 10_000, 10_000, "yuvj420p"
            video.mux(stream.encode(av.VideoFrame(10_000, 10_000, "yuvj420p")) + stream.encode())
        with (directory / "huge.txt").open("w") as file:
            file.truncate(2**33)
        (directory / "boxes.txt").write_text("1,-1,5,5,9,9,1\n" * 200_000)
        corners = np.mgrid[0:760:7, 0:570:7].reshape(2, -1).T
        entries = [{"image_id": 1, "category_id": 3, "bbox": [*c, 6, 6]} for c in corners.tolist()]
        (directory / "crowd.json").write_text(json.dumps(entries))
        (directory / "far.txt").write_text("1e12,-1,5,5,9,9,1\n")
        cases = [[directory / "huge"], [directory / "huge.avi"]]
        cases += [[DEMO, "--detections", path] for path in sorted(directory.glob("*.[tj]*"))]
        track = [
            sys.executable,
            "-m",
            "utmtrack",
            "track",
            "--model",
            model,
            "-o",
            directory / "out",
        ]
        for case in cases:
            started = time.perf_counter()
            run = subprocess.run(
                [*track, *case],
                capture_output=True,
                text=True,
                timeout=TIMEOUT_SECONDS,
                preexec_fn=limit_memory,
            )
            assert run.returncode == 1 and "Traceback" not in run.stderr, run.stderr
            print(f"{time.perf_counter() - started:.1f} s: {run.stderr.splitlines()[-1]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["endurance", "kills", "limits"])
    parser.add_argument("model", nargs="?", default="utm-lite")
    parser.add_argument("--mode", choices=["gallery", "boxes-only"], help="of endurance and kills")
    args = parser.parse_args()
    if args.part == "limits":
        check_limits(args.model)
    else:
        {"endurance": check_endurance, "kills": check_kills}[args.part](args.model, args.mode)
