"""Crude images of a clip's objects, for the cues that are computed from pixels."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.ndimage import maximum_filter1d

from ...io.images import fit_size
from .clips import TrajectoryClip
from .distributions import sample_log_uniform, sample_process

IMAGE_SIDE = 400
SPRITE_SIZE = (8, 5)  # rows and columns
NUM_POSES = 3  # patterns that fade in and out on each sprite
# The fraction of clips whose lighting changes suddenly, and the mean interval between changes.
LIGHTING_CHANGE_PROBABILITY, LIGHTING_CHANGE_SECONDS = 0.25, 3.0


class ClipRenderer:
    """
    Draws each object as a sprite on a textured background. The objects of a clip range from
    distinct to identical, and from rigid to changing. Colours are logarithms until they are drawn.

    Attributes:
        lighting_indices: (T,) increases at each frame in which all colours change, as when a
            camera switches to infrared.
    """

    def __init__(self, rng: np.random.Generator, clip: TrajectoryClip) -> None:
        self.rng, self.boxes = rng, _undo_clipping(clip)
        length, count = clip.boxes.shape[:2]
        self.size = fit_size(clip.image_size, IMAGE_SIDE)
        self.scale = self.size[1] / clip.image_size[1]
        self.saturation = rng.choice([0, 0.1, 0.2, 0.2, 0.35, 0.5])

        def sample_sprites(count: int) -> np.ndarray:
            grids = [(1, 1), (3, 1), SPRITE_SIZE]
            return np.array([self._sample_texture(SPRITE_SIZE, grids) for _ in range(count)])

        # The objects of a group, such as a team, differ only by their own part.
        group_count = rng.choice([1, 1, 2, 3, 30, 30])
        self.sprites = sample_sprites(group_count)[rng.integers(group_count, size=count)] * 0.5
        self.sprites += sample_sprites(count) * rng.choice([0, 0, 0.1, 0.2, 0.3, 0.5])
        self.poses = sample_sprites(8)[rng.integers(8, size=(count, NUM_POSES))]
        self.poses *= sample_log_uniform(rng, 0.015, 0.2)
        time_constant = sample_log_uniform(rng, 0.1, 1.5) / clip.interval
        self.pose_weights = sample_process(rng, (length, count, NUM_POSES), time_constant, order=2)
        # A sprite covers the pixels at which `outline` plus its pose is positive.
        y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in SPRITE_SIZE), indexing="ij")
        self.outline = rng.uniform(0.6, 2) - x**2 - rng.random() * y**2
        self.deformation = rng.uniform(0, 0.4) / self.poses.std()
        # Seen from the side, the lower box is in front; seen from above, any may be.
        self.depths: np.ndarray = clip.boxes[..., 3]
        if rng.random() < 0.15:
            self.depths = np.tile(rng.random(count), (length, 1))

        grids = [(1, 1), (3, 4), (9, 14), (30, 50)]
        contrast = sample_log_uniform(rng, 0.05, 0.5)
        self.background = _convert_to_pixels(self._sample_texture(self.size, grids) * contrast)
        drift = sample_process(rng, (length, 2), 2 / clip.interval) * rng.choice([0, 0, 40])
        self.offsets = np.cumsum(clip.camera_shifts * self.scale + drift * clip.interval, axis=0)
        self.gains = np.exp(
            sample_process(rng, (length,), 1 / clip.interval) * rng.random() ** 3 / 4
        )
        rate = (rng.random() < LIGHTING_CHANGE_PROBABILITY) / LIGHTING_CHANGE_SECONDS
        self.lighting_indices = np.cumsum(rng.random(length) < rate * clip.interval)
        self.color_matrices = [np.eye(3)]
        self.color_matrices += [
            self._sample_color_matrix() for _ in range(self.lighting_indices[-1])
        ]

    def render_frame(self, index: int) -> np.ndarray:
        """Return frame `index` as a BGR image with a longer side of at most IMAGE_SIDE."""
        image = np.roll(self.background, self.offsets[index].astype(int), axis=(1, 0))
        boxes = self.boxes[index]
        objects = np.flatnonzero(~np.isnan(boxes[:, 0]))
        objects = objects[np.argsort(self.depths[index, objects])]
        poses = np.einsum("kp,kpyxc->kyxc", self.pose_weights[index, objects], self.poses[objects])
        opacities = (self.outline + self.deformation * poses[..., 0])[..., None] * 64 + 128
        sprites = np.concatenate(
            [_convert_to_pixels(self.sprites[objects] + poses), opacities.clip(0, 255)], axis=3
        ).astype(np.uint8)
        corners = (boxes[objects] * self.scale).round().astype(int).tolist()
        for sprite, (left, top, right, bottom) in zip(sprites, corners, strict=True):
            region = image[max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0)]
            if region.size:
                pixels = cv2.resize(sprite, (right - left, bottom - top))
                pixels = pixels[max(-top, 0) :, max(-left, 0) :][: len(region), : region.shape[1]]
                mask = (pixels[..., 3] > 128).view(np.uint8)
                cv2.copyTo(cv2.cvtColor(pixels, cv2.COLOR_BGRA2BGR), mask, region)
        matrix = self.color_matrices[self.lighting_indices[index]]
        return cv2.transform(image, self.gains[index] * matrix)

    def _sample_color_matrix(self) -> np.ndarray:
        """Return (3, 3): a gain for each channel, or a monochrome mix of the channels."""
        matrix = np.diag(self.rng.lognormal(0, 0.2, 3))
        if self.rng.random() < 0.5:
            weights = self.rng.normal(0, 0.7, 3)
            matrix = np.tile(weights - weights.mean() + 1 / 3, (3, 1))
        return matrix * sample_log_uniform(self.rng, 0.4, 2)

    def _sample_texture(self, size: Sequence[int], grids: list[tuple[int, int]]) -> np.ndarray:
        """Return (*size, 3): the sum of one random pattern with the resolution of each grid."""
        texture = np.zeros((*size, 3), np.float32)
        for grid in grids:
            luminance, chroma = (self.rng.standard_normal((*grid, n), np.float32) for n in (1, 3))
            texture += cv2.resize(luminance + chroma * float(self.saturation), size[::-1])
        return texture


def _undo_clipping(clip: TrajectoryClip) -> np.ndarray:
    """
    Extend the boxes that end at the image border to the object's largest size around that time,
    so that the border crops a sprite instead of squeezing it.
    """
    starts, ends = clip.boxes[..., :2], clip.boxes[..., 2:]
    window = round(2 / clip.interval) + 1
    sizes = maximum_filter1d(np.nan_to_num(ends - starts), window, axis=0)
    is_at_start, is_at_end = np.abs(starts) <= 1, np.abs(ends - clip.image_size[::-1]) <= 1
    extended = (
        np.where(is_at_start, ends - sizes, starts),
        np.where(is_at_end, starts + sizes, ends),
    )
    return np.concatenate(extended, axis=2)


def _convert_to_pixels(log_colors: np.ndarray) -> np.ndarray:
    return np.minimum(80 * np.exp(log_colors), 255).astype(np.uint8)
