"""
Pastes masked objects of photos into a clip. They move, deform and occlude independently of the
background, as the objects of a static image do not.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image
from scipy.ndimage import find_objects

from ..io.images import read_image
from ..modeling.targets import UNTRACKED_CLASS
from ..structures.boxes import compute_iou
from .augmentation import sample_log_uniform
from .clip_samplers import FIRST_PASTED_IDENTITY, Record
from .datasets.catalog import get_annotation_boxes

MAX_OBJECTS = 4  # pasted into one clip
MIN_SOURCE_SIZE = 40  # geometric mean of an object's width and height in its photo, in pixels
MIN_PASTED_SIZE = 18  # the same in the clip
COPY_PROBABILITY = 0.3  # that an object is pasted again next to itself, as a look-alike
VOID_LABEL = 255  # of the pixels between the instances of a mask


class PastedObject(NamedTuple):
    """An object in one frame."""

    layer: np.ndarray  # (H, W, 4) BGRA, of the frame's size
    box: np.ndarray  # (4,) XYXY, which may extend past the frame
    category_id: int
    identity: int


class PasteSampler:
    """
    Draws the objects to paste into a clip.

    Args:
        records: dataset dicts. The objects come from those with an `instance_mask_file_name`.
        probability: that a clip gets any.
    """

    def __init__(self, records: Iterable[Record], probability: float) -> None:
        self.probability = probability
        self.objects = [
            record | {"box": box, "category_id": annotation["category_id"]}
            for record in records
            if "instance_mask_file_name" in record
            for annotation, box in zip(
                record["annotations"], get_annotation_boxes(record["annotations"]), strict=True
            )
            if not annotation.get("iscrowd") and np.prod(box[2:] - box[:2]) > MIN_SOURCE_SIZE**2
        ]
        counts = Counter(source["category_id"] for source in self.objects)
        self.weights = np.array([counts[source["category_id"]] ** -0.35 for source in self.objects])

    def __call__(self) -> list[Record]:
        if not self.objects or np.random.rand() >= self.probability:
            return []
        count = np.random.randint(MAX_OBJECTS) + 1
        indices = np.random.choice(len(self.objects), count, p=self.weights / self.weights.sum())
        return [self.objects[index] for index in indices]


def animate_objects(
    sources: Sequence[Record], image_size: tuple[int, int], length: int
) -> list[list[PastedObject]]:
    """Return the objects of `PasteSampler` in each of `length` frames, from back to front."""
    tracks: list[list[PastedObject]] = []
    for source in sources:
        if (sprite := _read_sprite(source)) is None:
            continue
        source_size = np.sqrt(sprite.shape[0] * sprite.shape[1])
        size = min(sample_log_uniform(MIN_PASTED_SIZE, 0.6 * min(image_size)), 1.5 * source_size)
        scale = size / source_size
        shape = [max(round(side * scale), 2) for side in sprite.shape[1::-1]]
        sprite = cv2.resize(sprite, shape, interpolation=cv2.INTER_AREA)
        center = np.random.uniform(0.05, 0.95, 2) * image_size[::-1]
        for _ in range(1 + (np.random.rand() < COPY_PROBABILITY)):
            labels = source["category_id"], FIRST_PASTED_IDENTITY + len(tracks)
            # Objects of the tracked classes stay upright.
            max_angle = np.pi if labels[0] == UNTRACKED_CLASS and np.random.rand() < 0.4 else 0.1
            poses = _animate_sprite(sprite, center, max_angle, image_size, length)
            tracks.append([PastedObject(*pose, *labels) for pose in poses])
            center = center + np.random.normal(0, 0.8 * size, 2)
    return [[track[index] for track in tracks] for index in range(length)]


def paste_objects(
    image: np.ndarray, boxes: np.ndarray, objects: Sequence[PastedObject]
) -> tuple[np.ndarray, np.ndarray]:
    """
    Returns:
        The BGR `image` with the `objects`, and the fraction (N + len(objects),) that stays
        uncovered of each of its N XYXY `boxes` and of each of the objects.
    """
    if not objects:
        return image, np.ones(len(boxes))
    image, masks = image.copy(), []
    for pasted in objects:
        opacity = cv2.extractChannel(pasted.layer, 3)
        masks.append(opacity > 127)
        x, y, width, height = cv2.boundingRect(opacity)
        if width:
            region = np.s_[y : y + height, x : x + width]
            alpha = opacity[region] / np.float32(255)
            colors = cv2.cvtColor(pasted.layer[region], cv2.COLOR_BGRA2BGR)
            image[region] = cv2.blendLinear(colors, image[region], alpha, 1 - alpha)
    is_uncovered = np.ones(image.shape[:2], bool)
    fractions: list[float] = []
    for mask in reversed(masks):
        fractions.insert(0, is_uncovered[mask].mean() if mask.any() else 0.0)
        is_uncovered &= ~mask
    corners = np.nan_to_num(boxes).round().clip(0, image.shape[1::-1] * 2).astype(int)
    regions = (is_uncovered[y1:y2, x1:x2] for x1, y1, x2, y2 in corners)
    return image, np.array([*(r.mean() if r.size else 1.0 for r in regions), *fractions])


def _read_sprite(source: Record) -> np.ndarray | None:
    """Return the BGRA pixels of the mask's instance that fills the source's box, if one does."""
    with Image.open(source["instance_mask_file_name"]) as file:
        labels = np.array(file)
    extents = find_objects(np.where(labels == VOID_LABEL, 0, labels))
    for label, extent in enumerate(extents, start=1):
        if extent is not None:
            box = np.array([[extent[1].start, extent[0].start, extent[1].stop, extent[0].stop]])
            if compute_iou(box.astype(float), source["box"][None])[0, 0] > 0.7:
                alpha = np.uint8(255) * (labels[extent] == label)
                return np.dstack([read_image(source["file_name"])[extent], alpha])
    return None


def _animate_sprite(
    sprite: np.ndarray,
    center: np.ndarray,
    max_angle: float,
    image_size: tuple[int, int],
    length: int,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the `layer` and the `box` of `sprite` in each frame of a random walk."""
    size, flip = np.sqrt(sprite.shape[0] * sprite.shape[1]), np.random.choice([-1, 1])
    sprite = cv2.multiply(sprite, (*np.exp(np.random.normal(0, 0.12, 3)), 1.0))
    # The margin is for the deformation. It repeats the colors, so that no dark outline forms.
    margin = int(size / 8) + 1
    colors = np.pad(sprite[..., :3], [(margin, margin), (margin, margin), (0, 0)], "edge")
    sprite = np.dstack([colors, np.pad(sprite[..., 3], margin)])
    height, width = sprite.shape[:2]
    grid = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
    angle, deformation = np.random.uniform(-max_angle, max_angle), np.random.uniform(0, 0.06)
    poses = []
    for _ in range(length):
        offsets = np.random.normal(0, deformation * size, (3, 3, 2)).astype(np.float32)
        positions = grid + cv2.resize(offsets, (width, height), interpolation=cv2.INTER_CUBIC)
        deformed = cv2.remap(sprite, positions[..., 0], positions[..., 1], cv2.INTER_LINEAR)
        angle += np.random.normal(0, 0.05 + 0.1 * max_angle)
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        linear = rotation * [flip, 1] * np.exp(np.random.normal(0, 0.09, 2))
        center = center + np.random.normal(0, 0.25 * size, 2)
        translation = center - linear @ [width / 2, height / 2]
        mask = (deformed[..., 3] > 127).astype(np.uint8)
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        points = np.vstack(contours or [np.zeros((1, 1, 2))])[:, 0] @ linear.T + translation
        layer = cv2.warpAffine(deformed, np.c_[linear, translation], image_size[::-1])
        poses.append((layer, np.r_[points.min(axis=0), points.max(axis=0) + 1]))
    return poses
