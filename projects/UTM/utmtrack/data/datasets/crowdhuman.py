import json
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from ...errors import InputError
from ...io.files import read_text


def register_crowdhuman(name: str, odgt_file: str | Path, image_root: str | Path) -> None:
    """Register CrowdHuman's full-body boxes from an `.odgt` file: one JSON object per line."""
    DatasetCatalog.register(name, lambda: load_crowdhuman(Path(odgt_file), Path(image_root)))
    MetadataCatalog.get(name).set(thing_classes=["person"])


def load_crowdhuman(odgt_file: Path, image_root: Path) -> list[dict[str, Any]]:
    records = []
    for number, line in enumerate(read_text(odgt_file).splitlines(), 1):
        if not line.strip():
            continue
        try:
            entry = json.loads(line)
            records.append(
                {
                    "file_name": str(image_root / f"{entry['ID']}.jpg"),
                    "image_id": entry["ID"],
                    "annotations": [_convert_annotation(box) for box in entry["gtboxes"]],
                }
            )
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{odgt_file}, line {number}: not a CrowdHuman record ({error!r})"
            ) from None
    return records


def _convert_annotation(box: dict[str, Any]) -> dict[str, Any]:
    full, visible = box["fbox"], box.get("vbox", box["fbox"])
    return {
        "bbox": full,
        "bbox_mode": BoxMode.XYWH_ABS,
        "category_id": 0,
        "iscrowd": int(box["tag"] != "person" or box.get("extra", {}).get("ignore", 0)),
        "visibility": min(visible[2] * visible[3] / max(full[2] * full[3], 1), 1.0),
    }
