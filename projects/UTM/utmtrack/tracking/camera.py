"""Camera motion and scene cuts."""

import math
from typing import NamedTuple

import numpy as np

from .shot import Alignment, Shot
from .texture import Texture

MAX_INTERRUPTION_SECONDS = 2.5  # after which an earlier shot is no longer resumed
# A scene cut has a similarity below both of these; unrelated frames have about 0.1.
MAX_CUT_SIMILARITY = 0.22
MAX_CUT_SIMILARITY_RATIO = 0.45  # relative to the shot's mean similarity
SIMILARITY_MOMENTUM = 0.75  # of that mean


class CameraMotion(NamedTuple):
    """
    Attributes:
        transform: (2, 3) similarity transform from the last frame of shot `shot_index` to this
            frame. It applies only to the tracklets of that shot.
        is_measured: if False, `transform` is the identity.
        shot_index: changes at a scene cut or a change of image size, and returns to its earlier
            value after a brief interruption.
    """

    transform: np.ndarray
    is_measured: bool
    shot_index: int


class CameraMotionEstimator:
    """
    Estimates camera motion and detects scene cuts on contrast-normalized thumbnails.

    A frame continues the shot if part of the background moves rigidly between the two, or else if
    it is not much less similar to its predecessor than the shot's frames have been to theirs. So
    texture that never persists, such as noise or water, is evidence of neither motion nor a cut.
    """

    def __init__(self) -> None:
        self.shot = Shot()
        self.interrupted_shot = Shot()
        self.interruption_time = -math.inf
        self.last_shot_index = 0

    @property
    def previous_thumbnail(self) -> np.ndarray:
        """The thumbnail of the current shot's last frame that was not blank; (0, 0) if none."""
        return self.shot.thumbnail

    def update(
        self,
        thumbnail: np.ndarray,
        image_size: tuple[int, int],
        foreground_boxes: np.ndarray,
        time: float,
    ) -> CameraMotion:
        """
        Args:
            thumbnail: `PreprocessedFrame.gray_thumbnail`.
            image_size: height and width of the image in whose pixels boxes and transform are.
            foreground_boxes: (N, 4) objects in the previous frame, which move independently.
            time: of the frame, in seconds.
        """
        if not self.shot.image_size.any():
            self.shot.image_size = np.array(image_size)
        elif tuple(self.shot.image_size) != image_size:
            self._start_shot(image_size, time)
        texture, alignment = Texture(thumbnail), None
        # A blank frame is no evidence: the next frame is compared with the one before it.
        if texture.is_blank:
            return CameraMotion(np.eye(2, 3), False, self.shot.index)

        if self.shot.thumbnail.shape == thumbnail.shape:
            alignment = self.shot.align(texture, foreground_boxes)
        if resumed := self._align_interrupted_shot(texture, thumbnail.shape, alignment, time):
            self.shot, self.interrupted_shot, alignment = self.interrupted_shot, Shot(), resumed
            self.interruption_time = -math.inf
        elif alignment and not _is_continuous(self.shot, alignment):
            self._start_shot(image_size, time)
            alignment = None

        shot = self.shot
        shot.thumbnail, shot.texture = thumbnail, texture
        if alignment:
            momentum = SIMILARITY_MOMENTUM if shot.mean_similarity else 0
            shot.mean_similarity += (1 - momentum) * (alignment.similarity - shot.mean_similarity)
            shot.background_indices = alignment.background_indices
        transform = alignment.transform if alignment else None
        shot.last_transform = np.eye(2, 3) if transform is None else transform
        return CameraMotion(shot.last_transform, transform is not None, shot.index)

    def _start_shot(self, image_size: tuple[int, int], time: float) -> None:
        # An interruption may itself contain cuts; the shot before the first one is kept.
        if time - self.interruption_time > MAX_INTERRUPTION_SECONDS:
            self.interrupted_shot, self.interruption_time = self.shot, time
        self.last_shot_index += 1
        self.shot = Shot(self.last_shot_index, np.array(image_size))

    def _align_interrupted_shot(
        self, texture: Texture, shape: tuple[int, ...], current: Alignment | None, time: float
    ) -> Alignment | None:
        """Return the alignment with the interrupted shot if the frame resumes it."""
        shot = self.interrupted_shot
        if (
            time - self.interruption_time > MAX_INTERRUPTION_SECONDS
            or shot.thumbnail.shape != shape
            or (shot.image_size != self.shot.image_size).any()
        ):
            return None
        alignment = shot.align(texture, np.zeros((0, 4)))
        is_closer = current is None or alignment.similarity > current.similarity
        is_resumed = alignment.transform is not None or is_closer
        return alignment if is_resumed and _is_continuous(shot, alignment) else None


def _is_continuous(shot: Shot, alignment: Alignment) -> bool:
    threshold = min(MAX_CUT_SIMILARITY, MAX_CUT_SIMILARITY_RATIO * shot.mean_similarity)
    return alignment.transform is not None or alignment.similarity >= threshold
