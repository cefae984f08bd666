"""Result files. Each is written incrementally, and is valid after every frame."""

import csv
import io
import json
import zipfile
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple, TextIO

import cv2
import numpy as np

from ..structures import Tracks
from ..structures.boxes import get_box_sizes
from ..visualization.drawing import TrackPainter
from .files import replace_atomically
from .mot_format import format_rows
from .prefetch import DEPTH
from .video import Frame, VideoWriter


class WriterOptions(NamedTuple):
    """
    Attributes:
        class_names: indexed by `Tracks.classes`.
        has_global_ids: whether to write `Tracks.global_ids`.
        draws_class_names: whether the labels in a video have them.
    """

    class_names: list[str]
    fps: float
    has_global_ids: bool = False
    draws_class_names: bool = False


class Writer:
    """Writes one video's tracks."""

    def write(self, frame: Frame, tracks: Tracks) -> None:
        """Append the `tracks` of `frame`."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def finalize(self) -> None:
        """Give each id its most frequent class. Called after `close` if the video is complete."""


class FileWriter(Writer):
    """Writes the file `path`, whose name should end in `suffix`."""

    suffix: str

    def __init__(self, path: Path, options: WriterOptions) -> None:
        self.path, self.options = path, options


class TextWriter(FileWriter):
    def __init__(self, path: Path, options: WriterOptions) -> None:
        super().__init__(path, options)
        self.file = path.open("wb", buffering=0)
        self._append_text(self.format_header())

    def format_header(self) -> str:
        return ""

    def format_frame(self, frame: Frame, tracks: Tracks) -> str:
        raise NotImplementedError

    def write(self, frame: Frame, tracks: Tracks) -> None:
        self._append_text(self.format_frame(frame, tracks))

    def close(self) -> None:
        self.file.close()

    def _append_text(self, text: str) -> None:
        data, start = text.encode(), self.file.tell()
        try:
            while data:
                data = data[self.file.write(data) :]
        except OSError:
            self.file.truncate(start)  # A full disk must not leave a partial row.
            raise

    @contextmanager
    def _rewrite_file(self) -> Iterator[tuple[TextIO, TextIO]]:
        """Yield the file for reading, and its atomic replacement for writing."""
        with (
            replace_atomically(self.path) as partial,
            self.path.open(encoding="utf-8", newline="") as old,
            partial.open("w", encoding="utf-8", newline="") as new,
        ):
            yield old, new

    def _get_rows(self, tracks: Tracks) -> Iterator[tuple[Any, ...]]:
        """Return id, class name, box, score, is_observed and any global id of each track."""
        names = [self.options.class_names[c] for c in tracks.classes.tolist()]
        columns = [tracks.boxes.round(2), tracks.scores.round(3), tracks.is_observed]
        columns += [tracks.global_ids] * self.options.has_global_ids
        return zip(tracks.ids.tolist(), names, *(c.tolist() for c in columns), strict=True)


class MotWriter(TextWriter):
    suffix = ".txt"

    def format_frame(self, frame: Frame, tracks: Tracks) -> str:
        return format_rows(frame.number, tracks.ids, tracks.boxes, tracks.scores)


class CsvWriter(TextWriter):
    suffix = ".csv"

    def format_header(self) -> str:
        last = ",global_id" if self.options.has_global_ids else ""
        return f"frame,time,id,class,x1,y1,x2,y2,score,seen{last}\r\n"

    def format_frame(self, frame: Frame, tracks: Tracks) -> str:
        time = Decimal(f"{frame.time:.3f}")
        return format_csv(
            (frame.number, time, track_id, name, *box, score, int(seen), *others)
            for track_id, name, box, score, seen, *others in self._get_rows(tracks)
        )

    def finalize(self) -> None:
        with self._rewrite_file() as (old, new):
            classes = _find_majority_classes((row[2], row[3]) for row in csv.reader(old))
            old.seek(0)
            csv.writer(new).writerows(
                [*row[:3], classes[row[2]], *row[4:]] for row in csv.reader(old)
            )


class JsonLinesWriter(TextWriter):
    suffix = ".jsonl"

    def format_frame(self, frame: Frame, tracks: Tracks) -> str:
        keys = ("id", "class", "box", "score", "seen", "global_id")
        objects = [dict(zip(keys, row, strict=False)) for row in self._get_rows(tracks)]
        record = {"frame": frame.number, "time": round(frame.time, 3), "tracks": objects}
        return json.dumps(record) + "\n"

    def finalize(self) -> None:
        with self._rewrite_file() as (old, new):
            classes = _find_majority_classes(
                (track["id"], track["class"])
                for line in old
                for track in json.loads(line)["tracks"]
            )
            old.seek(0)
            for record in map(json.loads, old):
                for track in record["tracks"]:
                    track["class"] = classes[track["id"]]
                new.write(json.dumps(record) + "\n")


class CvatWriter(TextWriter):
    """CVAT's "MOT 1.1" archive. Rows go to a text file beside it, which `close` packs."""

    suffix = ".cvat.zip"

    def __init__(self, path: Path, options: WriterOptions) -> None:
        super().__init__(path.with_suffix(".rows"), options)

    def format_frame(self, frame: Frame, tracks: Tracks) -> str:
        boxes = np.hstack([tracks.boxes[:, :2], get_box_sizes(tracks.boxes)]).round(2).tolist()
        rows = zip(tracks.ids.tolist(), boxes, tracks.classes.tolist(), strict=True)
        return "".join(
            ",".join(map(str, (frame.number, track_id, *box, class_index))) + "\n"
            for track_id, box, class_index in rows
        )

    def close(self) -> None:
        super().close()
        with (
            self.path.open() as rows,
            replace_atomically(self.path.with_suffix(".zip")) as partial,
            zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive,
        ):
            # A CVAT track has one label. CVAT rejects labels that the task lacks, so the archive
            # lists only those that occur.
            classes = _find_majority_classes((row[1], int(row[6])) for row in csv.reader(rows))
            labels = {index: label for label, index in enumerate(sorted({*classes.values()}), 1)}
            rows.seek(0)
            with archive.open("gt/gt.txt", "w") as file:
                for row in csv.reader(rows):
                    file.write(f"{','.join(row[:6])},1,{labels[classes[row[1]]]},1.0\n".encode())
            names = (" ".join(self.options.class_names[index].split()) for index in labels)
            archive.writestr("gt/labels.txt", "".join(f"{name}\n" for name in names))
            self.add_members(archive)
        self.path.unlink()

    def add_members(self, archive: zipfile.ZipFile) -> None:
        """Write any files besides the labels."""


class DatasetWriter(CvatWriter):
    """That archive with the frames, which makes it a training dataset and a CVAT task."""

    suffix = ".dataset.zip"

    def __init__(self, path: Path, options: WriterOptions) -> None:
        super().__init__(path, options)
        self.image_file = TemporaryFile(dir=path.parent)  # noqa: SIM115
        self.image_lengths: dict[int, int] = {}  # in bytes, by frame number

    def write(self, frame: Frame, tracks: Tracks) -> None:
        jpeg = cv2.imencode(".jpg", frame.image)[1]
        self.image_lengths[frame.number] = self.image_file.write(jpeg.data)
        super().write(frame, tracks)

    def add_members(self, archive: zipfile.ZipFile) -> None:
        archive.writestr("seqinfo.ini", f"[Sequence]\nframeRate={self.options.fps:.4f}\n")
        with self.image_file as file:
            file.seek(0)
            for number, length in self.image_lengths.items():
                archive.writestr(f"img1/{number:06d}.jpg", file.read(length), zipfile.ZIP_STORED)


class AnnotatedVideoWriter(FileWriter):
    """Draws on the frames in place and encodes them, on a background thread."""

    suffix = ".mp4"

    def __init__(self, path: Path, options: WriterOptions) -> None:
        super().__init__(path, options)
        self.painter = TrackPainter()
        self.video: VideoWriter | None = None
        self.thread = ThreadPoolExecutor(1)
        self.pending: deque[Future[None]] = deque()

    def write(self, frame: Frame, tracks: Tracks) -> None:
        self.pending.append(self.thread.submit(self._encode_frame, frame, tracks))
        if len(self.pending) > DEPTH:
            self.pending.popleft().result()

    def close(self) -> None:
        self.thread.shutdown()
        if self.video is not None:
            self.video.close()
        for future in self.pending:
            future.result()

    def _encode_frame(self, frame: Frame, tracks: Tracks) -> None:
        image, time, _ = frame
        if self.video is None:
            self.video = VideoWriter(self.path, self.options.fps, (image.shape[0], image.shape[1]))
        self.painter.draw(image, time, tracks.ids, tracks.boxes, self._format_labels(tracks))
        self.video.write(image, time)

    def _format_labels(self, tracks: Tracks) -> list[str]:
        names, has_names = self.options.class_names, self.options.draws_class_names
        rows = np.column_stack([tracks.classes, tracks.ids, tracks.global_ids]).tolist()
        return [
            f"{names[index]} " * has_names + str(track_id) + f" G{global_id}" * (global_id >= 0)
            for index, track_id, global_id in rows
        ]


WRITERS: dict[str, type[FileWriter]] = {
    "mot": MotWriter,
    "csv": CsvWriter,
    "jsonl": JsonLinesWriter,
    "cvat": CvatWriter,
    "dataset": DatasetWriter,
    "video": AnnotatedVideoWriter,
}


def _find_majority_classes[K, C](pairs: Iterable[tuple[K, C]]) -> dict[K, C]:
    """Return the most frequent class of each id in (id, class) `pairs`."""
    return dict(pair for pair, _ in reversed(Counter(pairs).most_common()))


def format_csv(rows: Iterable[Iterable[Any]]) -> str:
    """Return `rows` as CSV. Strings that a spreadsheet would evaluate get an apostrophe."""

    def escape_cell(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        return "'" + cell if is_formula else cell

    text = io.StringIO()
    csv.writer(text).writerows(map(escape_cell, row) for row in rows)
    return text.getvalue()
