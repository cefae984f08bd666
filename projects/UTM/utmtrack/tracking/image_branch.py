"""The camera, optical flow, network and memory of one video."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from scipy.special import expit, logit
from torchvision.ops import nms

from ..structures import Detections
from ..structures.head_outputs import HeadOutputs
from .camera import CameraMotion, CameraMotionEstimator
from .evidence import ObjectFlow
from .limits import check_object_count
from .memory_bank import MemoryBank
from .object_flow import measure_shifts
from .options import TrackerOptions

BUILTIN_NMS = 0.6  # IoU threshold among the builtin detector's refined boxes
NO_FLOW = ObjectFlow(np.zeros(0, np.int64), np.zeros((0, 2)), np.zeros((0, 2)))


class Network(Protocol):
    """The methods of `inference.UTMPredictor` that the branch calls."""

    follows_any_object: bool

    @property
    def propose(self) -> Callable[..., tuple[np.ndarray, np.ndarray]]: ...

    @property
    def run_heads(self) -> Callable[..., HeadOutputs]: ...

    def create_memory_bank(self) -> MemoryBank: ...


class NetworkImageBranch:
    """
    The `ImageBranch` of a real network. Frames are `PreprocessedFrame`s.

    Attributes:
        skipped_scores: for each class that was not requested of the builtin detector, the sum
            over the frames of its highest score.
    """

    def __init__(self, network: Network, options: TrackerOptions) -> None:
        self.network, self.options = network, options
        self.memory = network.create_memory_bank()
        self.embedding_dim = self.memory.embeddings.shape[1]
        self.follows_any_object = network.follows_any_object
        self.skipped_scores: defaultdict[int, float] = defaultdict(float)

    def estimate_motion(
        self,
        camera: CameraMotionEstimator,
        frame: Any,
        time: float,
        boxes: np.ndarray,
        expected_shifts: np.ndarray,
    ) -> tuple[CameraMotion, ObjectFlow]:
        previous, shot_index = camera.previous_thumbnail, camera.shot.index
        motion = camera.update(frame.gray_thumbnail, frame.size, boxes, time)
        current = camera.previous_thumbnail
        is_comparable = motion.shot_index == shot_index and current.shape == previous.shape
        if not len(boxes) or not is_comparable or current is previous:  # as after a blank frame
            return motion, NO_FLOW
        scale = max(current.shape) / max(frame.size)
        transform = motion.transform * [1, 1, scale]
        indices, shifts, disagreements = measure_shifts(
            previous, current, transform, boxes * scale, expected_shifts * scale
        )
        return motion, ObjectFlow(indices, shifts / scale, disagreements / scale)

    def get_color_thumbnail(self, frame: Any) -> np.ndarray:
        return frame.color_thumbnail

    def detect_objects(
        self, frame: Any, tracklet_boxes: np.ndarray, slots: np.ndarray, classes: np.ndarray
    ) -> tuple[Detections, HeadOutputs]:
        options, count = self.options, len(slots)
        proposals, objectness = self.network.propose(frame)
        outputs = self.network.run_heads(
            frame,
            proposals,
            tracklet_boxes,
            self.memory.get_roi_features(slots),
            refinement_steps=1 + options.rpn_refine_twice,
            with_rpn=True,
        )
        logits = logit(outputs.scores[count:].clip(1e-3, 1 - 1e-3))
        logits += options.rpn_weight * objectness + options.rpn_odds
        boxes, scores = outputs.boxes[count:], expit(logits / (1 + options.rpn_weight))
        labels = outputs.classes[count:]
        is_valid = (logits > 0) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        is_requested = np.isin(labels, classes)
        for label in np.unique(labels[is_valid & ~is_requested]).tolist():
            self.skipped_scores[label] += scores[is_valid & (labels == label)].max()
        kept = np.flatnonzero(is_valid & is_requested)
        kept = kept[nms(*map(torch.from_numpy, (boxes[kept], scores[kept])), BUILTIN_NMS).numpy()]
        check_object_count(len(kept))
        detections = Detections(boxes[kept], scores[kept], labels[kept], np.full(len(kept), -1))
        return detections, outputs[np.concatenate([np.arange(count), count + kept])]

    def run_heads(
        self,
        frame: Any,
        boxes: np.ndarray,
        tracklet_boxes: np.ndarray,
        slots: np.ndarray,
        refinement_steps: int,
    ) -> HeadOutputs:
        features = self.memory.get_roi_features(slots)
        return self.network.run_heads(
            frame, boxes, tracklet_boxes, features, refinement_steps=refinement_steps
        )

    def allocate_slots(self, count: int, used_slots: np.ndarray) -> np.ndarray:
        return self.memory.allocate(count, used_slots) if count else used_slots[:0]

    def update_memory(
        self, slots: np.ndarray, outputs: HeadOutputs, indices: np.ndarray
    ) -> np.ndarray:
        outputs = outputs[indices]
        self.memory.update(slots, outputs.embeddings, outputs.roi_features, outputs.visibility)
        return self.memory.get_embeddings(slots)
