"""The precomputed detections of one video."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..errors import InputError
from .classes import select_classes
from .detection_formats import read_coco_results, read_yolo_labels
from .mot_format import read_table


class DetectionFile:
    """
    Attributes:
        table: every row of the file.
        class_names: the names that the class column of `rows` indexes.
        frames: (N,) ascending frame numbers of the selected detections.
        rows: (N, 6) their x1, y1, x2, y2, score, class.
    """

    def __init__(
        self,
        path: Path,
        default_names: Sequence[str],
        classes: Sequence[str],
        image_size: tuple[int, int] | None = None,
        frame_paths: Mapping[int, Path] | None = None,
    ) -> None:
        """
        Args:
            path: COCO results (`.json`), a directory of YOLO labels, or a file for `read_table`.
            default_names: names of classes 0, 1, ... if the file names none. Rows without a
                class have class 0.
            classes: names of the classes to keep; empty for all.
            image_size: (height, width), to scale boxes that are normalized to 0..1.
            frame_paths: the image of each frame number, for formats that refer to images.
        """
        if path.is_dir():
            table = read_yolo_labels(path, frame_paths or {})
        elif path.suffix.lower() == ".json":
            table = read_coco_results(path, frame_paths or {})
        else:
            table = read_table(path)
        self.table = table = table.convert_to_pixels(image_size) if image_size else table

        labels = np.zeros(len(table), int) if table.classes is None else table.classes
        names = list(table.class_names or default_names)
        self.class_names = names + list(map(str, range(len(names), labels.max(initial=0) + 1)))
        selected = select_classes(classes or ["all"], self.class_names, str(path))
        keep = np.ones(len(table), bool) if selected is None else np.isin(labels, selected)
        if len(table) and not keep.any():
            present = ", ".join(self.class_names[label] for label in np.unique(labels))
            raise InputError(
                f"{path}: none of its {len(table)} detections has the class "
                f"{' or '.join(classes)}; they have: {present}"
            )
        self.frames = table.frames[keep]
        self.rows = np.column_stack([table.boxes, table.scores, labels])[keep]

    def __getitem__(self, frame: int) -> np.ndarray:
        """Return the `rows` of frame number `frame`, from 1."""
        return self.rows[slice(*np.searchsorted(self.frames, [frame, frame + 1]))]
