import cv2
import numpy as np
from torch import Tensor

from ..io.images import fit_size, resize_image

THUMBNAIL_SIDE = 480  # of the images for camera motion, optical flow and colours
NO_IMAGE: np.ndarray = np.zeros((0, 0, 3), np.uint8)


class PreprocessedFrame:
    """A frame at the model's input size. Resizing and the backbone are evaluated lazily."""

    def __init__(
        self, image: np.ndarray | None, size: tuple[int, int], frame_size: tuple[int, int]
    ) -> None:
        """
        Args:
            image: the BGR frame, at any resolution; None to track boxes only.
            size: (height, width) at which the model runs.
            frame_size: (height, width) of the original frame.
        """
        self.size, self.frame_size = size, frame_size
        self.has_image = image is not None
        self.color_thumbnail = self.gray_thumbnail = NO_IMAGE
        if image is not None:
            height, width = fit_size(size, THUMBNAIL_SIDE)
            self.color_thumbnail = resize_image(image, height, width, max_ratio=4)
            self.gray_thumbnail = cv2.cvtColor(self.color_thumbnail, cv2.COLOR_BGR2GRAY)
        self.outputs: dict[tuple[int, int], list[Tensor]] = {}  # of `DenseLayers`, by input size
        self._image = NO_IMAGE if image is None else image

    @property
    def image(self) -> np.ndarray:
        self.resize()
        return self._image

    def resize(self) -> None:
        """Resize the image to `size`, which releases the full-resolution array."""
        if self.has_image and self._image.shape[:2] != self.size:
            self._image = resize_image(self._image, *self.size)

    @property
    def scale(self) -> np.ndarray:
        """(4,) factors from a box in the original frame to a box in `image`."""
        return get_box_scale(self.frame_size, self.size)


def get_box_scale(source_size: tuple[int, int], target_size: tuple[int, int]) -> np.ndarray:
    """Return the factors (4,) by which a box changes when its image (H, W) is resized."""
    return np.divide(target_size[::-1] * 2, source_size[::-1] * 2)
