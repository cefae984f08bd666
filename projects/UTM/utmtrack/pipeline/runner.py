"""Plans and runs the jobs of one `utm track` command."""

import hashlib
import logging
import time
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from detectron2.utils import comm

from ..data.sharding import get_balanced_shard
from ..errors import InputError
from ..inference.boxes_only import BoxesOnlyPredictor
from ..inference.detectors import BUILTIN, HUB_DETECTOR, Detector, build_detector
from ..inference.predictor import Predictor
from ..inference.tracker import Tracker, bind_gallery
from ..io.detection_file import DetectionFile
from ..io.files import check_text_file_size, hash_files
from ..io.sources import Source
from ..tracking.gallery import Gallery
from .jobs import Job
from .look_ahead import PreparedFrame, run_backbone_batches
from .results import SOURCE_KEY, ResultFiles
from .summary.geometry import SceneGeometry

POLL_SECONDS = 0.002  # interval between checks while no live source has a frame
MIN_SKIPPED_SCORE = 8.0  # sum of a class's scores, about ten detector runs, for it to be mentioned

logger = logging.getLogger(__name__)


@dataclass
class JobRunner:
    """Tracks sources with one predictor. The other fields are the options of `utm track`."""

    predictor: Predictor
    output: Path
    formats: Sequence[str] = ("mot",)
    detections: Path | None = None
    detector: str | None = None
    detector_weights: str | None = None
    detect_every: int | None = None
    sparse: bool = False
    classes: Sequence[str] = ()
    offline: bool = False
    overwrite: bool = False
    geometry: SceneGeometry = field(default_factory=SceneGeometry)
    gallery: Gallery | None = None

    def run(self, sources: list[Source]) -> bool:
        """Track this worker's shard of `sources`, past any that fail. Return True if none did."""
        self._check_sources(sources)
        if self.gallery is not None:
            self.predictor = bind_gallery(self.gallery, self.predictor)
        if comm.get_world_size() > 1:
            lengths = [_estimate_length(source) for source in sources]
            indices = get_balanced_shard(lengths, comm.get_rank(), comm.get_world_size())
            sources = [sources[index] for index in indices]
        # Files run one after another, and live sources all at once.
        groups = [[source] for source in sources if not source.is_live]
        groups.append([source for source in sources if source.is_live])
        return not sum(self._run_group(group) for group in groups)

    def _check_sources(self, sources: list[Source]) -> None:
        for name, count in Counter(source.name.lower() for source in sources).items():
            if count > 1:
                raise InputError(f"{count} sources are named {name!r}; their results would collide")
        if self.detections and len(sources) > 1:
            raise InputError(f"{self.detections} is for one video, but there are {len(sources)}")
        if self.offline and any(source.is_live for source in sources):
            raise InputError("--offline needs the whole video, and a live source has no end")
        inputs = [self.detections, *(p for s in sources for p in (s.path, s.detection_file))]
        input_ids = {_get_file_id(path) for path in inputs if path and path.exists()}
        for source in sources:
            for path in ResultFiles(self.output, source.name).find_affected_paths(self.formats):
                if _get_file_id(path) in input_ids:
                    raise InputError(
                        f"{path} is an input and would be overwritten; choose another -o"
                    )

    def _run_group(self, sources: list[Source]) -> int:
        """Track `sources` in turns, batching their backbone passes. Return the failure count."""
        failed: list[Source] = []

        def advance_job(source: Source) -> PreparedFrame | None:
            try:
                return next(running[source])
            except StopIteration:
                pass
            except (InputError, OSError) as error:
                logger.error(error)
                failed.append(source)
            del running[source]
            return None

        with ExitStack() as stack:
            running = {s: stack.enter_context(closing(self._run_source(s))) for s in sources}
            while running:
                # A slow or disconnected camera must not block the others.
                ready = [s for s in running if not (s.is_live and s.live_frames.is_waiting)]
                if not ready:
                    time.sleep(POLL_SECONDS)
                requests = {source: request for source in ready if (request := advance_job(source))}
                run_backbone_batches(self.predictor, requests.values())
                for source in requests:
                    advance_job(source)
        return len(failed)

    def _run_source(self, source: Source) -> Generator[PreparedFrame | None]:
        results, formats = ResultFiles(self.output, source.name), self.formats
        path = self.detections or (None if self.detector else source.detection_file)
        if path is None and isinstance(self.predictor, BoxesOnlyPredictor):
            raise InputError(f"{source.label}: --boxes-only needs det/det.txt or --detections")
        if path is None and self.sparse:
            raise InputError(f"{source.label}: --sparse needs det/det.txt or --detections")
        if path is not None:
            check_text_file_size(path)  # before it is hashed
        inputs = None if source.is_live else self._describe_inputs(source, path)
        if inputs is not None and not self.overwrite:
            formats = results.find_pending_formats(formats, inputs)
        if not formats:
            logger.warning(f"{source.name}: skipped; its results are up to date (see --overwrite)")
            return

        detections = None if path is None else self._read_detections(source, path)
        is_builtin = detections is None and self._detector_name == BUILTIN
        tracker = Tracker(
            self.predictor,
            fps=source.fps,
            detector=self.loaded_detector if detections is None else None,
            detect_every=self.detect_every if detections is None else None,
            classes=self.classes if is_builtin else (),
            class_names=None if detections is None else detections.class_names,
            gallery=self.gallery,
        )
        job = Job(
            source,
            results,
            formats,
            inputs,
            tracker,
            detections,
            self.detect_every or 1,
            self.sparse,
            self.geometry,
        )
        is_finished = False
        try:
            yield from job.run(self.offline)
            is_finished = True
        finally:
            if job.progress.frame_count:
                self._log_summary(job, is_finished)

    def _read_detections(self, source: Source, path: Path) -> DetectionFile:
        detections = DetectionFile(
            path,
            self.predictor.class_names,
            self.classes,
            image_size=None if source.is_live else source.image_size,
            frame_paths=source.frame_paths or None,
        )
        if source.frame_paths:
            detections.table.check_length(max(source.frame_paths))
        return detections

    def _describe_inputs(self, source: Source, detection_path: Path | None) -> dict[str, Any]:
        """Return everything that determines the tracks of `source`, as JSON values."""
        return {
            SOURCE_KEY: source.hash_content(),
            "model or settings": self._model_digest,
            "detections": hash_files([detection_path]) if detection_path else self._detector_id,
            "--classes": sorted({name.lower() for name in self.classes}),
            "--detect-every": self.detect_every,
            "--sparse": self.sparse or None,
            "--offline": self.offline,
            "--gallery": None if self.gallery is None else self.gallery.uuid,
            "--line": list(map(list, self.geometry.lines)) or None,
            "--zone": list(map(list, self.geometry.zones)) or None,
            "--ground": self.geometry.ground
            and [*self.geometry.ground, *(self.geometry.distances or ())],
        }

    @cached_property
    def _model_digest(self) -> str:
        cfg = self.predictor.cfg.clone()
        del cfg.MODEL["DEVICE"], cfg.MODEL["WEIGHTS"]  # They do not determine the tracks.
        return hashlib.sha256((self.predictor.weights_digest + cfg.dump()).encode()).hexdigest()[
            :32
        ]

    @cached_property
    def _detector_name(self) -> str:
        names = {name.lower() for name in self.predictor.class_names}
        has_classes = all(name.lower() in names for name in self.classes)
        return self.detector or (
            BUILTIN if self.predictor.has_detector and has_classes else HUB_DETECTOR
        )

    @cached_property
    def _detector_id(self) -> list[str]:
        """The digests of the detector's local files, or else its name."""
        names = filter(None, [self._detector_name, self.detector_weights])
        return [hash_files([Path(name)]) if Path(name).exists() else name for name in names]

    @cached_property
    def loaded_detector(self) -> Detector | str:
        if (name := self._detector_name) == BUILTIN:
            return BUILTIN
        return build_detector(name, self.predictor, self.classes, self.detector_weights)

    def _log_summary(self, job: Job, is_finished: bool) -> None:
        progress, name = job.progress, job.source.name
        detector = self._detector_name if job.detections is None else job.detections.table.path
        classes = [job.tracker.class_names[index] for index in sorted(progress.classes)]
        paths = ", ".join(str(job.results.get_path(name)) for name in job.formats)
        if not progress.track_ids:
            logger.warning(f"{name}: no tracks, because {self._explain_empty_result(job)}")
        scores = job.tracker.state.get_skipped_scores()
        skipped = [job.tracker.class_names[i] for i in scores if scores[i] > MIN_SKIPPED_SCORE]
        if skipped and not self.classes:
            option = ",".join([*job.tracker.tracked_classes, *skipped])
            logger.info(f"{name}: also saw {', '.join(skipped)}; to track them: --classes {option}")
        status = (
            "Wrote"
            if is_finished
            else f"{name}: stopped after frame {progress.last_frame_number}; wrote"
        )
        logger.info(
            f"{status} {paths} (frames: {progress.frame_count}, detector: {detector}, "
            f"classes: {', '.join(classes or self.classes) or 'none'}, "
            f"tracks: {len(progress.track_ids)})"
        )

    def _explain_empty_result(self, job: Job) -> str:
        """Return why `job` produced no tracks, and what to try."""
        if job.detection_count:
            return (
                f"none of the {job.detection_count} detections was confirmed as a track; check "
                "that the boxes match these frames, and that the frame rate is right"
            )
        if job.detections is None:
            names = job.tracker.tracked_classes
            return (
                f"the detector {self._detector_name} found no {' or '.join(names[:5])}"
                f"{' or other class' * (len(names) > 5)}; try --classes, --detector or --detections"
            )
        table = job.detections.table
        if not len(table):
            return f"{table.path} is empty; try --detector"
        return f"{table.path} has no rows for the frames that were read; check its frame numbers"


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _estimate_length(source: Source) -> int:
    try:
        return source.length or 1
    except InputError:
        return 1  # The worker that gets this source reports the error.
