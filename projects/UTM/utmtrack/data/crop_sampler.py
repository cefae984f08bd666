"""Training batches for a crop backbone: noisy boxes in frames that the teacher has processed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ..modeling.distillation import DistillationBatch
from ..structures.boxes import (
    compute_inside_fractions,
    compute_iou,
    convert_to_center_size,
    convert_to_corners,
    get_box_areas,
    get_box_sizes,
)
from ..structures.crops import CropLayout

# Standard deviations of a box, relative to its size, and their probabilities. The largest yields
# background.
BOX_NOISE = {0.04: 0.3, 0.08: 0.3, 0.14: 0.2, 0.25: 0.12, 0.8: 0.08}
GROUP_NOISE = (0, 0.05, 0.12)  # of a second box that shares the crop
NOISE_FACTORS = np.array([1, 0.6, 1.2, 1.2])  # for centre x, centre y, log width and log height
DETECTION_PROBABILITY = 0.3  # that a box is one of the frame's real detections
MIN_SIZE, FULL_WEIGHT_SIZE = 10, 30  # in pixels; the teacher is unreliable on small objects


class TeacherFrame(NamedTuple):
    """
    Attributes:
        image: (H, W, 3) uint8, in the model's channel order.
        feature_map: (H / 8, W / 8, C) float16, from the teacher's backbone.
        gt_boxes, detections: (G, 4) visible objects, and (D, 4).
        has_exact_boxes: False for re-identification crops.
    """

    image: np.ndarray
    feature_map: np.ndarray
    gt_boxes: np.ndarray
    detections: np.ndarray
    has_exact_boxes: bool


class CropSampler:
    """Draws objects from `frames` of one size, with a lower probability in a crowded frame."""

    def __init__(
        self, frames: Sequence[TeacherFrame], padding_color: Sequence[float], seed: int
    ) -> None:
        self.padding_color, self.rng = padding_color, np.random.default_rng(seed)
        self.objects: list[tuple[TeacherFrame, np.ndarray]] = []
        weights = []
        for frame in frames:
            boxes, (height, width, _) = frame.gt_boxes, frame.image.shape
            sizes = np.sqrt(get_box_areas(boxes))
            is_used = (sizes > MIN_SIZE) & (compute_inside_fractions(boxes, (height, width)) > 0.5)
            self.objects += [(frame, box) for box in boxes[is_used]]
            weights.append(np.minimum(sizes[is_used] / FULL_WEIGHT_SIZE, 1) / is_used.sum() ** 0.5)
        self.probabilities = np.concatenate(weights, dtype=float)
        self.probabilities /= self.probabilities.sum()

    def sample_batch(self, count: int) -> tuple[np.ndarray, CropLayout, DistillationBatch]:
        """Return `count` crops (N, H, W, 3), their layout, and their targets."""
        indices = self.rng.choice(len(self.objects), count, p=self.probabilities)
        frames = [self.objects[index][0] for index in indices]
        gt_boxes = np.array([self.objects[index][1] for index in indices], float)
        boxes = self._perturb_boxes(gt_boxes, list(BOX_NOISE), list(BOX_NOISE.values()))
        for index, frame in enumerate(frames):
            detections = frame.detections[get_box_sizes(frame.detections).min(axis=1) > 3]
            if len(detections) and self.rng.random() < DETECTION_PROBABILITY:
                boxes[index] = self.rng.choice(detections)
                gt_boxes[index] = frame.gt_boxes[
                    compute_iou(boxes[[index]], frame.gt_boxes).argmax()
                ]

        pairs = np.stack([boxes, self._perturb_boxes(boxes, GROUP_NOISE)])
        regions = np.hstack([pairs[:, :, :2].min(axis=0), pairs[:, :, 2:].max(axis=0)])
        crops = [
            CropLayout.from_regions(region[None]).extract_crops(frame.image, self.padding_color)[0]
            for frame, region in zip(frames, regions, strict=True)
        ]
        is_foreground = compute_iou(boxes, gt_boxes).diagonal() > 0.5
        batch = DistillationBatch(
            torch.from_numpy(np.stack([f.feature_map for f in frames])).float().permute(0, 3, 1, 2),
            torch.from_numpy(boxes).float(),
            torch.from_numpy(gt_boxes).float(),
            torch.from_numpy(is_foreground & [frame.has_exact_boxes for frame in frames]),
        )
        return np.stack(crops), CropLayout.from_regions(regions), batch

    def _perturb_boxes(
        self, boxes: np.ndarray, stds: Sequence[float], probabilities: Sequence[float] | None = None
    ) -> np.ndarray:
        std = self.rng.choice(stds, (len(boxes), 1), p=probabilities)
        noise = self.rng.normal(0, std * NOISE_FACTORS)
        centers, sizes = np.hsplit(convert_to_center_size(boxes), 2)
        return convert_to_corners(
            np.hstack([centers + sizes * noise[:, :2], sizes * np.exp(noise[:, 2:])])
        )
