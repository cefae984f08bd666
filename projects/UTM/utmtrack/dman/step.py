"""DMAN's tracking step."""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit
from torch import Tensor

from ..structures import Detections, Tracks
from ..structures.boxes import (
    compute_inside_fractions,
    compute_iou,
    convert_to_center_size,
    get_box_sizes,
)
from ..tracking.assignment import solve_assignment
from ..tracking.class_votes import get_majority_classes, has_class
from ..tracking.clock import FrameType
from ..tracking.frame import PreprocessedFrame
from ..tracking.limits import find_expired
from ..tracking.state import Field, TrackerState
from .candidates import Candidates
from .detection_selector import DetectionSelector
from .meta_arch import DMAN
from .options import DMANOptions
from .schema import create_schema
from .target_bank import TargetBank
from .targets import Targets

MIN_INSIDE_FRACTION = 0.5  # of an undetected target's box, for its filter to keep it tracked
CLASS_CHANGE_SECONDS = 0.5  # a target that is lost for longer matches only classes that it has had
NO_INDICES = np.zeros(0, np.int64)


class DMANState(TrackerState):
    """
    One video's targets. Correlation filters follow the tracked ones, and the attention networks
    recover the lost ones. Methods take `image` as floats (1, 3, H, W).

    Args:
        supported_classes: the class indices of detections that `model` was trained on.
    """

    architecture = "DMAN"

    def __init__(self, model: DMAN, options: DMANOptions, supported_classes: list[int]) -> None:
        super().__init__()
        self.model = model
        self.options = options
        self.selector = DetectionSelector(model, options, supported_classes)
        self.memory = TargetBank(model, options.filter)
        self.tracklets = Targets.create(Candidates.create_empty(), NO_INDICES, 0, 0.0)

    def get_schema(self) -> dict[str, Field]:
        return create_schema(self.memory)

    def load_state_dict(self, state_dict: Mapping[str, np.ndarray]) -> None:
        super().load_state_dict(state_dict)
        self.memory.check_slots(self.tracklets.slots)

    def step(
        self,
        frame: PreprocessedFrame,
        time: float,
        detections: Detections | None,
        frame_type: FrameType,
    ) -> Tracks:
        image = self.model.convert_to_tensor(frame.image)
        candidates, indices = Candidates.create_empty(), NO_INDICES
        if detections is not None:  # first, so that invalid input leaves the targets unchanged
            candidates = self.selector.select_candidates(image, detections)
        self._predict_motion(frame, time)
        located = self._locate_targets(image)
        if detections is not None:
            matched, indices = self._match_candidates(image, candidates)
            self._update_hit_rates(indices)
            started, new_indices = self._start_targets(candidates, matched, indices)
            candidates = candidates[np.concatenate([matched, started])]
            indices = np.concatenate([indices, new_indices])
            heights = self.tracklets.record_detections(indices, candidates, time)
            self.selector.statistics.add_heights(heights)
        self._update_status(located, indices, frame.size)
        self._update_appearance(image, indices)
        tracks = self._report_tracks(indices, candidates)
        self._remove_targets()
        return tracks

    @property
    def _is_in_shot(self) -> np.ndarray:
        return self.tracklets.shot_indices == self.camera.shot.index

    @property
    def _is_active(self) -> np.ndarray:
        return self.tracklets.is_tracked & self.tracklets.is_confirmed & self._is_in_shot

    def _predict_motion(self, frame: PreprocessedFrame, time: float) -> None:
        targets, boxes = self.tracklets, self.tracklets.boxes
        motion = self.camera.update(frame.gray_thumbnail, frame.size, boxes[self._is_active], time)
        # An object that has left the image can only return across the border, so it stops there.
        targets.velocity[compute_inside_fractions(boxes, frame.size) == 0] = 0
        targets.predict_boxes(time - self.clock.time)
        targets.apply_camera_motion(self._is_in_shot, motion.transform)
        self.clock.advance(time)

    def _locate_targets(self, image: Tensor) -> np.ndarray:
        """Correct tracked targets by their filters' peaks; return the indices of those with one."""
        targets = self.tracklets
        indices = np.flatnonzero(targets.is_tracked & self._is_in_shot)
        if not len(indices):
            return indices
        boxes, peaks = self.memory.locate_boxes(
            image, targets.slots[indices], targets.boxes[indices]
        )
        has_peak = peaks > self.options.min_peak
        indices, boxes = indices[has_peak], boxes[has_peak]
        center_std = self.options.filter_std * get_box_sizes(boxes) / peaks[has_peak, None]
        size_std = 1e3 * center_std  # a filter does not measure size
        targets.correct_boxes(indices, boxes, np.column_stack([center_std, size_std]))
        return indices

    def _match_candidates(
        self, image: Tensor, candidates: Candidates
    ) -> tuple[np.ndarray, np.ndarray]:
        """
        Match in three rounds: active targets by IoU, the other confirmed targets by appearance,
        and tentative targets by IoU. Return the indices of the matched candidates and targets.
        """
        targets, options = self.tracklets, self.options
        iou = compute_iou(candidates.boxes, targets.boxes)
        is_free = np.tile(self._is_in_shot, (len(candidates), 1))

        def assign_pairs(affinities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rows, columns = solve_assignment(affinities * is_free)
            is_free[rows], is_free[:, columns] = False, False
            return rows, columns

        continued = assign_pairs((iou - options.min_iou) * self._is_active)
        is_eligible = is_free & targets.is_confirmed & self._gate_recovery(candidates)
        recovered = assign_pairs(self._compute_affinities(image, candidates, iou, is_eligible))
        tentative = assign_pairs((iou - options.min_iou) * ~targets.is_confirmed)

        _, indices = recovered
        self.memory.reset_filters(targets.slots[indices])
        targets.filter_times[indices], targets.hit_rates[indices] = -np.inf, 1
        matched, indices = np.concatenate([continued, recovered, tentative], axis=1)
        targets.correct_boxes(indices, candidates.boxes[matched], candidates.box_std[matched])
        return matched, indices

    def _gate_recovery(self, candidates: Candidates) -> np.ndarray:
        """Return (candidates, targets): True where score, position, height and class agree."""
        targets, options = self.tracklets, self.options
        positions = convert_to_center_size(candidates.boxes)[:, None]
        distances = np.linalg.norm(positions[:, :, :2] - targets.position[:, :2], axis=2)
        height_ratios = positions[:, :, 3] / targets.position[:, 3]
        is_recent = self.clock.time - targets.update_times <= CLASS_CHANGE_SECONDS
        return (
            (candidates.logits[:, None] > options.start_logit)
            & (distances < options.search_widths * targets.position[:, 2])
            & (np.minimum(height_ratios, 1 / height_ratios) > options.min_height_ratio)
            & (has_class(targets.class_votes, candidates.classes) | is_recent)
        )

    def _compute_affinities(
        self, image: Tensor, candidates: Candidates, iou: np.ndarray, is_eligible: np.ndarray
    ) -> np.ndarray:
        """Return (candidates, targets): positive where an `is_eligible` pair may be matched."""
        targets, options = self.tracklets, self.options
        # A state that was restored under other weights has targets without appearance samples.
        affinities = (iou - options.min_iou) * is_eligible
        rows, columns = np.nonzero(is_eligible & np.isfinite(targets.sample_times))
        if len(rows):
            unique_rows, inverse = np.unique(rows, return_inverse=True)
            features = self._extract_features(image, candidates.boxes[unique_rows])
            scores = self.memory.compute_affinities(features, inverse, targets.slots[columns])
            scores = scores + options.iou_weight * iou[rows, columns]
            affinities[rows, columns] = scores - options.min_affinity
        return affinities

    def _extract_features(self, image: Tensor, boxes: np.ndarray) -> Tensor:
        return self.model.extract_features(self.model.crop_boxes(image, image.new_tensor(boxes)))

    def _update_hit_rates(self, detected: np.ndarray) -> None:
        targets, clock = self.tracklets, self.clock
        decay = np.exp((clock.detection_time - clock.time) / self.options.hit_rate_seconds)
        targets.hit_rates[self._is_in_shot] *= decay
        targets.hit_rates[detected] += 1 - decay
        clock.detection_time = clock.time

    def _start_targets(
        self, candidates: Candidates, matched: np.ndarray, detected: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """
        Start targets from candidates that are not `matched` and overlap no `detected` target.
        Return their indices among the candidates and among the targets.
        """
        targets, options = self.tracklets, self.options
        iou = compute_iou(candidates.boxes, targets.boxes[detected]).max(axis=1, initial=0)
        is_eligible = (candidates.logits > options.start_logit) & (iou < options.start_iou)
        is_eligible[matched] = False
        started = np.flatnonzero(is_eligible)
        if len(started):
            slots = self.memory.allocate(len(started), targets.slots)
            self.tracklets += Targets.create(
                candidates[started], slots, self.camera.shot.index, self.clock.time
            )
        return started, len(targets) + np.arange(len(started))

    def _update_status(
        self, located: np.ndarray, detected: np.ndarray, image_size: tuple[int, int]
    ) -> None:
        """Mark the targets of the current shot as tracked or lost, and confirm tentative ones."""
        targets, options, clock = self.tracklets, self.options, self.clock
        boxes, is_in_shot = targets.boxes, self._is_in_shot
        iou = compute_iou(boxes[located], boxes[detected]).max(axis=1, initial=0)
        targets.is_tracked[is_in_shot] = False
        targets.is_tracked[located] = (
            (compute_inside_fractions(boxes[located], image_size) > MIN_INSIDE_FRACTION)
            & (iou < options.max_overlap)
            & (targets.hit_rates[located] > options.min_hit_rate)
        )
        targets.is_tracked[detected] = True
        targets.update_times[targets.is_tracked & is_in_shot] = clock.time

        is_reliable = clock.has_elapsed(targets.start_times, options.tentative_seconds, clock.time)
        is_reliable |= targets.logits > options.confirmation_logit
        confirmed = np.sort(detected[(is_reliable & ~targets.is_confirmed)[detected]])
        targets.ids[confirmed] = self.allocate_ids(len(confirmed))

    def _update_appearance(self, image: Tensor, detected: np.ndarray) -> None:
        """Only `detected` targets are sampled, so that a filter does not learn its own drift."""
        targets, options, clock = self.tracklets, self.options, self.clock
        boxes = targets.boxes
        is_due = clock.has_elapsed(targets.filter_times, options.filter.update_interval, clock.time)
        if len(indices := detected[is_due[detected]]):
            self.memory.update_filters(image, targets.slots[indices], boxes[indices])
            targets.filter_times[indices] = clock.time
        is_due = clock.has_elapsed(targets.sample_times, options.sample_interval, clock.time)
        if len(indices := detected[(is_due & targets.is_confirmed)[detected]]):
            features = self._extract_features(image, boxes[indices])
            self.memory.add_samples(targets.slots[indices], features)
            targets.sample_times[indices] = clock.time

    def _report_tracks(self, detected: np.ndarray, candidates: Candidates) -> Tracks:
        """Return the active targets; `candidates` are the matches of the targets `detected`."""
        targets = self.tracklets
        boxes, detection_indices = targets.boxes, np.full(len(targets), -1)
        boxes[detected] += self.options.detection_box_weight * (candidates.boxes - boxes[detected])
        detection_indices[detected] = candidates.detection_indices
        return Tracks(
            ids=targets.ids,
            boxes=boxes,
            scores=expit(targets.logits),
            classes=get_majority_classes(targets.class_votes),
            detection_indices=detection_indices,
            is_observed=targets.is_tracked,
        )[self._is_active]

    def _remove_targets(self) -> None:
        options, clock = self.options, self.clock
        targets = self.tracklets[self.tracklets.is_tracked | self.tracklets.is_confirmed]
        is_expired = find_expired(
            clock.time - targets.update_times,
            targets.update_times < clock.detection_time,
            options.lost_seconds,
            options.max_lost,
        )
        self.tracklets = targets[~is_expired] if is_expired.any() else targets
