"""Clips of trajectories, and their geometric augmentation."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ...structures.boxes import compute_intersections, get_box_areas
from .distributions import sample_log_uniform, sample_process

FOLLOWING_CAMERA_FRACTION = 0.12  # of the augmented clips


@dataclass
class TrajectoryClip:
    """
    K objects in T frames.

    Attributes:
        boxes: (T, K, 4) x1, y1, x2, y2; NaN where the object has no ground truth.
        times: (T,) in seconds.
        image_size: height and width.
        camera_shifts: (T, 2) the known part of the camera's motion since the previous frame.
    """

    boxes: np.ndarray
    times: np.ndarray
    image_size: tuple[int, int]
    camera_shifts: np.ndarray

    @classmethod
    def create(
        cls, boxes: np.ndarray, interval: float, image_size: tuple[int, int]
    ) -> "TrajectoryClip":
        return cls(boxes, np.arange(len(boxes)) * interval, image_size, np.zeros((len(boxes), 2)))

    @property
    def interval(self) -> float:
        """Mean seconds between two frames."""
        return float(np.ptp(self.times)) / max(len(self.times) - 1, 1) or 1.0

    @property
    def is_present(self) -> np.ndarray:
        """(T, K) whether each object has a box."""
        return ~np.isnan(self.boxes[:, :, 0])


class Occlusion(NamedTuple):
    fractions: np.ndarray  # (T, K) of each box that other objects cover
    occluders: np.ndarray  # (T, K) index of the object that covers most of it


def compute_occlusion(clip: TrajectoryClip) -> Occlusion:
    """An object occludes those whose box ends higher in the image."""
    fractions = np.zeros(clip.boxes.shape[:2])
    occluders = np.zeros(clip.boxes.shape[:2], np.int64)
    for index, is_present in enumerate(clip.is_present):
        if len(objects := np.flatnonzero(is_present)):
            boxes = clip.boxes[index, objects]
            covered = compute_intersections(boxes, boxes) * (boxes[:, 3] > boxes[:, 3:])
            fractions[index, objects] = 1 - (1 - covered / get_box_areas(boxes)[:, None]).prod(1)
            occluders[index, objects] = objects[covered.argmax(axis=1)]
    return Occlusion(fractions, occluders)


def mirror_boxes(boxes: np.ndarray, width: float) -> np.ndarray:
    """Mirror boxes (..., 4) about the vertical axis of an image of `width`."""
    return boxes[..., [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0, width, 0]


def augment_clip(rng: np.random.Generator, clip: TrajectoryClip) -> TrajectoryClip:
    """Vary the number, size and shape of the objects, the camera and the field of view."""
    boxes, (height, width) = clip.boxes, clip.image_size
    if rng.random() < 0.1:
        boxes = boxes[:, select_few_objects(rng, clip)]
        if rng.random() < 0.4:
            boxes = add_carried_objects(rng, boxes)
    if rng.random() < 0.08:
        boxes, height, width = boxes[..., [1, 0, 3, 2]], width, height
    centers, sizes = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
    scale = np.sqrt(np.nanmedian(sizes.prod(axis=2))) if not np.isnan(sizes).all() else 1.0
    # Smaller boxes move further relative to their size; larger ones overlap more.
    if rng.random() < 0.25:
        sizes = sizes * sample_log_uniform(rng, 0.3, 2.2) * sample_log_uniform(rng, 0.8, 1.25, 2)
    boxes = np.concatenate([centers - sizes / 2, centers + sizes / 2], axis=2)
    if rng.random() < 0.25:
        boxes = deform_boxes(rng, boxes, clip.interval, sample_log_uniform(rng, 0.03, 0.3))

    offsets = np.zeros((len(boxes), 2))
    if rng.random() < 0.25:
        offsets = _sample_camera_offsets(rng, len(boxes), clip.interval) * scale
    if rng.random() < FOLLOWING_CAMERA_FRACTION and not np.isnan(boxes).all():
        offsets, (height, width) = sample_following_camera(rng, replace(clip, boxes=boxes))
    elif rng.random() < 0.3:
        fractions = rng.uniform([0.35, 0.6], 1)
        offsets = offsets - rng.random(2) * (1 - fractions) * [width, height]
        width, height = (fractions * [width, height]).astype(int).tolist()
    boxes = boxes + np.tile(offsets, 2)[:, None]
    boxes = restrict_to_image(rng, boxes, (height, width))
    if rng.random() < 0.12:
        boxes = hide_objects(rng, boxes, clip.interval)
    if rng.random() < 0.25:
        boxes = _replace_returning_objects(rng, boxes)
    shifts = np.diff(offsets, axis=0, prepend=offsets[:1])
    clip = replace(clip, boxes=boxes, image_size=(height, width), camera_shifts=shifts)
    if rng.random() < 0.05:  # dropped frames
        is_kept = rng.random(len(boxes)) < rng.uniform(0.4, 0.9)
        is_kept[0] = True
        shifts = np.diff(offsets[is_kept], axis=0, prepend=offsets[:1])
        clip = TrajectoryClip(boxes[is_kept], clip.times[is_kept], clip.image_size, shifts)
    return replace(clip, boxes=clip.boxes[:, clip.is_present.any(axis=0)])


def select_few_objects(rng: np.random.Generator, clip: TrajectoryClip) -> np.ndarray:
    """Return the indices of one to four objects, with a preference for those that stay long."""
    durations = clip.is_present.sum(axis=0)
    return np.argsort(-durations * rng.random(len(durations)))[: rng.integers(1, 5)]


def add_carried_objects(rng: np.random.Generator, boxes: np.ndarray) -> np.ndarray:
    """Give the first of `boxes` (T, K, 4) a companion that overlaps it, like a bag or a horse."""
    sizes = np.tile(boxes[:, :1, 2:] - boxes[:, :1, :2], 2)
    offsets = rng.uniform([-0.4, -0.3, -0.35, -0.35], [0.35, 0.35, 0.4, 0.3])
    drift = sample_process(rng, sizes.shape, 20, 2) * 0.03
    return np.concatenate([boxes, boxes[:, :1] + (offsets + drift) * sizes], axis=1)


def deform_boxes(
    rng: np.random.Generator, boxes: np.ndarray, interval: float, amplitude: float
) -> np.ndarray:
    """Move each edge of `boxes` (T, K, 4) on its own, as limbs do. The bottom moves least."""
    time_constant = sample_log_uniform(rng, 0.06, 0.4) / interval
    noise = sample_process(rng, boxes.shape, time_constant, order=2)
    extensions = np.exp(amplitude * np.logaddexp(2 * noise, 0) * [1, 0.3, 1, 0.08]) - 1
    sizes = np.tile(boxes[..., 2:] - boxes[..., :2], 2)
    return boxes + (extensions - amplitude * np.array([0.8, 0.25, 0.8, 0.06])) * sizes * [
        -1,
        -1,
        1,
        1,
    ]


def _sample_camera_offsets(rng: np.random.Generator, length: int, interval: float) -> np.ndarray:
    """(length, 2) in box sizes: a pan, a shake and, rarely, jolts."""
    seconds = sample_log_uniform(rng, 0.3, 3)
    pan = sample_process(rng, (length, 2), seconds / interval, 2) * seconds * rng.uniform(0, 2.5)
    shake = sample_process(rng, (length, 2), 0.05 / interval, 2) * rng.uniform(0, 0.4) ** 2
    is_jolt = rng.random((length, 1)) < interval * rng.choice([0, 0, 0.5])
    return (pan + np.cumsum(is_jolt * rng.normal(0, 0.8, (length, 2)), axis=0)) * [1, 0.3] + shake


def sample_following_camera(
    rng: np.random.Generator, clip: TrajectoryClip
) -> tuple[np.ndarray, tuple[int, int]]:
    """
    Draw a camera that keeps one object of `clip` in view, so that the background moves instead.

    Returns:
        The offsets (T, 2) to add to each frame's coordinates, and the new (height, width).
    """
    index = select_few_objects(rng, clip)[0]
    is_present = clip.is_present[:, index]
    boxes, times = clip.boxes[is_present, index], clip.times[is_present]
    centers = [np.interp(clip.times, times, x) for x in (boxes[:, :2] + boxes[:, 2:]).T / 2]
    sigma = sample_log_uniform(rng, 0.1, 0.8) / clip.interval
    path = gaussian_filter1d(np.transpose(centers), sigma, axis=0, mode="nearest")
    height = np.median(boxes[:, 2:] - boxes[:, :2], axis=0).max() * sample_log_uniform(rng, 1.4, 5)
    extent = np.maximum([height * 16 / 9, height], 32).astype(int)
    return extent * rng.uniform(0.4, 0.6, 2) - path, (int(extent[1]), int(extent[0]))


def restrict_to_image(
    rng: np.random.Generator, boxes: np.ndarray, image_size: tuple[int, int]
) -> np.ndarray:
    """Remove the boxes that are mostly outside the image; usually, clip the others."""
    clipped = np.clip(boxes, 0, image_size[::-1] * 2)
    areas, visible_areas = (
        (b[..., 2:] - b[..., :2]).clip(0).prod(axis=2) for b in (boxes, clipped)
    )
    is_visible = visible_areas > np.maximum(rng.uniform(0.05, 0.5) * areas, 4)
    return np.where(is_visible[..., None], clipped if rng.random() < 0.8 else boxes, np.nan)


def hide_objects(rng: np.random.Generator, boxes: np.ndarray, interval: float) -> np.ndarray:
    """Remove objects for a while, as if behind something that is not labelled."""
    noise = sample_process(rng, boxes.shape[:2], sample_log_uniform(rng, 0.3, 2) / interval, 2)
    return np.where(noise[..., None] > rng.uniform(0.8, 2), np.nan, boxes)


def remove_occluded(
    rng: np.random.Generator, clip: TrajectoryClip, occlusion: Occlusion
) -> TrajectoryClip:
    """Many datasets do not label what is fully occluded."""
    is_hidden = occlusion.fractions > rng.uniform(0.85, 1)
    return replace(clip, boxes=np.where(is_hidden[..., None], np.nan, clip.boxes))


def _replace_returning_objects(rng: np.random.Generator, boxes: np.ndarray) -> np.ndarray:
    """Make some objects that return after an absence into other objects."""
    columns, probability = [], rng.random()
    for column in boxes.transpose(1, 0, 2):
        frames = np.flatnonzero(~np.isnan(column[:, 0]))
        starts = np.flatnonzero((np.diff(frames) > 4) & (rng.random() < probability)) + 1
        for part in np.split(frames, starts):
            columns.append(np.full_like(column, np.nan))
            columns[-1][part] = column[part]
    return np.stack(columns, axis=1) if columns else boxes
