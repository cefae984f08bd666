"""Delimited text as programs and spreadsheets write it, with an optional title and header."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import InputError

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_DELIMITERS = ";\t|,"
_MAX_LINE_LENGTH = 10_000


class TextTable:
    """
    The data rows of a text file. Titles, comments and empty lines are skipped.

    Attributes:
        lines: (N,) line number of each row, from 1.
        preamble: the cells of each line before the first row: titles, a header, units.
        column_count: the number of cells in the first row.
    """

    def __init__(self, path: Path, text: str) -> None:
        """`path` names the source of `text` in error messages."""
        lines = [
            (number, line.strip(" ").rstrip(_DELIMITERS + " "))
            for number, line in enumerate(text.splitlines(), 1)
            if line.strip(_DELIMITERS + ' "')
        ]
        start = next((i for i, (_, line) in enumerate(lines) if _is_data_row(line)), len(lines))
        rows = [row for row in lines[start:] if not row[1].startswith("# ")]
        preamble = [line.lstrip("# ") for _, line in lines[:start]]
        self.path = path
        self.lines = np.array([number for number, _ in rows], int)
        self._rows = [line for _, line in rows]
        self._delimiter = _detect_delimiter(self._rows[0] if rows else "".join(preamble))
        self.preamble = [_split_cells(line, self._delimiter) for line in preamble]
        self.column_count = len(_split_cells(self._rows[0], self._delimiter)) if rows else 0

    def __len__(self) -> int:
        return len(self._rows)

    def parse_strings(self, column: int) -> list[str]:
        """Return the cells of one column; a cell past the end of its row is empty."""
        cells = (_split_cells(row, self._delimiter) for row in self._rows)
        return [row[column] if column < len(row) else "" for row in cells]

    def parse_numbers(self, columns: Sequence[int] | None = None) -> np.ndarray:
        """Return `columns` (default: all) as an (N, len(columns)) float array."""
        count = self.column_count if columns is None else len(columns)
        if not self._rows:
            return np.zeros((0, count))
        rows = self._rows
        if self._delimiter != ",":
            self._check_thousands_separators()
            rows = [row.replace(",", ".") for row in rows]

        def parse_rows(rows: list[str]) -> np.ndarray:
            values = np.loadtxt(
                rows, float, None, self._delimiter, usecols=columns, ndmin=2, quotechar='"'
            )
            return values.reshape(len(rows), count)

        try:
            return parse_rows(rows)
        except ValueError as error:
            # NumPy's row indices are not the file's line numbers.
            for number, row in zip(self.lines, rows, strict=True):
                try:
                    parse_rows([row])
                except ValueError:
                    expected = f"{count} numbers"
                    if count < self.column_count:
                        expected += f" among {self.column_count} columns"
                    raise InputError(
                        f"{self.path}, line {number}: expected {expected}, found {row[:80]!r}"
                    ) from None
            raise InputError(f"{self.path}: {error}") from None

    def check_row_lengths(self, maximum: int) -> None:
        """Raise if a row has more than `maximum` cells, which would shift its columns."""
        for number, row in zip(self.lines.tolist(), self._rows, strict=True):
            if self._delimiter and row.count(self._delimiter) < maximum:
                continue
            if (count := len(_split_cells(row, self._delimiter))) > maximum:
                raise InputError(
                    f"{self.path}, line {number}: expected at most {maximum} columns, found {count}"
                )

    def _check_thousands_separators(self) -> None:
        """Raise for a number like 1.055 in a semicolon file that has no other decimal point."""
        text = "\n".join(self._rows) if self._delimiter == ";" else ""
        if re.search(r"(?<!\d)0\.\d|\d{4}\.\d|\d\.(?!\d{3}\b)\d", text):
            return
        if match := re.search(r"\d\.\d", text):
            raise InputError(
                f"{self.path}, line {self.lines[text.count('\n', 0, match.start())]}: a point may "
                "mark thousands or decimals here; save the file without thousands separators, and "
                "with commas between columns"
            )


def _split_cells(line: str, delimiter: str | None) -> list[str]:
    """A `delimiter` of None means any whitespace."""
    if delimiter is None:
        return line.split()
    reader = csv.reader([line[:_MAX_LINE_LENGTH]], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader)]


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in cells)


def _detect_delimiter(line: str) -> str | None:
    """Return the delimiter that yields the most numeric cells, or None for whitespace."""
    candidates = [delimiter for delimiter in _DELIMITERS if delimiter in line]
    return max([*candidates, None], key=lambda d: _count_numbers(_split_cells(line, d)))


def _is_data_row(line: str) -> bool:
    """Tolerates text cells, so that an invalid first row is not skipped as a title."""
    cells = _split_cells(line, _detect_delimiter(line))
    count = _count_numbers(cells)
    return count >= 5 or 2 * count > max(len(cells), 3)
