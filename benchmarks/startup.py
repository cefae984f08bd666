"""
Time `utm track` on a one-frame video, in turn with this checkout and with another.

    git worktree add /tmp/baseline 7fef8a7
    python benchmarks/startup.py /tmp/baseline
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from utmtrack import read_video
from utmtrack.io.video import VideoWriter

ROOT = Path(__file__).parents[1]


def time_command(checkout: Path, video: Path) -> float:
    """Return the seconds from the command to its exit."""
    environment = os.environ | {"PYTHONPATH": str(checkout / "projects/UTM")}
    with TemporaryDirectory() as output_directory:
        command = [sys.executable, "-m", "utmtrack", "track", video, "-o", output_directory]
        started = time.perf_counter()
        subprocess.run(command, env=environment, check=True, capture_output=True)
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path, help="a checkout of another version")
    parser.add_argument("--rounds", type=int, default=5, help="after one that fills the caches")
    args = parser.parse_args()
    with TemporaryDirectory() as directory:
        image, _ = next(read_video(ROOT / "demo/pets.mp4"))
        writer = VideoWriter(video := Path(directory, "frame.mp4"), 30, image.shape[:2])
        writer.write(image, 0)
        writer.close()
        rounds = [
            [time_command(checkout, video) for checkout in (ROOT, args.baseline)]
            for _ in range(1 + args.rounds)
        ]
    current, baseline = map(median, zip(*rounds[1:], strict=True))
    print(f"median {current:.1f} s, baseline {baseline:.1f} s, ratio {baseline / current:.2f}")


if __name__ == "__main__":
    main()
