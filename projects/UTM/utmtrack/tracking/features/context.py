import numpy as np

from ...structures.boxes import convert_to_center_size, convert_to_corners
from ...structures.head_outputs import HeadOutputs
from ..color_templates import BoxColors, compute_cell_visibility, sample_colors
from ..evidence import FrameEvidence
from ..motion_bank import COMPENSATED_SLOW, FAST, MEDIUM, MIN_SIZE, NUM_FILTERS
from ..statistics import VideoStatistics
from ..tracklets import Tracklets
from .encoding import (
    SIZE,
    compress,
    compute_overlaps,
    encode_probabilities,
    get_row_maxima,
    stack_features,
)

# A tracklet's reference boxes are its filters' predictions, then these: its last measurement, its
# last output box moved to this frame, and its proposal as the box head refined it.
MEASURED, PROPAGATED, PROPOSED = range(NUM_FILTERS, NUM_FILTERS + 3)
INNOVATION_REFERENCES = [FAST, MEDIUM, COMPENSATED_SLOW, MEASURED]
# A detection's descriptor: log width, log height, x and bottom; score (twice), overlap, occlusion.
NUM_DESCRIPTORS, NUM_GEOMETRIC_DESCRIPTORS = 8, 4
HEAD_DIM = 10


class FrameContext:
    """
    One frame's N detections and M tracklets, and what several groups of features need of them.

    Attributes:
        extent: (2,) width and height of the image.
        boxes: (N, 4) the detections.
        refined_boxes: (N, 4) the box head's output for them; where it has none, the same.
        scores: (N,) their scores, from 0 to 1.
        ious, coverages: (N, N) their overlaps with one another; 0 on the diagonal.
        descriptors: (N, NUM_DESCRIPTORS) what a tracklet averages of its detections.
        references: (M, 8, 4) where each tracklet may be.
        has_proposal: (M,) whether the network ran on the tracklet's proposal.
        elapsed: (M,) seconds since each tracklet was observed.
        signs: (M, 4) multiplies an offset into the tracklet's mirrored coordinates.
        colors, propagated_colors: at the detections and at the tracklets' PROPAGATED boxes; None
            without an image.
        cosines: (2, N, M) of the detections to the tracklets' two embeddings; on keyframes only.
        detection_cosines: (N, N) on keyframes only.
    """

    def __init__(
        self, evidence: FrameEvidence, tracklets: Tracklets, statistics: VideoStatistics
    ) -> None:
        self.evidence, self.tracklets, self.statistics = evidence, tracklets, statistics
        self.extent = np.array(evidence.image_size[::-1], float)

        corners = evidence.detections.boxes
        self.boxes = self.refined_boxes = convert_to_center_size(corners)
        self.scores = statistics.normalize_scores(evidence.detections.scores)
        self.ious, self.coverages = compute_overlaps(corners, corners)
        self.ious.flat[:: len(corners) + 1] = self.coverages.flat[:: len(corners) + 1] = 0
        self.descriptors = stack_features(
            describe_geometry(self.boxes, self.extent),
            [
                2 * self.scores - 1,
                encode_probabilities(self.scores),
                2 * get_row_maxima(self.ious),
                get_row_maxima(self.coverages * (corners[:, 3] > corners[:, 3:])),
            ],
        )

        count = len(tracklets)
        self.references = np.empty((count, PROPOSED + 1, 4))
        self.references[:, :NUM_FILTERS] = tracklets.position
        self.references[:, MEASURED] = tracklets.measured_boxes
        self.references[:, PROPAGATED:] = tracklets.propagate_boxes(
            evidence.interval, evidence.flow
        )[:, None]
        self.has_proposal = np.zeros(count, bool)
        self.elapsed = evidence.time - tracklets.observed_times
        self.signs = np.ones((count, 4))
        self.signs[:, 0] = np.copysign(1, tracklets.velocity[:, MEDIUM, 0])

        self.colors: BoxColors | None = None
        self.propagated_colors: BoxColors | None = None
        if evidence.thumbnail is not None:
            colors = self._sample_colors(evidence.thumbnail)
            self.colors, self.propagated_colors = colors[: len(corners)], colors[len(corners) :]
        if (network := evidence.network) is not None:
            refined_boxes = _convert_head_boxes(network.detections)
            self.refined_boxes = np.where(network.is_supported[:, None], refined_boxes, self.boxes)
            proposed_boxes = _convert_head_boxes(network.proposals)
            self.references[network.proposal_indices, PROPOSED] = proposed_boxes
            self.has_proposal[network.proposal_indices] = True
            embeddings = network.detections.embeddings
            self.cosines = embeddings @ tracklets.embeddings.transpose(1, 2, 0)
            self.detection_cosines = embeddings @ embeddings.T

    def _sample_colors(self, thumbnail: np.ndarray) -> BoxColors:
        """A detection is occluded by the one in front of it that covers most of it."""
        corners, size = self.evidence.detections.boxes, self.evidence.image_size
        boxes = np.concatenate([corners, convert_to_corners(self.references[:, PROPAGATED])])
        regions, opacities = np.zeros_like(boxes), np.zeros(len(boxes))
        if count := len(corners):
            weights = self.scores * (corners[:, 3] > corners[:, 3:])
            occluders = (self.coverages * weights).argmax(axis=1)
            regions[:count], opacities[:count] = (
                corners[occluders],
                weights[range(count), occluders],
            )
        visibility = compute_cell_visibility(boxes, regions, size, opacities**2)
        return BoxColors(sample_colors(thumbnail, size, boxes), visibility)

    def compute_innovations(self, detections: np.ndarray, tracklets: np.ndarray) -> np.ndarray:
        """Return the residuals (K, NUM_INNOVATIONS) of K `detections` that continue `tracklets`."""
        references = self.references[tracklets[:, None], INNOVATION_REFERENCES]
        boxes = self.boxes[detections, None]
        return stack_features(np.abs(compress((boxes - references) / boxes[..., SIZE])))

    def compute_margins(self, boxes: np.ndarray) -> np.ndarray:
        """Return the distances (..., 4) from `boxes` to the left, top, right and bottom border."""
        distances = np.concatenate([boxes[..., :2], self.extent - boxes[..., :2]], axis=-1)
        return distances / boxes[..., SIZE] - 0.5

    def describe_head_outputs(
        self, outputs: HeadOutputs, ious: np.ndarray, is_proposal: bool
    ) -> np.ndarray:
        """Return features (K, HEAD_DIM). `ious` are between the head's input and output boxes."""
        mean_score = self.statistics.means["proposal_score" if is_proposal else "head_score"]
        same_identity_scores = outputs.same_identity_scores * is_proposal
        sizes = _convert_head_boxes(outputs)[:, 2:]
        return stack_features(
            np.log(np.clip(outputs.box_std[:, :2] / sizes, 1e-3, 1)) + 3,
            [
                np.ones(len(ious)),
                2 * outputs.scores - 1,
                encode_probabilities(outputs.scores),
                2 * (outputs.scores - mean_score),
                same_identity_scores,
                encode_probabilities(same_identity_scores),
                2 * outputs.visibility - 1,
                4 * ious - 3,
            ],
        )


def describe_geometry(boxes: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """Return the geometric descriptors (N, 4) of `boxes`. `extent` is width and height."""
    bottoms = boxes[:, 1] + boxes[:, 3] / 2
    return stack_features(
        4 * np.log(boxes[:, 2:] / extent.max()),
        [boxes[:, 0] * (4 / extent[0]), bottoms * (10 / extent[1])],
    )


def _convert_head_boxes(outputs: HeadOutputs) -> np.ndarray:
    boxes = convert_to_center_size(outputs.boxes)
    boxes[:, 2:] = np.maximum(boxes[:, 2:], MIN_SIZE)
    return boxes
