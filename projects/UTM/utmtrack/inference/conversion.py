"""Converts between the caller's detection type and the tracker's arrays."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
from detectron2.structures import Instances

from ..structures import Tracks
from .inputs import check_pixel_coordinates, convert_to_array, is_supervision
from .outputs import convert_to_instances, convert_to_supervision


class DetectionConverter:
    """
    Converts one video's detections and tracks. It stores the caller's type, fields and class
    labels, so that frames without detections return the same fields.

    Args:
        class_names: the name of each of the tracker's class indices.
        has_global_ids: whether the results have that field.
    """

    def __init__(self, class_names: Sequence[str], has_global_ids: bool) -> None:
        self._has_global_ids = has_global_ids
        self._template: Any = None  # empty detections of the caller's type
        self._class_count = len(class_names)
        self._class_indices = {name.lower(): index for index, name in enumerate(class_names)}
        self._labels: dict[int, tuple[int, str]] = {}  # class index: (class_id, class_name)

    def convert_detections(self, detections: Any, frame_size: tuple[int, int]) -> np.ndarray:
        """Return (N, 6) rows. Supervision's `class_name` takes precedence over `class_id`."""
        rows = convert_to_array(detections)
        check_pixel_coordinates(rows[:, :4], frame_size)
        if is_supervision(detections) and "class_name" in detections.data:
            names = np.broadcast_to(detections.data["class_name"], len(rows))
            class_ids = [None] * len(rows) if detections.class_id is None else detections.class_id
            rows[:, 5] = list(map(self._register_label, class_ids, map(str, names)))
        return rows

    def convert_tracks(self, detections: Any, tracks: Tracks, frame_size: tuple[int, int]) -> Any:
        """Return `tracks` in the type of `detections`, or of the last ones if these are empty."""
        if is_supervision(detections):
            source, self._template = detections, convert_to_supervision(tracks[:0], detections)
        elif isinstance(detections, Instances) and detections.get_fields():
            source, self._template = detections, detections[:0]
        else:
            if (tracks.detection_indices >= 0).any():  # plain rows
                self._template = None
            source = self._template
        if not is_supervision(source):
            return convert_to_instances(
                tracks, frame_size, source, self._get_identity_fields(tracks)
            )
        result = convert_to_supervision(tracks, source)
        result.data = self._get_identity_fields(tracks) | result.data
        if self._labels:
            labels = [self._get_label(index) for index in tracks.classes.tolist()]
            result.class_id = np.array([class_id for class_id, _ in labels], np.int64)
            result.data["class_name"] = np.array([name for _, name in labels], str)
        return result

    def _get_identity_fields(self, tracks: Tracks) -> dict[str, np.ndarray]:
        """A field of the same name in the caller's detections takes precedence over these."""
        fields = {"pred_embeddings": tracks.embeddings} if tracks.embeddings.shape[1] else {}
        return fields | ({"global_id": tracks.global_ids} if self._has_global_ids else {})

    def _register_label(self, class_id: int | None, name: str) -> int:
        """Return the class index of `name`. An unknown name gets one past `class_names`."""
        if name.lower() not in self._class_indices:
            # Derived from class_id, so that the index is the same after `Tracker.restore`.
            candidates = count(self._class_count + max(int(class_id or 0), 0))
            self._class_indices[name.lower()] = next(i for i in candidates if i not in self._labels)
        index = self._class_indices[name.lower()]
        self._labels[index] = index if class_id is None else int(class_id), name
        return index

    def _get_label(self, index: int) -> tuple[int, str]:
        """Return (class_id, class_name). The name is empty until the class has been detected."""
        class_id = index - self._class_count if index >= self._class_count else index
        return self._labels.get(index, (class_id, ""))
