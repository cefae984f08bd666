"""
A sampler draws clips from one dataset without reading images. A clip is a list of dataset dicts
whose annotations have `identity`, an integer that is unique over all training datasets.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from detectron2.data.samplers import RepeatFactorTrainingSampler
from detectron2.structures import BoxMode

from .augmentation import sample_log_uniform

type Record = dict[str, Any]
# Objects in static images get identities from this value on, which the classifier ignores.
FIRST_ANONYMOUS_IDENTITY = 2**40
FIRST_PASTED_IDENTITY = 2**41
# A static image is drawn more often if one of its classes is in a smaller fraction of the images.
REPEAT_THRESHOLD = 0.5


class VideoSampler:
    """
    Draws frames of one video, in order, at random intervals. Videos are equally likely.

    Args:
        records: the frames of all videos, each video in order.
        identities: yields unused identities.
        gap: (minimum, maximum) seconds between consecutive frames of a clip.
    """

    def __init__(
        self, records: list[Record], identities: Iterator[int], gap: Sequence[float]
    ) -> None:
        self.gap = gap
        id_mapping: dict[tuple[str, int], int] = defaultdict(lambda: next(identities))
        videos: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            scene = record["scene"]
            annotations = [
                a | {"identity": -1 if a.get("iscrowd") else id_mapping[scene, a["track_id"]]}
                for a in record["annotations"]
            ]
            videos[record["video"]].append(record | {"annotations": annotations})
        self.videos = list(videos.values())

    def __call__(self, length: int) -> list[Record]:
        video = self.videos[np.random.randint(len(self.videos))]
        # The rate of labelled frames, which is below `fps` if the labels are sparse.
        rate = video[0]["fps"] * len(video) / (video[-1]["frame"] - video[0]["frame"] + 1)
        steps = [max(round(sample_log_uniform(*self.gap) * rate), 1) for _ in range(length - 1)]
        # The skipped frames shrink until the clip fits. Only a shorter video repeats a frame.
        skipped = np.cumsum([1, *steps]) - np.arange(1, length + 1)
        max_skipped = max(len(video) - length, 0)
        if skipped[-1] > max_skipped:
            skipped = skipped * max_skipped // skipped[-1]
        start = np.random.randint(max_skipped - skipped[-1] + 1)
        return [video[min(start + i + skipped[i], len(video) - 1)] for i in range(length)]


class StaticImageSampler:
    """
    Repeats one image, to which the mapper adds camera motion. Images are weighted by the repeat
    factor of their rarest class.
    """

    def __init__(self, records: list[Record]) -> None:
        self.records = records
        factors = RepeatFactorTrainingSampler.repeat_factors_from_category_frequency(
            records, REPEAT_THRESHOLD
        ).double()
        self.probabilities = (factors / factors.sum()).numpy()

    def __call__(self, length: int) -> list[Record]:
        record = self.records[np.random.choice(len(self.records), p=self.probabilities)]
        annotations = [
            annotation | {"identity": FIRST_ANONYMOUS_IDENTITY + index}
            for index, annotation in enumerate(record["annotations"])
        ]
        return [record | {"annotations": annotations}] * length


class MosaicSampler:
    """
    Arranges re-identification images in mosaics. The frames of a clip show other images of the
    same people. A frame has `height`, `width` and `tiles`: (file name, x, y, width, height).

    Args:
        records: dicts with `file_name` and `person`.
        identities: yields unused identities.
        size: side of a mosaic in pixels.
    """

    def __init__(self, records: list[Record], identities: Iterator[int], size: int) -> None:
        self.size = size
        file_names = defaultdict(list)
        for record in records:
            file_names[record["person"]].append(record["file_name"])
        self.people = [(next(identities), names) for names in file_names.values()]

    def __call__(self, length: int) -> list[Record]:
        height = self.size // max(round(self.size / sample_log_uniform(64, 128)), 1)
        width = height * 9 // 20
        cells = [
            (x, y, width, height)
            for y in range(0, self.size - height + 1, height)
            for x in range(0, self.size - width + 1, width)
        ]
        person_indices = np.random.permutation(len(self.people))[: len(cells)]
        return [self._sample_mosaic(person_indices, cells) for _ in range(length)]

    def _sample_mosaic(
        self, person_indices: np.ndarray, cells: list[tuple[int, int, int, int]]
    ) -> Record:
        tiles, annotations = [], []
        for index, cell in zip(np.random.permutation(person_indices), cells, strict=False):
            identity, file_names = self.people[index]
            tiles.append((file_names[np.random.randint(len(file_names))], *cell))
            # A re-identification image has wider margins than a tracking box.
            x, y, width, height = cell
            box = [x + 0.1 * width, y + 0.02 * height, 0.8 * width, 0.96 * height]
            annotations.append(
                {"bbox": box, "bbox_mode": BoxMode.XYWH_ABS, "category_id": 0, "identity": identity}
            )
        return {"tiles": tiles, "height": self.size, "width": self.size, "annotations": annotations}
