"""Reading, checking and resizing images."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ..errors import InputError

MAX_SIDE, MAX_PIXELS = 16384, 80_000_000
LIMIT_MESSAGE = f"past the limit of {MAX_SIDE:,} pixels a side and {MAX_PIXELS:,} in all"


def check_image_size(height: int, width: int, label: object) -> None:
    if max(height, width) > MAX_SIDE or height * width > MAX_PIXELS:
        raise InputError(f"{label}: its size, {width}x{height}, is {LIMIT_MESSAGE}")


def read_image(path: str | Path) -> np.ndarray:
    """Return an image file as an (H, W, 3) BGR uint8 array, with its EXIF orientation applied."""
    try:
        with Image.open(path) as header:  # A small file can decompress to gigabytes
            width, height = header.size
    except Image.DecompressionBombError:
        raise InputError(f"{path}: its size is {LIMIT_MESSAGE}") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or f"not a readable image: {error}"
        raise InputError(f"{path}: {cause}") from None
    check_image_size(height, width, path)
    # cv2.imread fails on a TIFF file whose orientation tag swaps its sides.
    image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    if image is None:
        raise InputError(f"{path}: not a readable image")
    image = image if image.dtype == np.uint8 else convert_to_uint8(image)
    return image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)


def convert_to_uint8(image: np.ndarray) -> np.ndarray:
    """Scale the range of values in a 16-bit or floating-point image to 0..255."""
    values = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
    filtered = cv2.medianBlur(values, 3)  # Dead and hot pixels must not set the range.
    low, high = filtered.min(), filtered.max()
    return ((values - low) * (255 / (high - low or 1))).clip(0, 255).round().astype(np.uint8)


def fit_size(size: tuple[int, ...], max_side: int) -> list[int]:
    """Return `size` (height, width), scaled down so that neither side exceeds `max_side`."""
    scale = min(max_side / max(size), 1.0)
    return [max(round(length * scale), 1) for length in size]


def resize_image(image: np.ndarray, height: int, width: int, max_ratio: int = 2) -> np.ndarray:
    """
    Halve `image` until it is at most `max_ratio` times the target size, then resize it bilinearly.
    That is faster than INTER_AREA. A ratio over 2 skips pixels, which is faster still, but aliases.
    """
    while image.shape[0] > max_ratio * height and image.shape[1] > max_ratio * width:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    return cv2.resize(image, (width, height))
