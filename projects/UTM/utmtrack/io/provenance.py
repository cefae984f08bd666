"""The record of what produced a video's result files: `.utm/NAME.json` beside them."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from .files import write_atomically


@dataclass
class Provenance:
    """
    Attributes:
        inputs: JSON values that determine the tracks, under the names that messages use.
        formats: the names of the result formats that were written from `inputs`.
        image_size: height and width of the video.
    """

    inputs: dict[str, Any] = field(default_factory=dict)
    formats: list[str] = field(default_factory=list)
    image_size: tuple[int, int] | None = None

    @classmethod
    def read(cls, stem: Path) -> Self:
        """Return the record of the results `stem`.*, or an empty one if none can be read."""
        try:
            return cls(**json.loads(_get_record_path(stem).read_bytes()))
        except (OSError, TypeError, ValueError):
            return cls()

    def write(self, stem: Path) -> None:
        write_atomically(_get_record_path(stem), json.dumps(asdict(self), indent=2).encode())


def is_annotated_video(path: Path) -> bool:
    """Return whether `utm track --video` wrote `path`."""
    return path.suffix == ".mp4" and "video" in Provenance.read(path.with_suffix("")).formats


def _get_record_path(stem: Path) -> Path:
    return stem.parent / ".utm" / f"{stem.name}.json"
