"""The interface of one video's tracker state, and the schema under which it is stored."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from operator import attrgetter
from typing import ClassVar, NamedTuple

import numpy as np
import torch

from ..structures import Detections, Tracks
from .camera import CameraMotionEstimator
from .clock import Clock, FrameType
from .frame import PreprocessedFrame

# Keys with this prefix are valid only with the network weights that computed them.
APPEARANCE_PREFIX = "appearance."


class Field(NamedTuple):
    """
    One array of a state dict.

    Attributes:
        attribute: dotted path from the state to the array, tensor or Python scalar.
        dtype: NumPy dtype name.
        shape: a string is a dimension of any length, equal wherever that string occurs.
        is_finite: whether NaN and infinity are invalid.
        default: fill value of an appearance field that the state dict omits.
    """

    attribute: str
    dtype: str
    shape: tuple[int | str, ...] = ()
    is_finite: bool = True
    default: float = 0


def _create_shot_schema(key: str, attribute: str) -> dict[str, Field]:
    return {
        f"{key}.index": Field(f"{attribute}.index", "int64"),
        f"{key}.image_size": Field(f"{attribute}.image_size", "int64", (2,)),
        f"{key}.thumbnail": Field(f"{attribute}.thumbnail", "uint8", (f"{key}.H", f"{key}.W")),
        f"{key}.background": Field(f"{attribute}.background_indices", "int64", (f"{key}.P",)),
        f"{key}.transform": Field(f"{attribute}.last_transform", "float64", (2, 3)),
        f"{key}.similarity": Field(f"{attribute}.mean_similarity", "float64"),
    }


# The keys are the file format. Renaming an attribute changes only its `Field`.
COMMON_SCHEMA = {
    "last_id": Field("last_id", "int64"),
    "clock.frame_count": Field("clock.frame_count", "int64"),
    "clock.time": Field("clock.time", "float64"),
    "clock.keyframe_time": Field("clock.keyframe_time", "float64"),
    "clock.scheduled_time": Field("clock.scheduled_time", "float64"),
    "clock.detection_time": Field("clock.detection_time", "float64"),
    "clock.uncertainty": Field("clock.uncertainty", "float64"),
    "clock.detection_uncertainty": Field("clock.detection_uncertainty", "float64"),
    "camera.last_shot_index": Field("camera.last_shot_index", "int64"),
    "camera.interruption_time": Field("camera.interruption_time", "float64", is_finite=False),
    **_create_shot_schema("camera.shot", "camera.shot"),
    **_create_shot_schema("camera.interrupted_shot", "camera.interrupted_shot"),
}


class TrackerState(ABC):
    """
    Everything that a tracker keeps about one video, apart from the model's weights.

    Attributes:
        architecture: the model's meta-architecture; a state loads only into the same one.
        last_id: the largest track id so far.
    """

    architecture: ClassVar[str]

    def __init__(self) -> None:
        self.clock = Clock()
        self.camera = CameraMotionEstimator()
        self.last_id = 0

    @abstractmethod
    def step(
        self,
        frame: PreprocessedFrame,
        time: float,
        detections: Detections | None,
        frame_type: FrameType,
    ) -> Tracks:
        """
        Advance to the next frame and return its tracks, in the pixels of `frame.image`.

        Args:
            time: in seconds, greater than that of the previous step.
            detections: None if no detector ran on this frame.
            frame_type: the scheduled inference, for a model that can skip frames.
        """

    @abstractmethod
    def get_schema(self) -> dict[str, Field]:
        """Return the keys that this architecture stores in addition to `COMMON_SCHEMA`."""

    def allocate_ids(self, count: int) -> np.ndarray:
        """Return the next `count` track ids."""
        self.last_id += count
        return np.arange(self.last_id - count, self.last_id) + 1

    def state_dict(self) -> dict[str, np.ndarray]:
        """Return a copy of the state, with the keys of `COMMON_SCHEMA` and `get_schema`."""
        arrays = {}
        for key, field in (COMMON_SCHEMA | self.get_schema()).items():
            value = attrgetter(field.attribute)(self)
            if isinstance(value, torch.Tensor):
                value = value.cpu().numpy()
            arrays[key] = np.array(value, field.dtype, order="C")
        return arrays

    def get_skipped_scores(self) -> Mapping[int, float]:
        """Return the evidence for each class that the builtin detector found and did not track."""
        return {}

    def load_state_dict(self, state_dict: Mapping[str, np.ndarray]) -> None:
        """
        Fill a newly created state from `state_dict`. If that has no key with `APPEARANCE_PREFIX`,
        the appearance fields take their defaults and are learned from the next frames.

        Raises:
            ValueError: a key is missing, or its dtype, shape or values do not match the schema.
        """
        has_appearance = any(key.startswith(APPEARANCE_PREFIX) for key in state_dict)
        schema = COMMON_SCHEMA | self.get_schema()
        omitted = [k for k in schema if k.startswith(APPEARANCE_PREFIX) and not has_appearance]
        lengths: dict[str, int] = {}
        arrays = {
            key: _validate_array(state_dict, key, field, lengths).copy()
            for key, field in schema.items()
            if key not in omitted
        }
        for key in omitted:
            field = schema[key]
            shape = [
                lengths.get(side, 0) if isinstance(side, str) else side for side in field.shape
            ]
            arrays[key] = np.full(shape, field.default, field.dtype)
        for key, array in arrays.items():
            self._set_attribute(schema[key].attribute, array)

    def _set_attribute(self, path: str, array: np.ndarray) -> None:
        parent_path, _, name = path.rpartition(".")
        parent = attrgetter(parent_path)(self) if parent_path else self
        if isinstance(current := getattr(parent, name), torch.Tensor):
            setattr(parent, name, torch.from_numpy(array).to(current))
        else:
            setattr(parent, name, array if array.ndim else array.item())


def _validate_array(
    state_dict: Mapping[str, np.ndarray], key: str, field: Field, lengths: dict[str, int]
) -> np.ndarray:
    """Return `state_dict[key]` if it matches `field`, and add its named dimensions to `lengths`."""
    if key not in state_dict:
        raise ValueError(f"the array {key!r} is missing")
    array, shape = state_dict[key], field.shape
    if array.ndim == len(shape):
        shape = tuple(
            lengths.setdefault(side, length) if isinstance(side, str) else side
            for side, length in zip(shape, array.shape, strict=True)
        )
    if array.dtype != field.dtype or array.shape != shape:
        raise ValueError(
            f"expected {key!r} to be {field.dtype} of shape {shape}, "
            f"got {array.dtype} of shape {array.shape}"
        )
    if field.is_finite and not np.isfinite(array).all():
        raise ValueError(f"{key!r} contains NaN or infinity")
    return array
