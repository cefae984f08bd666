"""A shot, and the alignment of a new frame with it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from .optical_flow import track_points
from .texture import PATCH_SIZE, Texture

MAX_PATCH_ERROR = 0.16  # mean absolute difference of matching patches, relative to their range
MAX_RESIDUAL = 1.0  # of an inlier, in pixels of `Texture.fine`
MIN_INLIER_COUNT, MIN_INLIER_FRACTION = 8, 0.1
NEW_PATCH_WEIGHT = 0.15  # vote of a patch that was not background in the previous frame


class Alignment(NamedTuple):
    """
    The result of comparing a frame with the last frame of a shot.

    Attributes:
        similarity: from 0 to 1, about the fraction of the texture that the frames share.
        transform: (2, 3) camera motion in pixels of the tracked image, or None if not measurable.
        background_indices: grid indices of the patches that move with the camera.
    """

    similarity: float
    transform: np.ndarray | None
    background_indices: np.ndarray


class Fit(NamedTuple):
    """A `transform` (2, 3), its inlier mask (P,), and their fraction of the patches' votes."""

    transform: np.ndarray | None
    is_inlier: np.ndarray
    support: float


@dataclass
class Shot:
    """
    A run of frames without a scene cut. The default instance has no frame.

    Attributes:
        index: distinguishes the shots of a video.
        image_size: (2,) height and width of the tracked image.
        thumbnail: gray image of the last frame that was not blank.
        background_indices: of the last `Alignment`.
        last_transform: (2, 3) camera motion into that frame.
        mean_similarity: running mean over consecutive frames, or 0 before the second frame.
    """

    index: int = 0
    image_size: np.ndarray = field(default_factory=lambda: np.zeros(2, np.int64))
    thumbnail: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.uint8))
    background_indices: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    last_transform: np.ndarray = field(default_factory=lambda: np.eye(2, 3))
    mean_similarity: float = 0.0

    @cached_property
    def texture(self) -> Texture:
        return Texture(self.thumbnail)

    def align(self, texture: Texture, foreground_boxes: np.ndarray) -> Alignment:
        """Compare a frame with this shot's last, in which `foreground_boxes` (N, 4) are objects."""
        scale = max(texture.fine.shape) / self.image_size.max()
        indices, points, ranges = self.texture.sample_patches(foreground_boxes * scale)
        # An occluder never was background, so it is outvoted even where it is the majority.
        was_background = (indices[:, None] == self.background_indices).any(axis=1)
        weights = np.where(was_background, 1, NEW_PATCH_WEIGHT)

        def search(initial_points: np.ndarray, max_level: int) -> Fit:
            if len(points) < MIN_INLIER_COUNT:
                return Fit(None, was_background, 0.0)
            moved, is_found, errors = track_points(
                self.texture.fine, texture.fine, points, initial_points, PATCH_SIZE, max_level
            )
            is_found &= errors < MAX_PATCH_ERROR * ranges
            return _fit_transform(points, moved, is_found, weights)

        # A local search around the last motion is fast and is not misled by nearby objects. The
        # global search is needed only if the result has no majority of the votes.
        linear, translation = self.last_transform[:, :2], self.last_transform[:, 2]
        fit = search(points @ linear.T + scale * translation, max_level=1)
        similarity = float(np.count_nonzero(fit.is_inlier) / max(len(points), 1))
        if fit.support <= 0.5:
            similarity, shift = self.texture.correlate(texture)
            fit = max(fit, search(points + shift, max_level=3), key=lambda fit: fit.support)
        if fit.transform is None:
            return Alignment(similarity, None, self.background_indices)
        return Alignment(similarity, fit.transform / [1, 1, scale], indices[fit.is_inlier])


def _fit_transform(
    points: np.ndarray, moved: np.ndarray, is_found: np.ndarray, weights: np.ndarray
) -> Fit:
    """
    Fit a similarity transform from `points` to `moved` (P, 2) by RANSAC. It uses the points that
    are `is_found` (P,), and only those of weight 1 if they hold most of the `weights` (P,).
    """
    min_count = max(MIN_INLIER_COUNT, MIN_INLIER_FRACTION * len(points))
    is_used = is_found & (weights == 1)
    if np.count_nonzero(is_used) < max(min_count, weights @ is_found / 2):
        is_used = is_found
    if np.count_nonzero(is_used) >= min_count:
        transform, _ = cv2.estimateAffinePartial2D(
            points[is_used],
            moved[is_used],
            ransacReprojThreshold=MAX_RESIDUAL,
            maxIters=200,
            refineIters=2,
        )
        if transform is not None:
            residuals = points @ transform[:, :2].T + transform[:, 2] - moved
            is_inlier = is_found & (np.hypot(*residuals.T) < MAX_RESIDUAL)
            if np.count_nonzero(is_inlier) >= min_count:
                return Fit(transform, is_inlier, weights @ is_inlier / weights.sum())
    return Fit(None, np.zeros_like(is_found), 0.0)
