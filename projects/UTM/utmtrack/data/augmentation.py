"""
Augmentations. The geometric ones draw a `Crop` from an image's size, before it is decoded. All
draw from NumPy's global generator, as Detectron2's do.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from detectron2.data import transforms as T
from fvcore.transforms import Transform

from .crop import Crop

# Crop sides are multiples of this number of pixels, so that batches of equal size can be formed.
SIDE_STEP = 96


def sample_log_uniform(minimum: float, maximum: float) -> float:
    return float(np.exp(np.random.uniform(np.log(minimum), np.log(maximum))))


class RandomResize:
    """The whole image, resized by Detectron2's `ResizeShortestEdge` with these arguments."""

    def __init__(
        self, short_edge_length: Sequence[int], max_size: int, sample_style: str = "choice"
    ) -> None:
        self.resize = T.ResizeShortestEdge(short_edge_length, max_size, sample_style)

    def __call__(self, image_size: tuple[int, int], boxes: np.ndarray, zoom: float = 1.0) -> Crop:
        transform = self.resize.get_transform(np.broadcast_to(0, image_size))
        size = (transform.new_h, transform.new_w) if hasattr(transform, "new_h") else image_size
        return Crop(np.zeros(2), np.array(image_size[::-1]), size)


class RandomObjectCrop:
    """
    A randomly scaled crop, usually around an object.

    Args:
        size: side of the output, unless the object is larger.
        max_height: maximum height of the output. A taller object is scaled down.
        scale_range: (minimum, maximum) scale, relative to the image at test time.
        min_size_test, max_size_test: bounds of the image's short and long side at test time.
        max_width: as `max_height`, for the width.
    """

    def __init__(
        self,
        size: int,
        max_height: int,
        scale_range: Sequence[float],
        min_size_test: int,
        max_size_test: int,
        max_width: int = 0,
    ) -> None:
        self.size = size
        self.max_extent = np.maximum(size, [max_width, max_height])
        self.scale_range = scale_range
        self.min_size_test = min_size_test
        self.max_size_test = max_size_test

    def __call__(self, image_size: tuple[int, int], boxes: np.ndarray, zoom: float = 1.0) -> Crop:
        """
        Draw a crop of an image of (height, width) `image_size` with XYXY `boxes` (N, 4). `zoom`
        multiplies the scale range.
        """
        image_extent = np.array(image_size[::-1])
        scale = min(self.min_size_test / min(image_size), self.max_size_test / max(image_size))
        scale *= zoom * sample_log_uniform(*self.scale_range)
        center, sides = np.random.rand(2) * image_extent, np.full(2, self.size)
        if len(boxes) and np.random.rand() < 0.85:
            box = boxes[np.random.randint(len(boxes))]
            center, box_extent = (box[:2] + box[2:]) / 2, box[2:] - box[:2]
            scale = min(scale, *(1.15 * self.max_extent / box_extent))
            sides = np.ceil(scale * box_extent / SIDE_STEP).astype(int) * SIDE_STEP
            sides = sides.clip(self.size, self.max_extent)
        aspect_jitter = sample_log_uniform(0.92, 1.08) ** np.array([1, -1])
        extent = sides / scale * aspect_jitter
        origin = center - extent * np.random.uniform(0.25, 0.75, 2)
        margin = image_extent - extent
        origin = origin.clip(np.minimum(margin, 0), np.maximum(margin, 0))
        return Crop(origin, extent, (int(sides[1]), int(sides[0])))


def sample_camera_motion(image_size: tuple[int, int]) -> Crop:
    """Draw a translation, zoom and stretch, which turn a static image into a frame of a clip."""
    image_extent = np.array(image_size[::-1])
    extent = image_extent * sample_log_uniform(0.82, 1.1) * np.exp(np.random.normal(0, 0.05, 2))
    origin = (image_extent - extent) / 2 + image_extent * np.random.uniform(-0.04, 0.04, 2)
    return Crop(origin, extent, image_size)


def perturb_frame(image: np.ndarray) -> np.ndarray:
    """Apply the change of exposure and the motion blur by which frames of a video differ."""
    gains = np.exp(np.random.normal(0, 0.1) + np.random.normal(0, 0.025, 3))
    image = cv2.transform(image, np.diag(gains))
    if np.random.rand() < 0.2:
        image = cv2.blur(image, (np.random.choice([3, 5, 7]), np.random.choice([1, 3])))
    return image


class RandomPhotometricDistortion(T.Augmentation):
    """Random exposure, white balance, saturation, gamma and blur."""

    def get_transform(self, image: np.ndarray) -> Transform:
        saturation = 0.0 if np.random.rand() < 0.03 else sample_log_uniform(0.6, 1.6)
        color_matrix = saturation * np.eye(3) + (1 - saturation) / 3
        color_matrix *= sample_log_uniform(0.7, 1.35) * np.exp(np.random.normal(0, 0.1, (3, 1)))
        levels = np.linspace(0, 1, 256) ** sample_log_uniform(0.65, 1.5)
        black_level = np.random.uniform(-0.08, 0.15)
        curve = (255 * (black_level + (1 - black_level) * levels)).clip(0, 255).astype(np.uint8)
        blur_std = np.random.uniform(0.4, 1.3) if np.random.rand() < 0.25 else 0.0

        def distort_image(frame: np.ndarray) -> np.ndarray:
            frame = cv2.LUT(cv2.transform(np.ascontiguousarray(frame), color_matrix), curve)
            return cv2.GaussianBlur(frame, (0, 0), blur_std) if blur_std else frame

        return T.ColorTransform(distort_image)
