"""Plots a model's attention when it compares a detection with a track."""

from itertools import takewhile
from pathlib import Path

import cv2
import numpy as np
import torch
from matplotlib.figure import Figure

from ..errors import InputError
from ..inference.predictor import Explanation, ObjectCrop, Predictor
from ..io.mot_format import MotTable
from ..io.sources import Source
from ..structures.boxes import get_box_areas, get_box_sizes

SAMPLE_COUNT = 8
SAMPLE_SECONDS = 4.0  # the duration from which the samples are drawn
DISTRACTOR_INDEX = 5  # the sample that is replaced by another identity
CROP_SIZE = (64, 160)  # width and height


def draw_attention(
    predictor: Predictor, source: Source, tracks: MotTable, identity: int | None, path: Path
) -> None:
    """
    Save a figure of the first `SAMPLE_SECONDS` of a track in `source` to `path`.

    Args:
        identity: an id in `tracks`; default: the track with the largest total box area.
    """
    indices = _select_indices(tracks, identity, source.fps)
    frame_numbers = tracks.frames[indices]
    frames = takewhile(lambda frame: frame.number <= frame_numbers.max(), source.read_frames())
    preprocessed = {
        frame.number: predictor.preprocess(frame.image)
        for frame in frames
        if frame.number in frame_numbers
    }
    if missing := sorted(set(frame_numbers.tolist()) - preprocessed.keys()):
        raise InputError(
            f"{tracks.path}: the track has a box in frame {missing[0]}, which the video lacks"
        )
    *samples, detection = (
        ObjectCrop(preprocessed[number], box[None] * preprocessed[number].scale)
        for number, box in zip(frame_numbers, tracks.boxes[indices], strict=True)
    )
    with torch.inference_mode():
        explanation = predictor.explain(detection, samples)
    is_distractor = tracks.ids[indices[:-1]] != tracks.ids[indices[-1]]
    _create_figure(explanation, detection, samples, is_distractor).savefig(path, dpi=90)


def _select_indices(tracks: MotTable, identity: int | None, fps: float) -> np.ndarray:
    """Return the indices in `tracks` of the samples, followed by that of the detection."""
    is_usable = (get_box_sizes(tracks.boxes) >= 1).all(axis=1)
    areas = get_box_areas(tracks.boxes) * is_usable
    if identity is None and len(tracks):
        ids, inverse = np.unique(tracks.ids, return_inverse=True)
        identity = ids[np.bincount(inverse, areas).argmax()]
    track_indices = np.flatnonzero(is_usable & (tracks.ids == identity))
    if len(track_indices) < 2:
        raise InputError(f"{tracks.path}: track {identity} needs at least two boxes")
    track_indices = track_indices[: max(round(SAMPLE_SECONDS * fps), 2)]
    indices = track_indices[np.linspace(0, len(track_indices) - 1, SAMPLE_COUNT + 1).astype(int)]
    is_other = (
        is_usable
        & (tracks.frames == tracks.frames[indices[DISTRACTOR_INDEX]])
        & (tracks.ids != identity)
    )
    if is_other.any():
        indices[DISTRACTOR_INDEX] = (areas * is_other).argmax()
    return indices


def _create_figure(
    explanation: Explanation,
    detection: ObjectCrop,
    samples: list[ObjectCrop],
    is_distractor: np.ndarray,
) -> Figure:
    figure = Figure((9, 5.4), layout="constrained")
    figure.suptitle(explanation.title)
    grid = figure.add_gridspec(2)
    upper, lower = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    panels = [("detection", detection, None), *explanation.attention_maps]
    for axes, (title, crop, attention) in zip(upper.subplots(1, len(panels)), panels, strict=True):
        axes.imshow(_extract_crop(crop))
        if attention is not None:
            axes.imshow(cv2.resize(attention, CROP_SIZE), "jet", alpha=0.45)
        axes.set_title(title, size=9)
    lower.suptitle("the track's samples and their weights", size=10)
    columns = zip(
        lower.subplots(1, SAMPLE_COUNT),
        samples,
        explanation.sample_weights,
        is_distractor,
        strict=True,
    )
    for axes, crop, weight, is_other in columns:
        axes.imshow(_extract_crop(crop))
        axes.set_title(f"{weight:.2f}" + " (other)" * bool(is_other), size=9)
    for axes in figure.axes:
        axes.set_axis_off()
    return figure


def _extract_crop(crop: ObjectCrop) -> np.ndarray:
    ((x1, y1, x2, y2),) = crop.boxes
    size = max(round(x2 - x1), 1), max(round(y2 - y1), 1)
    pixels = cv2.getRectSubPix(crop.frame.image, size, ((x1 + x2) / 2, (y1 + y2) / 2))
    return cv2.resize(pixels, CROP_SIZE)[:, :, ::-1]
