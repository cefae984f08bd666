"""The in-memory form of every label, detection and result file."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from ..errors import InputError

MAX_FRAME = 10**8
MAX_CLASS = 100_000
MAX_NORMALIZED_COORDINATE = 1.5  # a normalized box may extend past the image


@dataclass(frozen=True)
class MotTable:
    """
    N boxes, sorted by frame.

    Attributes:
        path: the source file, for error messages.
        values: (N, 7 or more) frame, id, left, top, width, height, score, then any further
            columns of a file without a header.
        lines: (N,) position of each row in the file.
        unit: what `lines` counts.
        fields: optional (N,) columns by name: "class", "visibility", "iscrowd", "ignore", "seen",
            "time".
        class_names: the names that the "class" field indexes; empty if the file has only numbers.
    """

    path: Path
    values: np.ndarray
    lines: np.ndarray
    unit: str = "line"
    fields: dict[str, np.ndarray] = field(default_factory=dict)
    class_names: tuple[str, ...] = ()

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        fields = {name: column[rows] for name, column in self.fields.items()}
        return replace(self, values=self.values[rows], lines=self.lines[rows], fields=fields)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def frames(self) -> np.ndarray:
        return self.values[:, 0].astype(np.int64)

    @property
    def ids(self) -> np.ndarray:
        return self.values[:, 1].astype(np.int64)

    @property
    def boxes(self) -> np.ndarray:
        """(N, 4) x1, y1, x2, y2."""
        return np.hstack([self.values[:, 2:4], self.values[:, 2:4] + self.values[:, 4:6]])

    @property
    def scores(self) -> np.ndarray:
        """(N,); in MOT ground truth, 0 marks a row to ignore."""
        return self.values[:, 6]

    @property
    def classes(self) -> np.ndarray | None:
        """(N,) class indices, or None if the file has no classes."""
        return self.fields["class"].astype(np.int64) if "class" in self.fields else None

    @property
    def is_normalized(self) -> bool:
        """Whether the boxes are fractions of the image size instead of pixels."""
        coordinates = np.abs(self.boxes[np.isfinite(self.boxes)])
        return bool(0 < coordinates.max(initial=0) <= MAX_NORMALIZED_COORDINATE)

    def convert_to_pixels(self, image_size: tuple[int, int]) -> Self:
        """Scale normalized boxes by `image_size` (height, width); keep pixel boxes."""
        if not self.is_normalized:
            return self
        values = self.values.copy()
        values[:, 2:6] *= np.tile(image_size[::-1], 2)
        return replace(self, values=values)

    def with_class_labels(self, labels: list[str]) -> Self:
        """Return a copy whose rows have the N class names `labels`."""
        self.raise_if_any(np.array([not label for label in labels], bool), "the class is empty")
        indices = {name: index for index, name in enumerate(dict.fromkeys(labels))}
        classes = np.array([indices[label] for label in labels], int)
        return replace(self, fields=self.fields | {"class": classes}, class_names=tuple(indices))

    def validate_and_sort(self) -> Self:
        """Check the frame and class numbers, and return the rows in frame order."""
        frames = self.values[:, 0]
        self.raise_if_any(
            ~(frames <= MAX_FRAME), f"frame numbers must be numbers up to {MAX_FRAME:,}"
        )
        self.raise_if_any(
            frames < 1, "frames are numbered from 1; if yours start at 0, add 1 to each"
        )
        self.raise_if_any(frames % 1 != 0, "the frame number is not a whole number")
        if "class" in self.fields:
            self.raise_if_any(
                ~np.isin(self.fields["class"], np.arange(MAX_CLASS + 1)),
                f"expected a class name, or a class number from 0 to {MAX_CLASS:,}",
            )
        return self[np.argsort(frames, kind="stable")]

    def get_frame_slices(self, length: int) -> list[slice]:
        """Return the rows of each frame from 1 to `length`; raise if there are later rows."""
        self.check_length(length)
        edges = np.searchsorted(self.frames, np.arange(1, length + 2)).tolist()
        return list(map(slice, edges, edges[1:]))

    def raise_if_any(self, is_invalid: np.ndarray, cause: str) -> None:
        """Raise an `InputError` that names the first line in the (N,) mask `is_invalid`."""
        if is_invalid.any():
            raise InputError(f"{self.path}, {self.unit} {self.lines[is_invalid].min()}: {cause}")

    def check_length(self, length: int) -> None:
        self.raise_if_any(
            self.frames > length,
            f"the frame number is past the last frame ({length}); "
            "use the file that belongs to this video, or remove those rows",
        )
