"""Tracks one video into its result files."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from itertools import islice
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from tqdm import tqdm

from ..errors import InputError
from ..inference.tracker import Tracker
from ..io.detection_file import DetectionFile
from ..io.sources import Source
from ..io.video import Frame
from ..io.writers import WRITERS, Writer, WriterOptions
from ..structures import Tracks
from .look_ahead import PreparedFrame, prepare_frames, run_backbone_ahead
from .offline import Recording, refine_offline
from .results import ResultFiles
from .summary import FILE_NAMES
from .summary.geometry import SceneGeometry

type TrackSink = Callable[[Frame, Tracks], None]


@dataclass
class JobProgress:
    """What a job has written so far."""

    frame_count: int = 0
    last_frame_number: int = 0
    track_ids: set[int] = field(default_factory=set)
    classes: set[int] = field(default_factory=set)

    def add_frame(self, frame: Frame, tracks: Tracks) -> None:
        self.frame_count += 1
        self.last_frame_number = frame.number
        self.track_ids.update(tracks.ids.tolist())
        self.classes.update(tracks.classes.tolist())


@dataclass(eq=False)
class Job:
    """
    Attributes:
        formats: the keys of `results.SUFFIXES` to write.
        inputs: the provenance to record; None for a live source, which is never tracked again.
        detections: None if `tracker` runs a detector.
        detect_every: the minimum interval, in frames, between two uses of `detections`.
        sparse: whether a frame without rows in `detections` is one that was not labelled.
        geometry: for the summary and the video.
    """

    source: Source
    results: ResultFiles
    formats: Sequence[str]
    inputs: dict[str, Any] | None
    tracker: Tracker
    detections: DetectionFile | None
    detect_every: int = 1
    sparse: bool = False
    geometry: SceneGeometry = field(default_factory=SceneGeometry)
    progress: JobProgress = field(default_factory=JobProgress)
    detection_count: int = 0  # boxes given to `tracker`, by `detections` or an external detector

    def run(self, offline: bool) -> Generator[PreparedFrame | None]:
        """
        Track and write. Yields None after each frame, so that jobs can be interleaved. A live job
        first yields the frame, so that its backbone pass can be batched with those of other jobs.
        """
        if offline:
            yield from self._run_offline()
        else:
            with self._open_writers(self.formats) as write_frame:
                yield from self._track_frames(write_frame)
        if not self.progress.frame_count:
            raise InputError(f"{self.source.label}: holds no frames")
        if self.detections is not None:
            self.detections.table.check_length(self.progress.last_frame_number)
        self.results.mark_finished(self.formats)

    def _run_offline(self) -> Generator[PreparedFrame | None]:
        frames: list[Frame] = []
        video: list[Tracks] = []

        def store_frame(frame: Frame, tracks: Tracks) -> None:
            frames.append(frame._replace(image=np.broadcast_to(np.uint8(0), frame.image.shape)))
            tracks.remove_embeddings()
            video.append(tracks)

        self.results.stem.parent.mkdir(parents=True, exist_ok=True)
        try:
            with TemporaryFile(dir=self.results.stem.parent) as file:
                recording = Recording(file)
                yield from self._track_frames(store_frame, recording)
                steps = tqdm(recording.read_reversed(), "backward", len(video), unit="frame")
                video[:] = refine_offline(self.tracker, video, steps)
        finally:  # After an error or an interrupt, these are the online tracks so far.
            # Tables first, because encoding is slow and may be interrupted.
            with_images = [
                name for name in self.formats if name in ("video", "dataset", *FILE_NAMES)
            ]
            if tables := [name for name in self.formats if name not in with_images]:
                self._write_video_tracks(frames, video, tables)
            if with_images and video:
                self._write_video_tracks(self.source.read_frames(), video, with_images)

    def _track_frames(
        self, sink: TrackSink, recording: Recording | None = None
    ) -> Generator[PreparedFrame | None]:
        """Pass each frame and its online tracks to `sink`, and each step to `recording`."""
        source, tracker = self.source, self.tracker
        frames = prepare_frames(tracker, self._attach_detections(source.read_frames()))
        with (
            # A look-ahead queue would add latency to a live source.
            closing(frames if source.is_live else run_backbone_ahead(tracker, frames)) as frames,
            tqdm(frames, source.name, source.length, unit="frame", mininterval=0.5) as bar,
        ):
            for prepared in bar:
                if source.is_live:
                    yield prepared
                frame, preprocessed, detections, _ = prepared
                if detections is None:
                    detections = tracker.detect(frame.image, frame.time)
                self.detection_count += 0 if detections is None else len(detections)
                try:
                    tracks = tracker.track(preprocessed, frame.time, detections)
                except InputError as error:
                    origin = source.label if self.detections is None else self.detections.table.path
                    raise InputError(f"{origin}, frame {frame.number}: {error}") from None
                if recording is not None:
                    recording.add_step(preprocessed, frame.time, detections)
                sink(frame, tracks)
                yield None

    def _attach_detections(
        self, frames: Iterable[Frame]
    ) -> Iterator[tuple[Frame, np.ndarray | None]]:
        """
        Pair each frame with its rows of the detection file, or with None if none are due.

        The interval of `detect_every` frames starts at the last frame that had rows, so a file
        that covers only some frames is used whatever their phase.
        """
        due_number = 0
        for frame in frames:
            rows = None
            if self.detections is not None and frame.number >= due_number:
                rows = self.detections[frame.number]
                if len(rows):
                    due_number = frame.number + self.detect_every
                elif self.sparse:
                    rows = None
            yield frame, rows

    @contextmanager
    def _open_writers(self, formats: Sequence[str]) -> Iterator[TrackSink]:
        """Yield a function that writes a frame. Earlier results are kept until its first call."""
        writers: list[Writer] = []
        progress = JobProgress()

        def write_frame(frame: Frame, tracks: Tracks) -> None:
            if not writers:
                size = frame.image.shape[0], frame.image.shape[1]
                self.results.stem.parent.mkdir(parents=True, exist_ok=True)
                if self.inputs is not None:
                    self.results.mark_started(self.formats, self.inputs, size)
                for writer in self._create_writers(formats, size):
                    writers.append(stack.enter_context(closing(writer)))
                self.progress = progress
            for writer in writers:
                writer.write(frame, tracks)
            progress.add_frame(frame, tracks)

        with ExitStack() as stack:
            yield write_frame
        for writer in writers:
            writer.finalize()

    def _create_writers(
        self, formats: Sequence[str], image_size: tuple[int, int]
    ) -> Iterator[Writer]:
        """The writers of the summary and of the video draw on the frames, in that order."""
        source, tracker, geometry = self.source, self.tracker, self.geometry
        has_regions = bool(geometry.lines or geometry.zones)
        options = WriterOptions(
            tracker.class_names,
            source.fps,
            has_global_ids=tracker.gallery is not None,
            draws_class_names=has_regions or self._count_classes() > 1,
        )
        paths = {name: self.results.get_path(name) for name in formats}
        summary_paths = {name: paths.pop(name) for name in FILE_NAMES if name in paths}
        draws_regions = has_regions and "video" in paths
        if path := paths.pop("dataset", None):
            yield WRITERS["dataset"](path, options)
        if summary_paths or draws_regions:
            from .summary.writer import Summary, SummaryWriter

            summary = Summary(source.name, geometry, tracker.class_names, image_size)
            yield SummaryWriter(summary, summary_paths, source.has_images, draws_regions)
        for name, path in paths.items():
            yield WRITERS[name](path, options)

    def _count_classes(self) -> int:
        if self.detections is None:
            return len(self.tracker.tracked_classes)
        return len(np.unique(self.detections.rows[:, 5]))

    def _write_video_tracks(
        self, frames: Iterable[Frame], video: list[Tracks], formats: list[str]
    ) -> None:
        with self._open_writers(formats) as write_frame:
            for frame, tracks in zip(islice(frames, len(video)), video, strict=True):
                write_frame(frame, tracks)
