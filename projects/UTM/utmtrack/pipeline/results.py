"""The result files of one video, and what a new run may do with earlier ones."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.provenance import Provenance
from ..io.unfinished import UnfinishedMarker
from ..io.writers import WRITERS
from .summary import FILE_NAMES

SUFFIXES = {name: writer.suffix for name, writer in WRITERS.items()}  # of each format
SUFFIXES |= {name: f".{name}" for name in FILE_NAMES}
SOURCE_KEY = "video"  # of the source's digest in `Provenance.inputs`

logger = logging.getLogger(__name__)


class ResultFiles:
    """The files `directory`/`name`.*. A format is a key of `SUFFIXES`."""

    def __init__(self, directory: Path, name: str) -> None:
        self.stem = directory / name
        self.marker = UnfinishedMarker(directory, name)

    def get_path(self, format_name: str) -> Path:
        return self.stem.with_name(self.stem.name + SUFFIXES[format_name])

    def find_existing(self, formats: Iterable[str]) -> list[str]:
        return [name for name in formats if name in SUFFIXES and self.get_path(name).exists()]

    def find_affected_paths(self, formats: Sequence[str]) -> list[Path]:
        """Return the existing files that writing `formats` may replace or delete."""
        names = self.find_existing([*formats, *Provenance.read(self.stem).formats])
        return [self.get_path(name) for name in names]

    def find_pending_formats(self, formats: Sequence[str], inputs: dict[str, Any]) -> list[str]:
        """
        Return the `formats` that have no finished file.

        Raises:
            InputError: a file that `inputs` did not produce would be replaced or taken for theirs.
        """
        record, partial = Provenance.read(self.stem), self.marker.read()
        changed = [key for key in inputs if record.inputs.get(key) != inputs[key]]
        existing = self.find_existing([*formats, *record.formats])
        for name in existing:
            if name not in record.formats and name not in partial:
                cause = "there is no record of what produced it"
            elif (
                name in record.formats
                and changed
                and (name not in partial or SOURCE_KEY in changed)
            ):
                cause = f"its run differed in: {', '.join(changed)}"
            else:
                continue
            raise InputError(
                f"{self.get_path(name)} exists, and {cause}; "
                "pass --overwrite to replace it, or choose another -o"
            )
        return [name for name in formats if name in partial or name not in existing]

    def mark_started(
        self, formats: Sequence[str], inputs: dict[str, Any], image_size: tuple[int, int]
    ) -> None:
        """Record that `formats` are being written from `inputs`, and delete stale results."""
        record, partial = Provenance.read(self.stem), self.marker.read()
        if record.inputs != inputs:
            for name in self.find_existing(record.formats):
                self.get_path(name).unlink()
            record, partial = Provenance(inputs), set()
        record.formats, record.image_size = sorted({*record.formats, *formats}), image_size
        self.marker.write(partial | set(formats))
        record.write(self.stem)
        for name in self.find_existing(SUFFIXES.keys() - {*record.formats, "video"}):
            logger.warning(
                f"{self.get_path(name)} is not from this run; kept, as its origin is unknown"
            )

    def mark_finished(self, formats: Sequence[str]) -> None:
        self.marker.write(self.marker.read() - set(formats))
