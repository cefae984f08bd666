"""Crops of image files, decoded at the lowest resolution that they need."""

from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

from ..errors import InputError
from ..io.images import check_image_size, read_image

PADDING_VALUE = 114
# A JPEG decoder reduces by these factors without computing the full-size image.
_REDUCED_READ_FLAGS = {
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}


class Crop(NamedTuple):
    """A rectangle of an image, which may extend past its border, and the size to resize it to."""

    origin: np.ndarray  # (x, y) of the top left corner
    extent: np.ndarray  # (width, height) in the image
    size: tuple[int, int]  # (height, width) of the output

    @property
    def scale(self) -> np.ndarray:
        """(x, y) output pixels per image pixel."""
        return self.size[::-1] / self.extent

    def apply_box(self, boxes: np.ndarray) -> np.ndarray:
        """Map XYXY `boxes` (N, 4) from the image to the output."""
        return (boxes - np.tile(self.origin, 2)) * np.tile(self.scale, 2)

    def compose(self, inner: "Crop") -> "Crop":
        """Return the crop that equals applying `inner` to this crop's output."""
        return Crop(self.origin + inner.origin / self.scale, inner.extent / self.scale, inner.size)


def read_image_size(path: str) -> tuple[int, int]:
    """Return the (height, width) of the array that `read_image` returns, from the file header."""
    return _read_header(path)[0]


def read_crop(path: str, crop: Crop) -> np.ndarray:
    """Return `crop` of the image file at `path`, as a BGR array of `crop.size`."""
    reduction = max((r for r in _REDUCED_READ_FLAGS if r * crop.scale.max() <= 1), default=1)
    # OpenCV's coordinates are pixel centers; those of boxes and crops are pixel edges.
    step = 1 / (crop.scale * reduction)
    output_to_image = np.c_[np.diag(step), crop.origin / reduction + (step - 1) / 2]
    return cv2.warpAffine(
        _read_reduced_image(path, reduction),
        output_to_image,
        crop.size[::-1],
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderValue=(PADDING_VALUE,) * 3,
    )


def _read_reduced_image(path: str, reduction: int) -> np.ndarray:
    if reduction == 1:
        return read_image(path)
    if _read_header(path)[1] != "JPEG":
        factor = 1 / reduction
        return cv2.resize(
            read_image(path), None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA
        )
    if (image := cv2.imread(path, _REDUCED_READ_FLAGS[reduction])) is None:
        raise InputError(f"{path}: not a readable image")
    return image


def _read_header(path: str) -> tuple[tuple[int, int], str | None]:
    """Return the (height, width) after EXIF rotation, and the name of the file format."""
    try:
        with Image.open(path) as header:
            (width, height), file_format = header.size, header.format
            # PNG's override of getexif decodes the pixels.
            orientation = Image.Image.getexif(header).get(ExifTags.Base.Orientation)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: not a readable image: {error}") from None
    check_image_size(height, width, path)
    # Pillow has already applied a TIFF's orientation to its size.
    is_transposed = orientation in (5, 6, 7, 8) and file_format != "TIFF"
    return (width, height) if is_transposed else (height, width), file_format
