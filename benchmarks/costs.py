"""
Time the operations that have no peer: `python benchmarks/costs.py [PART ...]`.
"""

import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle, islice
from pathlib import Path
from unittest.mock import patch

import av
import numpy as np

from utmtrack import Tracker
from utmtrack.checkpoint.model_file import get_default_config
from utmtrack.evaluation.evaluator import TrackingEvaluator
from utmtrack.evaluation.metrics import compute_scores, read_comparisons
from utmtrack.evaluation.report import Run, write_report
from utmtrack.evaluation.submission import write_submission
from utmtrack.inference.outputs import convert_to_instances
from utmtrack.io.images import resize_image
from utmtrack.io.mot_format import read_table
from utmtrack.io.sources import Remote, VideoFile
from utmtrack.io.video import Frame, VideoReader, VideoWriter
from utmtrack.io.writers import WRITERS, WriterOptions
from utmtrack.pipeline.runner import JobRunner
from utmtrack.pipeline.track_smoothing import refine_tracks
from utmtrack.structures import Tracks

ROOT = Path(__file__).parents[1]
DEMO = ROOT / "demo/pets.mp4"
SIZES = {"480p": (480, 640), "1080p": (1080, 1920), "4K": (2160, 3840)}


def report_time(
    name: str, function: Callable[[], object], repeats: int = 1, warm_up: int = 0
) -> None:
    durations = []
    for _ in range(warm_up + repeats):
        started = time.perf_counter()
        function()
        durations.append(time.perf_counter() - started)
    print(f"{name}: {1000 * np.median(durations[warm_up:]):.1f} ms", flush=True)


def read_demo_image(size: tuple[int, int]) -> np.ndarray:
    return resize_image(next(VideoFile(DEMO).read_frames()).image, *size)


def create_box_grid(count: int, size: tuple[int, int]) -> np.ndarray:
    """`count` boxes that do not touch."""
    cells = np.stack(np.divmod(np.arange(count), 30)[::-1], axis=1)
    return np.c_[cells, cells + 0.8] * np.tile([size[1] / 30, size[0] / 10], 2)


def time_crowd() -> None:
    """An update on a keyframe."""
    # All tracks are reported and propose boxes, as in a real crowd.
    options = ["TRACKER.REPORT_THRESHOLD", 0.0, "TRACKER.LOOK_SECONDS", 0.0]
    network = Tracker(options=options).network
    for label, size in SIZES.items():
        for count in (3, 30, 300):
            tracker, frame = Tracker(network), read_demo_image(size)
            rows = np.c_[create_box_grid(count, size), [[0.9, 0]] * count]
            report_time(
                f"update, {label}, {count} objects",
                lambda t=tracker, f=frame, r=rows: t.update(f, r),
                20,
                5,
            )
            assert len(tracker.state.tracklets) >= count


def time_files() -> None:
    """1,000 frames of boxes; 100 frames of video."""
    for count, label in ((3, "480p"), (30, "1080p"), (300, "4K")):
        with tempfile.TemporaryDirectory() as directory:
            _time_formats(Path(directory), count, SIZES[label], f"{count} objects, {label}")


def _time_formats(directory: Path, count: int, size: tuple[int, int], label: str) -> None:
    ids, boxes, image = np.arange(count) + 1, create_box_grid(count, size), read_demo_image(size)
    tracks = Tracks(ids, boxes, np.ones(count), 0 * ids, ids, ids > 0)

    def write(name: str) -> None:
        writer = WRITERS[name](
            directory / f"a{WRITERS[name].suffix}", WriterOptions(["person"], 30)
        )
        for number in range(1, 101 if name in ("video", "dataset") else 1001):
            writer.write(Frame(image, number / 30, number), tracks)
        writer.close()

    for name in WRITERS:
        report_time(f"write {name}, {label}", lambda name=name: write(name))
    report_time(
        f"read video, {label}", lambda: sum(1 for _ in VideoReader(str(directory / "a.mp4"), ""))
    )
    report_time(f"read mot, {label}", lambda: read_table(directory / "a.txt"))
    comparisons = read_comparisons(directory / "a.txt", directory / "a.txt")
    report_time(f"score, {label}", lambda: compute_scores(comparisons))
    run = Run("b", comparisons, compute_scores(comparisons))
    report_time(f"report, {label}", lambda: write_report(directory / "a.html", [run]))
    (directory / "split/a/img1").mkdir(parents=True)
    report_time(
        f"submit, {label}",
        lambda: write_submission(directory / "split", directory, directory / "a.zip"),
    )
    report_time(f"the trainer's evaluator, {label}", lambda: _evaluate(directory, tracks, size))
    options = get_default_config().TRACKER.OFFLINE
    report_time(
        f"offline, {label}", lambda: refine_tracks([tracks] * 1000, np.arange(1000) / 30, options)
    )


def _evaluate(directory: Path, tracks: Tracks, size: tuple[int, int]) -> None:
    evaluator = TrackingEvaluator(directory)
    output = {"instances": convert_to_instances(tracks, size, None, {})}
    record = {"video": "b", "ground_truth_file": directory / "a.txt", "annotations": []}
    record |= {"height": size[0], "width": size[1]}
    for number in range(1, 1001):
        evaluator.process([record | {"frame": number}], [output])
    evaluator.evaluate()


def time_commands() -> None:
    """Whole runs of `utm`, from the start of the process, on the demo clip and an enlarged copy."""

    def build_command(*arguments: object) -> Callable[[], object]:
        command = [sys.executable, "-m", "utmtrack", *map(str, arguments)]
        return lambda: subprocess.run(command, check=True, capture_output=True)

    report_time("utm --help", build_command("--help"), 3)
    for label, size in SIZES.items():
        with tempfile.TemporaryDirectory() as name:
            directory, output = Path(name, "clip"), Path(name, "out")
            (directory / "gt").mkdir(parents=True)
            (directory / "seqinfo.ini").touch()
            for length, path in ((1, Path(name, "one.mp4")), (80, directory / "clip.mp4")):
                with closing(VideoWriter(path, 30, size)) as video:
                    for index, frame in enumerate(islice(VideoFile(DEMO).read_frames(), length)):
                        video.write(frame.image, index / 30)
            start = build_command("track", Path(name, "one.mp4"), "-o", output, "--overwrite")
            report_time(f"track one frame, {label}", start, 1, 1)
            report_time(
                f"track 80 frames, {label}", build_command("track", directory, "-o", output)
            )
            (output / "clip.txt").rename(directory / "gt/gt.txt")
            report_time(
                f"tune on 80 frames, {label}",
                build_command("tune", directory, "-o", output / "a.yaml"),
            )


def time_live() -> None:
    """One and four streams at 30 fps, from a server on loopback: how many frames are tracked."""
    network, seconds = Tracker().network, 6
    for label, size in SIZES.items():
        Tracker(network, detector="builtin").update(read_demo_image(size))  # compiles
        for cameras in (1, 4):
            with (
                tempfile.TemporaryDirectory() as name,
                _serve_stream(Path(name), size, seconds) as url,
            ):
                sources = [Remote(f"{url}/{index}") for index in range(cameras)]
                JobRunner(network, Path(name), ["jsonl"]).run(sources)
                counts = [len(p.read_text().splitlines()) for p in Path(name).glob("*.jsonl")]
                print(f"live, {label}, {cameras} cameras: {counts} of {30 * seconds} frames")


@contextmanager
def _serve_stream(directory: Path, size: tuple[int, int], seconds: int) -> Iterator[str]:
    """Sends a clip as a camera would, in real time and without a length."""
    with closing(VideoWriter(directory / "clip.mp4", 30, size)) as video:
        for index, frame in enumerate(islice(cycle(VideoFile(DEMO).read_frames()), 30 * seconds)):
            video.write(frame.image, index / 30)
    with av.open(directory / "clip.mp4") as file:
        annex_b = av.bitstream.BitStreamFilterContext("h264_mp4toannexb", file.streams.video[0])
        packets = [bytes(p) for q in file.demux() if q.size for p in annex_b.filter(q)]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()
            started = time.perf_counter()
            with suppress(ConnectionError):
                for index, packet in enumerate(packets):
                    time.sleep(max(started + index / 30 - time.perf_counter(), 0))
                    self.wfile.write(packet)

        def log_message(self, *_: object) -> None:
            pass

    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        patch("utmtrack.io.live.RECONNECT_SECONDS", 0),
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


if __name__ == "__main__":
    for part in (time_crowd, time_files, time_commands, time_live):
        if part.__name__.removeprefix("time_") in sys.argv[1:] or len(sys.argv) == 1:
            part()
