"""Reads boxes from MOTChallenge text, CSV, JSON Lines and CVAT's "MOT 1.1" archive."""

import json
import logging
import re
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from .columns import find_box_layout, find_columns
from .files import MAX_FILE_BYTES, read_text
from .mot_table import MotTable
from .sequence import find_parent_sequence
from .text_table import NUMBER, TextTable

__all__ = ["MotTable", "check_tracks", "format_rows", "parse_names", "read_table"]

LABELS_NAME = "labels.txt"
# The column of each field in MOTChallenge text.
_MOT_COLUMNS = {"frame": 0, "id": 1, "x_start": 2, "y_start": 3, "x_size": 4, "y_size": 5}
_MOT_COLUMNS |= {"x_position": 2, "y_position": 3, "score": 6, "class": 7, "visibility": 8}

logger = logging.getLogger(__name__)


def read_table(path: Path) -> MotTable:
    """
    Read a `.jsonl` file, a CVAT `.zip` archive, or delimited text. Text without a header has
    the columns `frame, id, left, top, width, height[, score[, ...]]`. A `labels.txt` in the same
    directory names the class numbers, from 1.
    """
    if path.suffix.lower() == ".jsonl":
        table = _read_json_lines(path)
    elif path.suffix.lower() == ".zip":
        table = _read_cvat_archive(path)
    else:
        table = _parse_text(path, read_text(path))
        if (labels_file := path.with_name(LABELS_NAME)).exists():
            table = _apply_labels(table, parse_names(read_text(labels_file)))
            _shift_cvat_frames(table)
    return table.validate_and_sort()


def check_tracks(table: MotTable) -> MotTable:
    """Return `table` if its values are finite and its ids are whole and unique in each frame."""
    table.raise_if_any(
        ~np.isfinite(table.values[:, :7]).all(axis=1), "a value is not a finite number"
    )
    table.raise_if_any(table.values[:, 1] % 1 != 0, "the id is not a whole number")
    order = np.lexsort((table.ids, table.frames))
    is_duplicate = np.zeros(len(table), bool)
    is_duplicate[order[1:]] = (np.diff(table.values[order, :2], axis=0) == 0).all(axis=1)
    table.raise_if_any(is_duplicate & (table.ids == -1), "expected a track id; it is -1 or missing")
    table.raise_if_any(is_duplicate, "this id is already in this frame")
    return table


def format_rows(frames: Any, ids: Any, boxes: Any, scores: Any) -> str:
    """
    Format N tracks as MOTChallenge result lines. The arguments are arrays or tensors: `boxes` is
    (N, 4) x1, y1, x2, y2, the others are (N,), and `frames` may be one number for all rows.
    """
    columns = (np.broadcast_to(frames, len(ids)), ids, boxes, scores)
    return "".join(
        f"{frame},{track_id},{x1:.2f},{y1:.2f},{x2 - x1:.2f},{y2 - y1:.2f},{score:.3f},-1,-1,-1\n"
        for frame, track_id, (x1, y1, x2, y2), score in zip(
            *(column.tolist() for column in columns), strict=True
        )
    )


def parse_names(text: str) -> list[str]:
    """Return the class names in `text`, one per non-empty line."""
    return [line.strip() for line in text.splitlines() if line.strip()]


def _parse_text(path: Path, text: str) -> MotTable:
    source = TextTable(path, text)
    header = _find_header(source)
    columns = find_columns(header)
    layout = find_box_layout(columns)
    is_mot_order = all(_MOT_COLUMNS.get(field) == index for field, index in columns.items())
    # A header may name only the first of the MOT columns, and a title is not a header.
    is_partial = len(header) < source.column_count
    if layout and "frame" in columns and not (is_partial and is_mot_order):
        return _parse_named_columns(source, header, columns, *layout)
    if header and not len(source):
        raise InputError(f"{path}: no row of the form frame,id,left,top,width,height")
    if not is_mot_order and not (is_partial and len(columns) < 2):
        raise InputError(
            f"{path}: expected a header that names the frame and the box (x,y,w,h or x1,y1,x2,y2 "
            f"or cx,cy,w,h), got {','.join(header)[:200]}"
        )
    if not len(source):
        return MotTable(path, np.zeros((0, 7)), source.lines)
    if source.column_count < 6:
        raise InputError(
            f"{path}, line {source.lines[0]}: {source.column_count} columns; "
            "at least frame, id, left, top, width and height are needed"
        )
    values = source.parse_numbers()
    if values.shape[1] == 6:
        values = np.column_stack([values, np.ones(len(values))])
    return MotTable(path, values, source.lines)


def _find_header(source: TextTable) -> list[str]:
    """Return the line of the preamble that names the most fields; the last such line in a tie."""
    header = max(reversed(source.preamble), key=lambda c: len(find_columns(c)), default=[])
    if find_box_layout(find_columns(header)):
        for cells in source.preamble[source.preamble.index(header) + 1 :]:
            if any(map(NUMBER.fullmatch, cells)):  # not a line of units
                raise InputError(f"{source.path}: invalid first row {','.join(cells)[:80]!r}")
    return header


def _parse_named_columns(
    source: TextTable,
    header: list[str],
    columns: dict[str, int],
    box_columns: list[int],
    box_matrix: np.ndarray,
) -> MotTable:
    source.check_row_lengths(len(header))
    unknown = [name for i, name in enumerate(header) if name and i not in columns.values()]
    if unknown and "score" not in columns:
        logger.warning(f"{source.path}: no score column; ignoring {', '.join(unknown)}")

    strings = {
        field: source.parse_strings(columns[field])
        for field in ("id", "class", "time")
        if field in columns and len(source)
    }
    # One number makes an id column numeric; one name makes a class column text.
    has_text_ids = "id" in strings and not any(map(NUMBER.fullmatch, strings["id"]))
    labels = strings.get("class", [])
    has_text_classes = any(label and not NUMBER.fullmatch(label) for label in labels)
    excluded = {"id": has_text_ids, "class": has_text_classes or set(labels) <= {"", "-1"}}
    excluded["time"] = True  # only summaries need it, so any text may be there
    names = [n for n in columns if not n.startswith(("x_", "y_")) and not excluded.get(n)]
    numbers = source.parse_numbers([*box_columns, *(columns[name] for name in names)])
    fields = dict(zip(names, numbers[:, 4:].T, strict=True))
    if any(map(NUMBER.fullmatch, times := strings.get("time", []))) or not len(source):
        times = [time.replace(",", ".") if NUMBER.fullmatch(time) else "nan" for time in times]
        fields["time"] = np.array(times, float)
    if has_text_ids and any(strings["id"]):
        fields["id"] = np.unique(strings["id"], return_inverse=True)[1] + 1

    values = np.empty((len(source), 7))
    values[:, 0], values[:, 1] = fields.pop("frame"), fields.pop("id", -1)
    with np.errstate(invalid="ignore"):  # non-finite boxes are reported by the caller
        values[:, 2:6] = numbers[:, :4] @ box_matrix
    values[:, 6] = fields.pop("score", 1)
    table = MotTable(source.path, values, source.lines, fields=fields)
    if not has_text_classes:
        return table
    # The CSV writer puts an apostrophe before a name that a spreadsheet would evaluate.
    return table.with_class_labels([re.sub(r"^'(?=[-=+@\t])", "", label) for label in labels])


def _apply_labels(table: MotTable, names: list[str]) -> MotTable:
    """Interpret the class numbers of `table`, if it has any, as positions in `names`, from 1."""
    numbers = table.values[:, 7] if table.values.shape[1] > 7 else table.fields.get("class")
    if not len(table):
        numbers = np.zeros(0)
    elif table.class_names or numbers is None or (numbers == -1).all():
        return table
    table.raise_if_any(
        ~np.isin(numbers, np.arange(1, len(names) + 1)),
        f"the class is not one of the {len(names)} lines of {LABELS_NAME}, counted from 1",
    )
    return replace(table, fields=table.fields | {"class": numbers - 1}, class_names=tuple(names))


def _shift_cvat_frames(table: MotTable) -> None:
    """Convert frame numbers that are image names from 0, as in a CVAT export, to count from 1."""
    if sequence := find_parent_sequence(table.path):
        frames = table.values[:, 0] + sequence.ground_truth_offset
        # A number past the last image's name shows that the file already counts from 1.
        if frames.max(initial=0) <= (sequence.length or 0):
            table.values[:, 0] = frames


def _read_cvat_archive(path: Path) -> MotTable:
    def read_member(name: str) -> str:
        if archive.getinfo(name).file_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: {name} is larger than {MAX_FILE_BYTES >> 20} MiB")
        return archive.read(name).decode("utf-8-sig")

    try:
        with zipfile.ZipFile(path) as archive:
            table = _parse_text(path, read_member("gt/gt.txt"))
            if f"gt/{LABELS_NAME}" not in archive.namelist():
                return table
            return _apply_labels(table, parse_names(read_member(f"gt/{LABELS_NAME}")))
    except (OSError, KeyError, RuntimeError, UnicodeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f'{path}: not a CVAT "MOT 1.1" archive: {error}') from None


def _read_json_lines(path: Path) -> MotTable:
    rows, labels, times = [], [], []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            entry = json.loads(line) if line.strip() else {"tracks": []}
            for track in entry["tracks"]:
                x1, y1, x2, y2 = track["box"]
                row = (entry["frame"], track.get("id", -1), x1, y1, x2 - x1, y2 - y1)
                rows.append([*map(float, row), float(track.get("score", 1)), number])
                times.append(entry.get("time"))
                labels.append("" if track["class"] is None else str(track["class"]).strip())
        except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
            raise InputError(
                f'{path}, line {number}: expected {{"frame": ..., "tracks": [{{"id": ..., '
                f'"class": ..., "box": [x1, y1, x2, y2]}}, ...]}} ({type(error).__name__}: {error})'
            ) from None
    values = np.array(rows).reshape(-1, 8)
    fields = {"seen": np.ones(len(values))}
    if all(isinstance(time, float | int) for time in times):
        fields["time"] = np.array(times, float)
    table = MotTable(path, values[:, :7], values[:, 7].astype(int), fields=fields)
    return table.with_class_labels(labels)
