import math
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from omegaconf import DictConfig

from ..errors import InputError
from ..io.classes import select_classes
from ..structures import Tracks
from ..tracking.frame import PreprocessedFrame
from ..tracking.gallery import Gallery
from ..tracking.identity_linker import IdentityLinker
from ..tracking.schedule import KeyframeSchedule
from ..tracking.state import TrackerState
from ..tracking.state_file import deserialize_state, load_state, save_state, serialize_state
from .build import load_predictor
from .conversion import DetectionConverter
from .detectors import BUILTIN, Detector, build_detector
from .inputs import convert_to_bgr, convert_to_detections
from .predictor import Predictor


class Tracker:
    """
    Tracks the objects in one video::

        tracker = Tracker(fps=25)
        for frame in frames:
            tracks = tracker.update(frame, detect(frame))

    Args:
        model: "utm-lite" (the default), "dman", a model file, a `CfgNode`, a LazyConfig, or
            another tracker's `network`.
        fps: the frame rate, for frames without a timestamp.
        detector: runs when `update` gets no detections. "builtin" is the model's own; see
            `build_detector` for the others.
        detect_every: run `detector` on every n-th frame. Default: at least every
            `TRACKER.DETECT_SECONDS`, or `TRACKER.BUILTIN_SECONDS` for "builtin".
        classes: the names of the classes that `detector` reports, or ["all"]. Default: the
            model's classes, or those that its `TRACKER.CLASSES` names.
        class_names: the name of each class index of the detections. Default: the detector's
            names, or else the model's. Boxes of classes that the model lacks are not refined.
        image_size: (height, width) of the frames, to track boxes without images. The network is
            then loaded only if a frame is passed.
        gallery: gives each track a `global_id`. Any number of trackers can share one.
        preset, device, backend, options: see `load_predictor`.
    """

    def __init__(
        self,
        model: str | Path | CfgNode | DictConfig | Predictor | None = None,
        *,
        fps: float = 30.0,
        detector: str | Path | Detector | None = None,
        detect_every: int | None = None,
        classes: Sequence[str] = (),
        class_names: Sequence[str] | None = None,
        image_size: tuple[int, int] | None = None,
        gallery: Gallery | None = None,
        preset: str | None = None,
        device: str | None = None,
        backend: str | None = None,
        options: Sequence[Any] = (),
    ) -> None:
        if not 0 < fps < math.inf:
            raise InputError(f"expected a finite fps > 0, got {fps}")
        if detect_every is not None and not (
            isinstance(detect_every, Integral) and detect_every > 0
        ):
            raise InputError(f"expected an integer detect_every >= 1, got {detect_every!r}")
        if detector is None and detect_every is not None:
            raise InputError(
                "detect_every has no effect without a detector; "
                "pass None to update() on the frames that your own detector skips"
            )
        if isinstance(classes, str) or not all(isinstance(name, str) for name in classes):
            raise InputError(f"expected a list of strings as classes, got {classes!r}")
        if classes and not isinstance(detector, str | Path):
            raise InputError("classes has no effect without the name or path of a detector")
        if not isinstance(detector, str | Path | Detector | None):
            raise InputError(
                f"expected a name or a path as detector, got {type(detector).__name__}; "
                "pass the output of your own detector to update()"
            )
        if not isinstance(gallery, Gallery | None):
            raise InputError(f"expected a Gallery as gallery, got {type(gallery).__name__}")
        self.image_size = None if image_size is None else _check_image_size(image_size)
        self._network_arguments = None
        if not isinstance(model, Predictor):
            is_default = model is None and not (device or backend or options or preset)
            is_deferred = (
                detector is None and gallery is None and (is_default or image_size is not None)
            )
            arguments = model, device, backend, options, preset
            self._network_arguments = arguments if is_deferred else None
            model = load_predictor(*arguments, boxes_only=is_deferred)
        elif device or backend or options or preset:
            raise InputError(
                "a shared network already has its preset, device, back end and options"
            )
        self._predictor = model if gallery is None else bind_gallery(gallery, model)
        self.fps, self.gallery = fps, gallery
        self.uses_builtin_detector = detector == BUILTIN
        if self.uses_builtin_detector and not model.has_detector:
            raise InputError("this model has no builtin detector; supply boxes or name another")
        self._builtin_classes = None
        if self.uses_builtin_detector:
            detector, names = None, classes or model.default_classes
            self._builtin_classes = select_classes(names, model.class_names, "the builtin detector")
        elif isinstance(detector, str | Path):
            detector = build_detector(str(detector), model, classes)
        self.detector = detector
        self.class_names = self._resolve_class_names(class_names)
        self.schedule = KeyframeSchedule.from_config(
            model.cfg, detector is not None, self.uses_builtin_detector, detect_every
        )
        self.state: TrackerState
        self.reset()

    @property
    def network(self) -> Predictor:
        """The model, which other trackers can share. A deferred one is loaded by this."""
        if self._network_arguments is not None:
            self._predictor = load_predictor(*self._network_arguments)
            self._network_arguments = None
            content = serialize_state(self.state, model="")
            self.state = self._create_state()
            with torch.inference_mode():
                deserialize_state(content, self.state, self._predictor.fingerprint)
        return self._predictor

    @property
    def tracked_classes(self) -> list[str]:
        """The names of the classes that the tracker's detector reports; all without one."""
        indices = self._builtin_classes if self.detector is None else self.detector.classes
        return self.class_names if indices is None else [self.class_names[i] for i in indices]

    def reset(self) -> None:
        """Start a new video. Ids start at 1 again."""
        self.state = self._create_state()
        self._converter = DetectionConverter(self.class_names, self.gallery is not None)
        self._linker = self._create_linker()
        self._last_frame_size: tuple[int, int] | None = None

    def update(
        self, frame: np.ndarray | None, detections: Any = None, timestamp: float | None = None
    ) -> Any:
        """
        Args:
            frame: a BGR image, uint8. None tracks the boxes alone, in a frame of the size of
                `Instances`, or else of `image_size`.
            detections: `Instances`, `supervision.Detections`, or rows of x1, y1, x2, y2, score
                and optionally class. None if no detector ran: the tracks are propagated.
            timestamp: in seconds. Default: one frame after the last.

        Returns:
            `Instances` with `pred_boxes`, `scores`, `pred_classes`, `ID` and `detection_index`
            (each track's matched detection, or -1); `pred_embeddings` with images and `global_id`
            with a gallery; and the detections' other fields, which are zero for a track without
            one. `supervision.Detections` come back as such.
        """
        time = self._resolve_time(timestamp)
        if frame is None:
            preprocessed = self._create_empty_frame(detections)
        else:
            frame = convert_to_bgr(frame)
            preprocessed = self.network.preprocess(frame)
        self._last_frame_size = size = preprocessed.frame_size
        rows: np.ndarray | Instances | None
        if detections is not None:
            rows = self._converter.convert_detections(detections, size)
        else:
            rows = detections = None if frame is None else self.detect(frame, time)
        tracks = self.track(preprocessed, time, rows)
        return self._converter.convert_tracks(detections, tracks, size)

    def detect(self, frame: np.ndarray, time: float) -> Instances | None:
        """Run `detector` on the next frame. Return None if it is not due, or is builtin."""
        if self.detector is None or not self.schedule.is_detection_due(self.state.clock, time):
            return None
        return self.detector(frame)

    @torch.inference_mode()
    def track(self, frame: PreprocessedFrame, time: float, detections: Any) -> Tracks:
        """Run one step on a frame from `Predictor.preprocess`, which trackers can share."""
        scale = frame.scale
        supplied = None if detections is None else convert_to_detections(detections, scale)
        frame_type = self.schedule.schedule_frame(self.state.clock, time, supplied is not None)
        with self._predictor.limit_threads():
            tracks = self.state.step(frame, time, supplied, frame_type)
        tracks.boxes /= scale
        if self._linker is not None:
            tracks.global_ids = self._linker.assign_identities(time, tracks)
        return tracks

    def save(self, path: str | Path) -> None:
        """Write the video's state to a file. The model is not in it."""
        save_state(Path(path), self.state, self._predictor.fingerprint)

    def restore(self, path: str | Path) -> None:
        """Resume from a file that `save` wrote, with a model of the same architecture."""
        predictor = self.network if self.image_size is None else self._predictor
        state = self._create_state()
        with torch.inference_mode():
            load_state(Path(path), state, predictor.fingerprint)
        self.state, self._linker = state, self._create_linker()

    def _create_empty_frame(self, detections: Any) -> PreprocessedFrame:
        """Return the frame of an `update` without an image."""
        if self._predictor.needs_images or self.uses_builtin_detector or self.detector:
            raise InputError("expected a frame as a NumPy array: this model or detector needs one")
        size = detections.image_size if isinstance(detections, Instances) else None
        size = size or self.image_size or self._last_frame_size
        if size is None:
            raise InputError(
                "expected a frame as a NumPy array; to track boxes alone, pass Instances or "
                "create Tracker(image_size=(height, width))"
            )
        return self._predictor.create_frame(_check_image_size(size))

    def _resolve_class_names(self, class_names: Sequence[str] | None) -> list[str]:
        """Validate the constructor's `class_names` and apply its default."""
        defaults = (self.detector or self._predictor).class_names
        if class_names is None or len(class_names) == 0:
            return list(defaults)
        names: list[Any] = list(class_names)
        if isinstance(class_names, str) or not all(isinstance(name, str) for name in names):
            raise InputError(f"expected a list of strings as class_names, got {class_names!r}")
        if self.detector is not None and len(names) != len(defaults):
            raise InputError(f"expected the detector's {len(defaults)} class_names, got {names}")
        count = max(self._builtin_classes or [len(defaults) - 1]) + 1
        expected = [name.lower() for name in defaults[:count]]
        if self.uses_builtin_detector and [name.lower() for name in names[:count]] != expected:
            raise InputError(f"class_names must start with the builtin detector's {expected}")
        return names

    @torch.inference_mode()
    def _create_state(self) -> TrackerState:
        supported = self._find_classes(self._predictor.class_names)
        return self._predictor.create_state(self._builtin_classes or list(supported))

    def _create_linker(self) -> IdentityLinker | None:
        if self.gallery is None:
            return None
        lost_seconds = self._predictor.cfg.TRACKER.LOST_SECONDS
        classes = self._find_classes(self._predictor.default_classes)
        return IdentityLinker(self.gallery, classes, lost_seconds)

    def _find_classes(self, names: Sequence[str]) -> dict[int, str]:
        """Return the lower-case name of each index of `class_names` that is one of `names`."""
        known = [name.lower() for name in names]
        return {i: name.lower() for i, name in enumerate(self.class_names) if name.lower() in known}

    def _resolve_time(self, timestamp: float | None) -> float:
        clock = self.state.clock
        if timestamp is None:
            return clock.time + 1 / self.fps if clock.frame_count else 0.0
        if not math.isfinite(timestamp) or (clock.frame_count and timestamp <= clock.time):
            raise InputError(
                f"timestamps must grow, but {timestamp} follows {clock.time}; "
                "call reset() to start another video"
            )
        return float(timestamp)


def bind_gallery(gallery: Gallery, predictor: Predictor) -> Predictor:
    """Return the predictor to use with `gallery`: re-identification needs the full backbone."""
    if not predictor.has_embeddings:
        raise InputError("a gallery needs the embeddings of a UTM network, which this model lacks")
    gallery.bind_model(predictor.fingerprint)
    return predictor.with_options(["TRACKER.LOOK_SCALE", 1, "MODEL.CROP_BACKBONE", ""])


def _check_image_size(size: Any) -> tuple[int, int]:
    """Return `size` as (height, width) if it is two positive integers."""
    if np.shape(size) != (2,) or not all(isinstance(s, Integral) and int(s) > 0 for s in size):
        raise InputError(f"expected an image size of (height, width) in pixels, got {size!r}")
    return int(size[0]), int(size[1])
