import time
from collections.abc import Mapping
from pathlib import Path

from ...io.files import write_atomically
from ...io.video import Frame
from ...io.writers import Writer
from ...structures import Tracks
from . import COUNTS_NAME, PAGE_NAME, TRACKS_NAME
from .page import render_page
from .summary import Summary
from .tables import format_counts, format_tracks

RENDERERS = {TRACKS_NAME: format_tracks, COUNTS_NAME: format_counts, PAGE_NAME: render_page}
SAVE_PERIOD = 60.0  # seconds


def save_summary(summary: Summary, paths: Mapping[str, Path]) -> None:
    """Write the files of `summary`. `paths` has a path for some of `FILE_NAMES`."""
    for name, path in paths.items():
        write_atomically(path, RENDERERS[name](summary).encode())


class SummaryWriter(Writer):
    """
    Summarizes a video while it is tracked, and saves the files periodically.

    Args:
        paths: see `save_summary`.
        has_images: whether the frames' images are more than placeholders.
        draws_regions: draw the lines, zones and counts on those images in place.
    """

    def __init__(
        self, summary: Summary, paths: Mapping[str, Path], has_images: bool, draws_regions: bool
    ) -> None:
        self.summary, self.paths = summary, paths
        self.has_images, self.draws_regions = has_images, draws_regions
        self._save_time = time.monotonic()

    def write(self, frame: Frame, tracks: Tracks) -> None:
        self.summary.add_frame(frame.time, tracks, frame.image if self.has_images else None)
        if self.draws_regions:
            self.summary.draw_regions(frame.image)
        if time.monotonic() - self._save_time > SAVE_PERIOD:
            save_summary(self.summary, self.paths)
            self._save_time = time.monotonic()

    def close(self) -> None:
        save_summary(self.summary, self.paths)
