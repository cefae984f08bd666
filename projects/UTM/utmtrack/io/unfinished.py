"""The file that lists, while it exists, which of a video's result formats are partial."""

from pathlib import Path

from .files import write_atomically


class UnfinishedMarker:
    def __init__(self, directory: Path, video_name: str) -> None:
        self.path = directory / f"{video_name}.unfinished"

    def read(self) -> set[str]:
        return set(self.path.read_text().split()) if self.path.exists() else set()

    def write(self, formats: set[str]) -> None:
        if formats:
            write_atomically(self.path, "".join(f"{name}\n" for name in sorted(formats)).encode())
        else:
            self.path.unlink(missing_ok=True)
