"""Ground-truth trajectories, with any supplied detections, from MOTChallenge sequences."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from detectron2.data import MetadataCatalog

from ...errors import InputError
from ...io.ground_truth import read_ground_truth
from ...io.image_size import read_image_size
from ...io.mot_format import MotTable, read_table
from ...io.sequence import Sequence, find_sequences
from ...io.sources import create_sequence_source
from ...structures import Detections
from ..datasets.catalog import check_excluded_prefixes, register_dataset_path
from ..datasets.unpacking import unpack_archive
from .clips import TrajectoryClip, mirror_boxes
from .distributions import sample_log_uniform

MAX_OBJECT_FRAMES = 6000  # bounds the cost of a crowded clip


class FrameSelection(NamedTuple):
    """The frame `numbers` of a clip, in the order of playback, and whether it is mirrored."""

    numbers: np.ndarray
    is_mirrored: bool


@dataclass
class TrajectorySequence:
    """
    Attributes:
        numbers: the labelled frames, which are evenly spaced.
        objects: the ground truth of the objects to track.
        distractors: that of objects which are not scored, but which a real detector finds.
        detections: None if the sequence has no det/det.txt.
    """

    sequence: Sequence
    image_size: tuple[int, int]
    fps: float
    numbers: np.ndarray
    objects: MotTable
    distractors: MotTable
    detections: MotTable | None

    @classmethod
    def read(cls, sequence: Sequence, half: str | None = None) -> Self:
        """Read `sequence`, or only its "first" or "second" `half`."""
        image_size, path = read_image_size(sequence), sequence.detection_file
        ground_truth = read_ground_truth(sequence.ground_truth_file, sequence.name)
        table = ground_truth.table.convert_to_pixels(image_size)
        is_used = (table.values[:, 4:6] > 0).all(axis=1)
        if half is not None:
            middle = (sequence.length or table.frames.max(initial=0)) // 2 + 1
            is_used &= (table.frames <= middle) == (half == "first")
        objects = table[is_used & (ground_truth.classes >= 0)]
        if len(frames := np.unique(objects.frames)) < 2:
            raise InputError(f"{table.path}: expected objects in at least two frames")
        return cls(
            sequence,
            image_size,
            sequence.fps
            if sequence.images or not sequence.video
            else create_sequence_source(sequence).fps,
            np.arange(frames[0], frames[-1] + 1, np.gcd.reduce(np.diff(frames))),
            objects,
            table[is_used & ground_truth.is_ignored],
            read_table(path).convert_to_pixels(image_size) if path.exists() else None,
        )

    @property
    def length(self) -> int:
        return len(self.numbers)

    @property
    def group(self) -> str:
        return self.sequence.name.split("-")[0]

    def has_same_footage(self, other: Self) -> bool:
        """Whether both have the same ground truth, as MOT17's copies for each detector do."""
        return np.array_equal(self.objects.values, other.objects.values)

    def sample_frames(self, rng: np.random.Generator, length: int) -> FrameSelection:
        """At most `length` frames, at a random rate and in a random direction."""
        stride = (
            rng.choice([1, 1, 1, 1, 1, 2, 2, 3, 5])
            if self.fps > 12 * np.ptp(self.numbers[:2])
            else 1
        )
        length = min(length, max(MAX_OBJECT_FRAMES * self.length // len(self.objects), 30))
        # Clips may overhang the sequence, so that its ends are drawn as often as its middle.
        start = rng.integers(
            -length * stride // 2, self.length - min(length * stride, self.length) // 2
        )
        numbers = self.numbers[max(start, 0) : start + length * stride + 1 : stride]
        return FrameSelection(numbers[:: -1 if rng.random() < 0.25 else 1], rng.random() < 0.5)

    def create_clip(
        self, rng: np.random.Generator, selection: FrameSelection, with_distractors: bool
    ) -> TrajectoryClip:
        """The trajectories in the selected frames, at a random playback speed."""
        numbers, tables = (
            selection.numbers,
            [self.objects, self.distractors][: 1 + with_distractors],
        )
        values = np.concatenate([t.values[np.isin(t.frames, numbers), :6] for t in tables])
        ids, columns = np.unique(values[:, 1], return_inverse=True)
        stride = numbers[1] - numbers[0] if len(numbers) > 1 else 1
        boxes = np.full((len(numbers), len(ids), 4), np.nan)
        boxes[(values[:, 0].astype(int) - numbers[0]) // stride, columns] = np.column_stack(
            [values[:, 2:4], values[:, 2:4] + values[:, 4:6]]
        )
        if selection.is_mirrored:
            boxes = mirror_boxes(boxes, self.image_size[1])
        speed = sample_log_uniform(rng, 0.7, 1.4) if rng.random() < 0.9 else rng.uniform(0.5, 4)
        return TrajectoryClip.create(boxes, abs(stride) / self.fps / speed, self.image_size)

    def get_detections(self, selection: FrameSelection) -> list[Detections]:
        """The supplied detections of the selected frames."""
        assert self.detections is not None
        table, numbers = self.detections, selection.numbers
        boxes = (
            mirror_boxes(table.boxes, self.image_size[1]) if selection.is_mirrored else table.boxes
        )
        is_valid = table.values[:, 4:6].min(axis=1) > 0
        detections = Detections(boxes, table.scores, *np.zeros((2, len(table)), np.int64))[is_valid]
        bounds = np.searchsorted(table.frames[is_valid], [numbers, numbers + 1]).T
        return [detections[start:end] for start, end in bounds]


def read_trajectory_datasets(
    names: Iterable[str], excluded_prefixes: tuple[str, ...]
) -> list[list[TrajectorySequence]]:
    """Return the sequences of each dataset, except those whose name has an excluded prefix."""
    datasets, sequence_names = [], []
    for name in names:
        register_dataset_path(name)
        metadata = MetadataCatalog.get(name)
        if (root := metadata.get("root")) is None:
            raise InputError(f"dataset {name!r}: expected MOTChallenge sequences")
        sequences = find_sequences(unpack_archive(root) if root.is_file() else root)
        sequence_names += [sequence.name for sequence in sequences]
        sequences = [s for s in sequences if not s.name.startswith(excluded_prefixes)]
        if not sequences:
            raise InputError(f"dataset {name!r} has no sequence outside DATASETS.LEAVE_OUT")
        datasets.append([TrajectorySequence.read(s, metadata.half) for s in sequences])
    check_excluded_prefixes(excluded_prefixes, sequence_names)
    return datasets
