"""UTM's step: detections, proposals, ROI heads, association, track management, memory, tracks."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from detectron2.config import CfgNode
from scipy.special import expit
from torch import nn
from torchvision.ops import nms

from ..modeling.association import Assignment, AssociationGraph, AssociationModel
from ..modeling.matching import LearnedMatcher
from ..structures import Detections, Tracks
from ..structures.boxes import compute_inside_fractions, convert_to_corners
from .appearance import update_appearance
from .assignment import solve_assignment
from .clock import FrameType
from .evidence import FrameEvidence, ImageBranch, NetworkOutputs
from .external_matcher import compute_affinities
from .features import FrameContext, build_assignment, build_graph
from .image_branch import NetworkImageBranch
from .limits import check_object_count
from .management import Decisions, find_removed, report_tracks, update_tracklets
from .motion_bank import COMPENSATED_MEDIUM, advance_filters, compensate_common_motion
from .options import TrackerOptions
from .registry import TRACK_MANAGER_REGISTRY
from .state import Field, TrackerState
from .statistics import VideoStatistics
from .statistics_update import record_confirmations
from .tracklets import NO_SLOT, TENTATIVE, Tracklets
from .utm_schema import UTM_SCHEMA, get_appearance_schema

NO_DETECTIONS = Detections(np.zeros((0, 4)), np.zeros(0), *np.zeros((2, 0), np.int64))
FIRST_INTERVAL = 1 / 30  # seconds; stands for the interval before a video's first frame
MAX_FOLLOWED_MISSES = 3  # runs of the detector; after them, a proposal needs a class score
LOOSE_BOX_IOU = 0.8  # below this mean IoU with their refined boxes, detections are refined twice


class StepRecord(NamedTuple):
    """
    The association model's inputs in one step, from which a training example is made.

    Attributes:
        graph, assignment: the inputs.
        detection_boxes: (N, 4) the graph's detections, as centre and size.
        refined_boxes: (N, 4) the same, after the box head.
        row_boxes: (R, 4) the first hypothesis of each row, as centre and size.
        match_probabilities: (P,) of the graph's pairs.
        kept_rows: the row of each tracklet that exists after the step.
    """

    graph: AssociationGraph[np.ndarray]
    assignment: Assignment[np.ndarray]
    detection_boxes: np.ndarray
    refined_boxes: np.ndarray
    row_boxes: np.ndarray
    match_probabilities: np.ndarray
    kept_rows: np.ndarray


@TRACK_MANAGER_REGISTRY.register()
class LearnedTrackManager(TrackerState):
    """One video's tracklets, and the step in which the association model updates them."""

    architecture = "UTM"

    def __init__(
        self,
        model: AssociationModel,
        options: TrackerOptions,
        images: ImageBranch | None = None,
        supported_classes: Sequence[int] = (),
        matcher: nn.Module | None = None,
    ) -> None:
        """
        Args:
            model: on the CPU.
            images: None if no frame will have an image.
            supported_classes: the detections' classes that the box head was trained on. The
                builtin detector reports only these.
            matcher: a class of `MATCHER_REGISTRY` that replaces the model's matching on keyframes.
        """
        super().__init__()
        self.model, self.options, self.images, self.matcher = model, options, images, matcher
        self.supported_classes = np.array(supported_classes, np.int64)
        empty, embedding_dim = NO_DETECTIONS, 0 if images is None else images.embedding_dim
        self.tracklets = Tracklets.create(
            empty.boxes, empty.boxes, empty.classes, 0, 0, embedding_dim
        )
        self.statistics = VideoStatistics()
        self.image_size = np.zeros(2, np.int64)

    @classmethod
    def from_config(cls, cfg: CfgNode, network: Any, supported_classes: Sequence[int]) -> Self:
        options = TrackerOptions.from_config(cfg)
        matcher = None if isinstance(network.matcher, LearnedMatcher) else network.matcher
        images = NetworkImageBranch(network, options)
        return cls(network.association, options, images, supported_classes, matcher)

    def get_schema(self) -> dict[str, Field]:
        images = self.images if isinstance(self.images, NetworkImageBranch) else None
        return UTM_SCHEMA | get_appearance_schema(images)

    def get_skipped_scores(self) -> Mapping[int, float]:
        return self.images.skipped_scores if isinstance(self.images, NetworkImageBranch) else {}

    def _estimate_uncertainty(self) -> float:
        """Counts doubtful reports, doubtful matches and new tracks that have no embedding yet."""
        tracklets = self.tracklets
        is_searched = self.clock.time - tracklets.observed_times <= self.options.search_seconds
        error_count = (
            np.minimum(tracklets.scores, 1 - tracklets.scores) @ is_searched
            + (1 - tracklets.match_scores[:, 0]) @ tracklets.is_recent
            + np.count_nonzero(tracklets.is_active & (tracklets.slots == NO_SLOT))
        )
        return float(error_count) / (tracklets.active_count + 1)

    def load_state_dict(self, state_dict: Mapping[str, np.ndarray]) -> None:
        super().load_state_dict(state_dict)
        if isinstance(self.images, NetworkImageBranch):
            self.images.memory.check_slots(self.tracklets.slots[self.tracklets.slots != NO_SLOT])

    def step(
        self, frame: Any, time: float, detections: Detections | None, frame_type: FrameType
    ) -> Tracks:
        """
        Args:
            frame: has `size`, the height and width in whose pixels all boxes are, and `has_image`.
            time: in seconds, later than the previous step's.
            detections: None if no detector ran on this frame.
            frame_type: what the schedule asks of the network.
        """
        return self.record_step(frame, time, detections, frame_type)[0]

    def record_step(
        self, frame: Any, time: float, detections: Detections | None, frame_type: FrameType
    ) -> tuple[Tracks, StepRecord]:
        """Run `step`, and also return what training needs of it."""
        evidence = self._collect_evidence(frame, time, detections, frame_type)
        context = FrameContext(evidence, self.tracklets, self.statistics)

        graph = build_graph(context)
        logits, nodes = self.model.score_pairs(_convert_to_tensors(graph))
        probabilities = expit(logits[-1].numpy())
        row_detections, match_scores, common_shift = self._match(context, graph, probabilities)
        assignment, row_boxes = build_assignment(
            context, row_detections, match_scores, common_shift
        )
        predictions = self.model.predict_tracks(nodes, _convert_to_tensors(assignment))

        decisions = Decisions.decode(predictions, row_detections, match_scores, row_boxes)
        tracklets, decisions = update_tracklets(context, decisions, self.options)
        self._confirm_tracklets(tracklets, context)
        if self.images is not None and evidence.network is not None:
            update_appearance(
                tracklets, decisions, evidence.network, self.images, time, self.options
            )
        tracks = report_tracks(tracklets, decisions, evidence)
        is_kept = ~find_removed(tracklets, decisions, time, self.options)
        self.tracklets = tracklets if is_kept.all() else tracklets[is_kept]
        if frame.has_image:
            self.clock.record_uncertainty(self._estimate_uncertainty())
        boxes, kept_rows = (
            (context.boxes, context.refined_boxes, row_boxes),
            decisions.rows[is_kept],
        )
        return tracks, StepRecord(graph, assignment, *boxes, probabilities, kept_rows)

    def _collect_evidence(
        self, frame: Any, time: float, detections: Detections | None, frame_type: FrameType
    ) -> FrameEvidence:
        """Advance the clock and the tracklets to `time`, and run the image branch."""
        if frame.size != tuple(self.image_size):
            self.tracklets, self.image_size = self.tracklets[:0], np.array(frame.size)
        clock, tracklets = self.clock, self.tracklets
        evidence = FrameEvidence(
            time=time,
            interval=time - clock.time if clock.frame_count else FIRST_INTERVAL,
            detector_interval=time - clock.detection_time if clock.frame_count else FIRST_INTERVAL,
            image_size=frame.size,
            detections=NO_DETECTIONS if detections is None else self._filter_detections(detections),
            has_detector_run=detections is not None or frame_type == FrameType.DETECTION,
            shot_index=self.camera.shot.index,
        )
        is_missed = (tracklets.miss_counts > 0) & (tracklets.observed_times < clock.keyframe_time)
        advance_filters(tracklets, evidence.interval, is_missed | ~tracklets.is_active)
        self.statistics.age += evidence.interval * bool(clock.frame_count)
        clock.advance(time)
        clock.record_detections(frame_type, detections is not None)
        if self.images is None or not frame.has_image:
            clock.keyframe_time = clock.detection_time
        else:
            self._estimate_motion(self.images, frame, evidence)
            evidence.thumbnail = self.images.get_color_thumbnail(frame)
            if frame_type != FrameType.NON_KEYFRAME:
                self._run_network(self.images, frame, evidence, frame_type == FrameType.DETECTION)
                clock.keyframe_time = time
        self.statistics.add_scores(evidence.detections.scores)
        return evidence

    def _filter_detections(self, detections: Detections) -> Detections:
        """Remove improbable boxes and near-identical ones. A score of exactly 0 is a label."""
        scores = detections.scores
        self.statistics.extend_score_range(scores)
        indices = nms(
            torch.from_numpy(detections.boxes), torch.from_numpy(scores), self.options.duplicate_iou
        ).numpy()
        if self.statistics.has_probabilities:
            indices = indices[
                ((scores >= self.options.min_detector_score) | (scores == 0))[indices]
            ]
        check_object_count(len(indices))
        return detections[indices]

    def _estimate_motion(self, images: ImageBranch, frame: Any, evidence: FrameEvidence) -> None:
        """Set the `camera`, `shot_index` and `flow` of `evidence`, and follow the camera."""
        tracklets, active = self.tracklets, np.flatnonzero(self.tracklets.is_active)
        evidence.camera, flow = images.estimate_motion(
            self.camera,
            frame,
            evidence.time,
            convert_to_corners(tracklets.boxes[active]),
            tracklets.velocity[active, COMPENSATED_MEDIUM, :2] * evidence.interval,
        )
        evidence.flow = flow._replace(indices=active[flow.indices])
        evidence.shot_index = evidence.camera.shot_index
        tracklets.follow_camera(evidence.camera)

    def _run_network(
        self, images: ImageBranch, frame: Any, evidence: FrameEvidence, is_detector: bool
    ) -> None:
        """Set `evidence.network` and, if the network `is_detector`, `evidence.detections`."""
        tracklets = self.tracklets
        boxes = convert_to_corners(tracklets.propagate_boxes(evidence.interval, evidence.flow))
        # Appearance alone would follow a false detection for ever, so a detector must confirm it.
        is_followed = images.follows_any_object & (tracklets.miss_counts <= MAX_FOLLOWED_MISSES)
        indices = np.flatnonzero(
            (tracklets.slots != NO_SLOT)
            & (tracklets.shot_indices == evidence.shot_index)
            & (self.clock.keyframe_time - tracklets.observed_times <= self.options.search_seconds)
            & (compute_inside_fractions(boxes, frame.size) > 0.1)
            & (self._is_supported(tracklets.classes) | is_followed)
        )
        proposals = boxes[indices], tracklets.slots[indices]
        if is_detector:
            evidence.detections, outputs = images.detect_objects(
                frame, *proposals, self.supported_classes
            )
            self.statistics.extend_score_range(evidence.detections.scores)
        else:
            steps = 2 if self.statistics.means["head_iou"] < LOOSE_BOX_IOU else 1
            outputs = images.run_heads(frame, evidence.detections.boxes, *proposals, steps)
        scores, count = outputs.scores, len(indices)
        identity_scores = outputs.same_identity_scores[:count] * is_followed[indices]
        scores[:count] = np.maximum(scores[:count], identity_scores)
        is_supported = self._is_supported(evidence.detections.classes)
        evidence.network = NetworkOutputs(outputs, indices, is_supported)

    def _is_supported(self, classes: np.ndarray) -> np.ndarray:
        return (classes[:, None] == self.supported_classes).any(axis=1)

    def _match(
        self, context: FrameContext, graph: AssociationGraph[np.ndarray], probabilities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the `row_detections`, `match_scores` and `common_shift` of `build_assignment`."""
        evidence, tracklets = context.evidence, context.tracklets
        scores = np.zeros((len(evidence.detections), len(tracklets)))
        scores[graph.pair_detections, graph.pair_tracklets] = probabilities
        if self.matcher is not None and evidence.network is not None:
            affinities = compute_affinities(self.matcher, context)
        else:
            affinities = scores - self.options.match_threshold
        detections, matched = solve_assignment(affinities)

        predictions = tracklets.position[matched, COMPENSATED_MEDIUM, :2]
        innovations = (context.boxes[detections, :2] - predictions)[tracklets.is_recent[matched]]
        common_shift = compensate_common_motion(tracklets, innovations, evidence.detector_interval)
        row_detections = np.full(len(tracklets), -1)
        row_detections[matched] = detections
        is_unmatched = np.ones(len(evidence.detections), bool)
        is_unmatched[detections] = False
        row_detections = np.concatenate([row_detections, np.flatnonzero(is_unmatched)])
        match_scores = np.ones(len(row_detections))
        match_scores[matched] = scores[detections, matched]
        return row_detections, match_scores, common_shift

    def _confirm_tracklets(self, tracklets: Tracklets, context: FrameContext) -> None:
        """Give an id to each tracklet that is reported for the first time."""
        confirmed = np.flatnonzero(tracklets.is_active & (tracklets.ids == TENTATIVE))
        tracklets.ids[confirmed] = self.allocate_ids(len(confirmed))
        record_confirmations(context, tracklets.boxes[confirmed], tracklets.active_count)


def _convert_to_tensors(arrays: Any) -> Any:
    """Convert each field of a named tuple of arrays."""
    return type(arrays)(*map(torch.from_numpy, arrays))
