"""Contrast-normalized images, on which frames are compared independently of illumination."""

from functools import cached_property, lru_cache

import cv2
import numpy as np

from ..io.images import fit_size, resize_image

FINE_SIDE, COARSE_SIDE = 240, 60  # long sides of the images for optical flow and for correlation
FINE_WINDOW, COARSE_WINDOW = 21, 9  # their normalization windows, in pixels
MIN_CONTRAST = 2.0  # standard deviation in gray levels below which an image region is flat
MIN_RANGE = 3  # of the gray levels in a patch that has texture
GRID_STEP, PATCH_SIZE = 18, 9  # spacing and size of the patches that optical flow tracks
MIN_BACKGROUND_FRACTION = 0.2  # of the image; where objects leave less, they are sampled too
SIMILARITY_PRIOR = 0.025  # energy per pixel added to a pair of images, so flat images are similar


class Texture:
    """
    The texture of one frame, from its gray `thumbnail`.

    Attributes:
        gray: the thumbnail, at most `FINE_SIDE` pixels on a side.
        fine: `gray` with normalized contrast, as uint8.
        margins: x and y extent of black bars and of their effect on `fine`. The edges of a
            letterbox persist across a scene cut, so they are excluded from comparisons.
    """

    def __init__(self, thumbnail: np.ndarray) -> None:
        self.gray = resize_image(thumbnail, *fit_size(thumbnail.shape, FINE_SIDE))
        detail = cv2.addWeighted(self.gray, 1, cv2.blur(self.gray, (FINE_WINDOW,) * 2), -1, 128)
        deviation = cv2.blur(cv2.absdiff(detail, np.full_like(detail, 128)), (FINE_WINDOW,) * 2)
        normalized = (detail - np.float32(128)) / (deviation + np.float32(MIN_CONTRAST))
        self.fine = cv2.addWeighted(normalized, 32, normalized, 0, 128, dtype=cv2.CV_8U)
        _, is_content = cv2.threshold(self.gray, MIN_CONTRAST, 1, cv2.THRESH_BINARY)
        left, top, width, height = cv2.boundingRect(is_content)
        bars = min(left, self.gray.shape[1] - left - width), min(top, len(self.gray) - top - height)
        self.margins = [bar + (FINE_WINDOW + PATCH_SIZE) // 2 if bar else 0 for bar in bars]

    @property
    def is_blank(self) -> bool:
        """Whether the whole frame is flat, apart from noise that averages out."""
        means = cv2.blur(self.gray, (5, 5))
        return cv2.meanStdDev(means)[1].item() < MIN_CONTRAST

    @cached_property
    def coarse(self) -> np.ndarray:
        """
        Edge orientations (H, W, 2) as complex numbers with local mean 0, which vanish where the
        image is flat. Angles are doubled, because infrared light reverses the sign of some edges.
        """
        image = resize_image(self.gray, *fit_size(self.gray.shape, 2 * COARSE_SIDE))
        x, y = (cv2.Sobel(image, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
        xx, yy = x * x, y * y
        norm = xx + yy + MIN_CONTRAST
        orientations = cv2.merge([(xx - yy) / norm, 2 * x * y / norm])
        orientations = resize_image(orientations, *fit_size(image.shape, COARSE_SIDE))
        height, width = orientations.shape[:2]
        left, top = (margin * max(height, width) // max(self.gray.shape) for margin in self.margins)
        content = np.s_[top : height - top, left : width - left]
        coarse = np.zeros_like(orientations)
        if (values := orientations[content]).size:
            coarse[content] = values - cv2.blur(values, (COARSE_WINDOW, COARSE_WINDOW))
        return coarse

    def correlate(self, other: "Texture") -> tuple[float, np.ndarray]:
        """
        Returns:
            The structural similarity, from 0 to 1, at the best translation onto `other`, and that
            translation (x, y) in pixels of `fine`.
        """
        # Zero padding makes the circular correlation exact for shifts up to a third of the image.
        height, width = self.coarse.shape[:2]
        shape = [cv2.getOptimalDFTSize(side * 4 // 3) for side in (height, width)]
        padded = np.zeros((2, *shape, 2), np.float32)
        padded[:, :height, :width] = other.coarse, self.coarse
        product = cv2.mulSpectrums(cv2.dft(padded[0]), cv2.dft(padded[1]), 0, conjB=True)
        _, peak, _, location = cv2.minMaxLoc(cv2.idft(product, flags=cv2.DFT_SCALE)[:, :, 0])
        period = np.array(shape[::-1])
        shift = (location + period // 2) % period - period // 2
        content_sizes = 1 - 2 * np.minimum(self.margins, other.margins) / self.gray.shape[::-1]
        prior = SIMILARITY_PRIOR * height * width * content_sizes.clip(0.1).prod()
        similarity = (2 * peak + prior) / (float(np.vdot(padded, padded)) + prior)
        return similarity, shift * max(self.fine.shape) / max(height, width)

    def sample_patches(self, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """
        Select the patches of a regular grid that have texture and lie outside `boxes` (N, 4).

        Returns:
            Their indices in the grid (P,), centers (P, 2), and value ranges in `fine` (P,).
        """
        centers, pixel_indices = _create_grid(*self.gray.shape)
        (height, width), (left, top) = self.gray.shape, self.margins
        mask = np.zeros_like(self.gray)
        mask[top : height - top, left : width - left] = 1
        center_indices = pixel_indices[len(pixel_indices) // 2]
        is_content = mask.take(center_indices)
        padding = PATCH_SIZE // 2 * np.array([-1, -1, 1, 1])
        for x1, y1, x2, y2 in np.clip(boxes + padding, 0, FINE_SIDE).astype(int).tolist():
            mask[y1:y2, x1:x2] = 0
        is_free = mask.take(center_indices)
        if np.count_nonzero(is_free) <= MIN_BACKGROUND_FRACTION * np.count_nonzero(is_content):
            is_free = is_content
        (indices,) = np.nonzero(is_free & (np.ptp(self.gray.take(pixel_indices), 0) > MIN_RANGE))
        return indices, centers[indices], np.ptp(self.fine.take(pixel_indices), 0)[indices]


@lru_cache(maxsize=8)
def _create_grid(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the patch centers (G, 2), and flat indices (25, G) of each patch's sampled pixels."""
    margin = PATCH_SIZE // 2
    x, y = (np.arange(GRID_STEP // 2, side - margin, GRID_STEP) for side in (width, height))
    centers = np.stack(np.meshgrid(x, y), axis=2).reshape(-1, 2)
    offsets = np.arange(-margin, margin + 1, 2)
    pixel_indices = (offsets[:, None] * width + offsets).reshape(-1, 1) + centers @ [1, width]
    return centers.astype(np.float32), pixel_indices
