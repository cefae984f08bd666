import re
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog

from ...errors import InputError
from ...io.sequence import list_images


def register_reid_dataset(name: str, directory: str | Path) -> None:
    """Register a directory of crops named as in Market-1501: `PERSON_cCAMERA...jpg`."""
    DatasetCatalog.register(name, lambda: load_reid_dataset(Path(directory)))


def load_reid_dataset(directory: Path) -> list[dict[str, Any]]:
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory")
    # Market-1501 labels false detections -1 and distractors 0000.
    records = [
        {"file_name": str(path), "person": int(match[1])}
        for path in list_images(directory)
        if (match := re.match(r"(\d+)_c\d", path.name, re.IGNORECASE)) and int(match[1]) > 0
    ]
    if not records:
        raise InputError(f"{directory}: contains no image named PERSON_cCAMERA...jpg")
    return records
