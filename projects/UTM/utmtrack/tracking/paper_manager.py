"""The paper's step: Tracktor's track management around its matcher and its memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import nn
from torchvision.ops import nms

from ..errors import InputError
from ..structures import Detections, Table, Tracks
from ..structures.boxes import compute_iou, convert_to_center_size, convert_to_corners
from ..structures.head_outputs import HeadOutputs
from .assignment import solve_assignment
from .clock import FrameType
from .external_matcher import DETECTION_STD, build_matcher_graph
from .frame import PreprocessedFrame
from .image_branch import Network
from .limits import check_object_count, find_expired
from .motion_bank import transform_boxes
from .registry import TRACK_MANAGER_REGISTRY
from .state import APPEARANCE_PREFIX, Field, TrackerState
from .tracklets import NO_SLOT
from .utm_schema import get_memory_schema


@dataclass
class PaperTracklets(Table):
    """
    Attributes:
        boxes: (M, 4) the last corners, moved with the camera since.
        is_active: (M,) whether the tracklet was matched in the last frame.
        observed_times: (M,) when it was last matched.
        slots: (M,) index in the memory bank; NO_SLOT after a state of other weights was restored.
    """

    ids: np.ndarray
    boxes: np.ndarray
    classes: np.ndarray
    is_active: np.ndarray
    observed_times: np.ndarray
    slots: np.ndarray

    @classmethod
    def create(cls, ids: np.ndarray, boxes: np.ndarray, classes: np.ndarray) -> Self:
        count = len(ids)
        return cls(
            ids, boxes, classes, np.ones(count, bool), np.zeros(count), np.full(count, NO_SLOT)
        )


@TRACK_MANAGER_REGISTRY.register()
class PaperTrackManager(TrackerState):
    """
    The network refines the active tracklets' last boxes and the detections. Those that it
    classifies as objects are the candidates, which the matcher assigns to the tracklets by
    appearance. It runs on every frame, and has no motion model but the camera's.
    """

    architecture = "UTM with PaperTrackManager"

    def __init__(
        self,
        network: Network,
        matcher: nn.Module,
        supported_classes: Sequence[int],
        *,
        score_threshold: float,
        track_nms: float,
        detection_nms: float,
        lost_seconds: float,
        max_lost: int,
    ) -> None:
        """
        In private mode, tracks start from the `supported_classes` only. The keyword arguments are
        keys of `MODEL.TRACK_MANAGER` and of `TRACKER`.
        """
        super().__init__()
        self.supported_classes = supported_classes
        self.network, self.matcher, self.memory = network, matcher, network.create_memory_bank()
        self.score_threshold, self.lost_seconds = score_threshold, lost_seconds
        self.track_nms, self.detection_nms, self.max_lost = track_nms, detection_nms, max_lost
        self.tracklets = PaperTracklets.create(np.zeros(0, int), np.zeros((0, 4)), np.zeros(0, int))

    @classmethod
    def from_config(cls, cfg: CfgNode, network: Any, supported_classes: Sequence[int]) -> Self:
        options = cfg.MODEL.TRACK_MANAGER
        return cls(
            network,
            network.matcher,
            supported_classes,
            score_threshold=options.SCORE_THRESHOLD,
            track_nms=options.TRACK_NMS,
            detection_nms=options.DETECTION_NMS,
            lost_seconds=cfg.TRACKER.LOST_SECONDS,
            max_lost=cfg.TRACKER.MAX_LOST,
        )

    def get_schema(self) -> dict[str, Field]:
        return get_memory_schema(self.memory, "memory") | {
            "tracklets.id": Field("tracklets.ids", "int64", ("M",)),
            "tracklets.box": Field("tracklets.boxes", "float64", ("M", 4)),
            "tracklets.class": Field("tracklets.classes", "int64", ("M",)),
            "tracklets.is_active": Field("tracklets.is_active", "bool", ("M",)),
            "tracklets.observed_time": Field("tracklets.observed_times", "float64", ("M",)),
            f"{APPEARANCE_PREFIX}slot": Field("tracklets.slots", "int64", ("M",), default=NO_SLOT),
        }

    def load_state_dict(self, state_dict: Mapping[str, np.ndarray]) -> None:
        super().load_state_dict(state_dict)
        self.memory.check_slots(self.tracklets.slots[self.tracklets.slots != NO_SLOT])

    def step(
        self,
        frame: PreprocessedFrame,
        time: float,
        detections: Detections | None,
        frame_type: FrameType,
    ) -> Tracks:
        if not frame.has_image:
            raise InputError("expected a frame as a NumPy array: PaperTrackManager needs one")
        self.clock.advance(time)
        self.clock.record_detections(frame_type, detections is not None)
        self._follow_camera(frame, time)
        self._restore_memory(frame)
        candidates, classes, input_indices, is_detection = self._find_candidates(
            frame, detections, frame_type == FrameType.DETECTION
        )
        rows, matched = self._match(candidates)

        # Only a detection starts a track, never a tracklet's own proposal.
        new_rows = np.setdiff1d(np.flatnonzero(is_detection), rows)
        new_ids, count = self.allocate_ids(len(new_rows)), len(self.tracklets)
        new = PaperTracklets.create(new_ids, candidates.boxes[new_rows], classes[new_rows])
        new.slots = self.memory.allocate(len(new), self.tracklets.slots)
        tracklets = self.tracklets + new
        rows = np.r_[rows[matched.argsort()], new_rows]
        active = np.r_[np.sort(matched), count : len(tracklets)]
        tracklets.is_active = np.isin(np.arange(len(tracklets)), active)
        tracklets.boxes[active], tracklets.observed_times[active] = candidates.boxes[rows], time
        self._update_memory(tracklets.slots[active], candidates[rows])

        ages, is_lost = time - tracklets.observed_times, ~tracklets.is_active
        self.tracklets = tracklets[~find_expired(ages, is_lost, self.lost_seconds, self.max_lost)]
        return Tracks(
            ids=tracklets.ids[active],
            boxes=tracklets.boxes[active],
            scores=candidates.scores[rows],
            classes=tracklets.classes[active],
            detection_indices=input_indices[rows],
            is_observed=np.ones(len(active), bool),
            embeddings=self.memory.get_embeddings(tracklets.slots[active]),
        )

    def _follow_camera(self, frame: PreprocessedFrame, time: float) -> None:
        """Move the tracklets with the camera. A scene cut ends them."""
        tracklets, shot_index = self.tracklets, self.camera.shot.index
        foreground = tracklets.boxes[tracklets.is_active]
        motion = self.camera.update(frame.gray_thumbnail, frame.size, foreground, time)
        moved = transform_boxes(convert_to_center_size(tracklets.boxes), motion.transform)
        tracklets.boxes = convert_to_corners(moved)
        self.tracklets = tracklets if motion.shot_index == shot_index else tracklets[:0]

    def _restore_memory(self, frame: PreprocessedFrame) -> None:
        """Embed the tracklets of a state that other weights saved, at their last boxes."""
        tracklets = self.tracklets
        if (tracklets.slots == NO_SLOT).any():
            features = self.memory.get_roi_features(tracklets.slots[:0])
            outputs = self.network.run_heads(frame, tracklets.boxes, tracklets.boxes[:0], features)
            tracklets.slots = self.memory.allocate(len(tracklets), tracklets.slots[:0])
            self._update_memory(tracklets.slots, outputs)

    def _find_candidates(
        self, frame: PreprocessedFrame, detections: Detections | None, is_private: bool
    ) -> tuple[HeadOutputs, np.ndarray, np.ndarray, np.ndarray]:
        """
        Returns:
            The K candidates, and (K,) each: their classes; the index in the caller's input of the
            detection that each is or suppressed, or -1; whether it is not a tracklet's proposal.
        """
        active = self.tracklets[self.tracklets.is_active]
        boxes = np.zeros((0, 4)) if detections is None else detections.boxes
        if is_private:
            boxes = self.network.propose(frame, with_voting=False)[0]
        features = self.memory.get_roi_features(active.slots)
        outputs = self.network.run_heads(frame, boxes, active.boxes, features, with_rpn=is_private)
        classes, input_indices = outputs.classes.copy(), np.full(len(outputs), -1)
        if detections is not None:
            classes[len(active) :] = detections.classes
            input_indices[len(active) :] = detections.detection_indices

        def suppress_overlaps(indices: np.ndarray, threshold: float) -> np.ndarray:
            arrays = outputs.boxes[indices], outputs.scores[indices]
            return indices[nms(*map(torch.from_numpy, arrays), threshold).numpy()]

        has_area = (outputs.boxes[:, 2:] > outputs.boxes[:, :2]).all(axis=1)
        objects = np.flatnonzero(has_area & (outputs.scores > self.score_threshold))
        tracked = suppress_overlaps(objects[objects < len(active)], self.track_nms)
        detected = objects[objects >= len(active)]
        if is_private:
            detected = detected[np.isin(classes[detected], self.supported_classes)]
        ious = compute_iou(outputs.boxes[tracked], outputs.boxes[detected])
        rows, columns = solve_assignment(ious - self.detection_nms)
        input_indices[tracked[rows]] = input_indices[detected[columns]]
        is_free = (ious <= self.detection_nms).all(axis=0)
        kept = np.r_[tracked, suppress_overlaps(detected[is_free], self.detection_nms)]
        check_object_count(len(kept))
        return outputs[kept], classes[kept], input_indices[kept], kept >= len(active)

    def _match(self, candidates: HeadOutputs) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the matched candidates and of their tracklets (Eq 7 and 8)."""
        tracklets = self.tracklets
        if not len(candidates) or not len(tracklets):
            return solve_assignment(np.zeros((0, 0)))
        nodes = [
            (candidates.embeddings, candidates.boxes),
            (self.memory.get_embeddings(tracklets.slots), tracklets.boxes),
        ]
        graphs = [
            build_matcher_graph(e, convert_to_center_size(b), DETECTION_STD) for e, b in nodes
        ]
        return solve_assignment(self.matcher(*graphs).numpy())

    def _update_memory(self, slots: np.ndarray, outputs: HeadOutputs) -> None:
        if len(slots):
            self.memory.update(slots, outputs.embeddings, outputs.roi_features, outputs.visibility)
