"""Training episodes in which a real network, camera estimator and optical flow see images."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from ...io.images import fit_size, read_image, resize_image
from ...structures import Detections
from ...tracking.evidence import ImageBranch
from ...tracking.frame import PreprocessedFrame
from ..augmentation import RandomPhotometricDistortion
from .clips import (
    TrajectoryClip,
    add_carried_objects,
    augment_clip,
    compute_occlusion,
    hide_objects,
    remove_occluded,
    restrict_to_image,
    sample_following_camera,
    select_few_objects,
)
from .distributions import sample_log_uniform
from .episodes import Episode, SequenceSampler, get_supplied_detections
from .rendering import ClipRenderer
from .simulated_detector import simulate_detections
from .synthetic_motion import sample_synthetic_clip
from .trajectories import FrameSelection, TrajectorySequence

CLIP_LENGTHS = (50, 170)  # frames
MAX_IMAGE_SIDE = 1088  # larger images are resized before their augmentation
# Transposed and rendered images stand for objects that the network was not trained on. Without
# them, the model takes a real network's outputs for a sign of pedestrians and of MOT17's labels.
TRANSPOSED_FRACTION, RENDERED_FRACTION = 0.15, 0.35
FOLLOWED_FRACTION = 0.25  # of the clips, which are cut out of a video around one object
SMALL_IMAGE_SIZE = (256, 448)  # of rendered and of followed clips


class NetworkEpisodeSource:
    """
    Yields episodes without end. The frames of a clip keep their feature maps, and serve several
    detectors.

    Args:
        sampler, image_sampler: of all sequences, and of those with images.
        preprocess: `Predictor.preprocess`.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        sampler: SequenceSampler,
        image_sampler: SequenceSampler,
        preprocess: Callable[[np.ndarray], Any],
        create_image_branch: Callable[[], ImageBranch],
    ) -> None:
        self.rng, self.sampler, self.image_sampler = rng, sampler, image_sampler
        self.preprocess, self.create_image_branch = preprocess, create_image_branch

    def __iter__(self) -> Iterator[Episode]:
        while True:
            length = round(float(sample_log_uniform(self.rng, *CLIP_LENGTHS)))
            if (draw := self.rng.random()) < RENDERED_FRACTION:
                yield from self._generate_rendered_episodes(length)
            elif draw < RENDERED_FRACTION + FOLLOWED_FRACTION:
                yield from self._generate_followed_episodes(length)
            else:
                yield from self._generate_video_episodes(length)

    def _generate_video_episodes(self, length: int) -> Iterator[Episode]:
        """One clip with each detector of its footage, simulated ones and the builtin one."""
        rng, sequence = self.rng, self.image_sampler.sample(self.rng)
        selection = sequence.sample_frames(rng, length)
        clip = sequence.create_clip(rng, selection, with_distractors=True)
        if not clip.boxes.size:
            return
        is_transposed = rng.random() < TRANSPOSED_FRACTION
        images = _read_images(rng, sequence, selection)
        frames = [self.preprocess(cv2.transpose(x) if is_transposed else x) for x in images]
        if not is_transposed:
            yield self._create_episode(clip, frames, None)
        for copy in self.image_sampler.sequences:
            if copy.detections and copy.has_same_footage(sequence) and not is_transposed:
                detections = get_supplied_detections(rng, copy, selection)
                yield self._create_episode(clip, frames, detections)
        for _ in range(3 if is_transposed else 2):
            labels = clip
            if rng.random() < 0.4:
                labels = replace(clip, boxes=clip.boxes[:, select_few_objects(rng, clip)])
                if rng.random() < 0.5:
                    labels = replace(labels, boxes=add_carried_objects(rng, labels.boxes))
            if is_transposed:
                boxes = restrict_to_image(rng, labels.boxes, clip.image_size)[..., [1, 0, 3, 2]]
                labels = replace(clip, boxes=boxes, image_size=clip.image_size[::-1])
            yield self._simulate_episode(labels, frames, is_known=not is_transposed)

    def _generate_followed_episodes(self, length: int) -> Iterator[Episode]:
        rng, sequence = self.rng, self.image_sampler.sample(self.rng)
        selection = sequence.sample_frames(rng, length)
        clip = sequence.create_clip(rng, selection, with_distractors=False)
        if not clip.is_present.any():
            return
        offsets, image_size = sample_following_camera(rng, clip)
        boxes = restrict_to_image(rng, clip.boxes + np.tile(offsets, 2)[:, None], image_size)
        size, frames = SMALL_IMAGE_SIZE, []
        for image, offset in zip(_read_images(rng, sequence, selection), offsets, strict=True):
            scale = clip.image_size[0] / len(image)
            transform = np.c_[scale * np.eye(2), offset] * np.divide(size, image_size)[::-1, None]
            frames.append(
                PreprocessedFrame(cv2.warpAffine(image, transform, size[::-1]), size, size)
            )
        clip = replace(clip, boxes=boxes, image_size=image_size)
        if clip.is_present.any():
            few_objects = replace(clip, boxes=boxes[:, select_few_objects(rng, clip)])
            for labels in (clip, few_objects, few_objects):
                yield self._simulate_episode(labels, frames, is_known=rng.random() < 0.5)

    def _generate_rendered_episodes(self, length: int) -> Iterator[Episode]:
        rng = self.rng
        if rng.random() < 0.6:
            clip = sample_synthetic_clip(rng, length)
        else:
            sequence = self.sampler.sample(rng)
            selection = sequence.sample_frames(rng, length)
            clip = sequence.create_clip(rng, selection, with_distractors=False)
        if not clip.boxes.size or not (clip := augment_clip(rng, clip)).boxes.size:
            return
        if rng.random() < 0.35:
            clip = replace(clip, boxes=hide_objects(rng, clip.boxes, clip.interval))
        images = map(ClipRenderer(rng, clip).render_frame, range(len(clip.times)))
        size = SMALL_IMAGE_SIZE
        frames = [PreprocessedFrame(resize_image(x, *size), size, size) for x in images]
        for _ in range(2):
            yield self._simulate_episode(clip, frames, is_known=False)

    def _simulate_episode(self, clip: TrajectoryClip, frames: list[Any], is_known: bool) -> Episode:
        occlusion = compute_occlusion(clip)
        if not is_known and self.rng.random() < 0.4:
            clip = remove_occluded(self.rng, clip, occlusion)
        detections = simulate_detections(self.rng, clip, occlusion)
        return self._create_episode(clip, frames, detections, is_known)

    def _create_episode(
        self,
        clip: TrajectoryClip,
        frames: list[Any],
        detections: list[Detections] | None,
        is_known: bool = True,
    ) -> Episode:
        """Scale all boxes to the `frames`. `is_known` is whether the network knows the objects."""
        size = frames[0].size
        scale = np.tile(np.divide(size, clip.image_size)[::-1], 2)
        is_supported = detections is None or self.rng.random() < (0.95 if is_known else 0.6)
        return Episode(
            replace(clip, boxes=clip.boxes * scale, image_size=size),
            frames,
            detections
            and [replace(d, boxes=d.boxes * scale, classes=0 * d.classes) for d in detections],
            self.create_image_branch(),
            (0,) * is_supported,
        )


def _read_images(
    rng: np.random.Generator, sequence: TrajectorySequence, selection: FrameSelection
) -> Iterator[np.ndarray]:
    """The selected images, in other colours: the network may have been trained on the originals."""
    np.random.seed(rng.integers(2**32))  # Detectron2's augmentations use the global generator
    distortion = RandomPhotometricDistortion().get_transform(np.zeros((1, 1, 3), np.uint8))
    size = fit_size(sequence.image_size, MAX_IMAGE_SIDE)
    for number in selection.numbers.tolist():
        image = resize_image(read_image(sequence.sequence.frame_paths[number]), *size)
        yield distortion.apply_image(cv2.flip(image, 1) if selection.is_mirrored else image)
