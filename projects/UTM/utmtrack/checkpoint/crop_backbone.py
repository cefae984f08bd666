"""The file of a crop backbone, which is valid only with the weights that it was distilled from."""

import json
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from ..errors import InputError
from ..export.quantization import Range
from ..io.files import write_atomically
from ..modeling import UTM
from ..modeling.distillation import build_crop_model
from .model_file import convert_to_stored_weights

DEFAULT_NAME = "utm-lite-crops"


def find_crop_backbone(name: str) -> Path:
    """Return the path for a value of `MODEL.CROP_BACKBONE` that is not empty."""
    path = Path(__file__).parents[1] / "models" / f"{name}.safetensors"
    if name != DEFAULT_NAME and not (path := Path(name)).is_file():
        raise InputError(f"{name}: no such MODEL.CROP_BACKBONE file")
    return path


def save_crop_backbone(path: Path, student: UTM, fingerprint: str, ranges: list[Range]) -> None:
    """`fingerprint` is that of the teacher's predictor, and `ranges` are the student's for int8."""
    metadata = {"teacher": fingerprint, "int8_ranges": json.dumps(ranges)}
    write_atomically(path, save(convert_to_stored_weights(student.backbone), metadata))


def read_crop_model(name: str, teacher: UTM, fingerprint: str) -> tuple[UTM, list[Range]] | None:
    """
    Return `teacher` with the backbone that `MODEL.CROP_BACKBONE` names, and its int8 ranges.
    Return None if `name` is empty, or is the default and was not distilled from `fingerprint`.
    """
    if not name:
        return None
    path = find_crop_backbone(name)
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata["teacher"] != fingerprint:
                if name == DEFAULT_NAME:
                    return None
                raise InputError("it was distilled from other weights")
        student = build_crop_model(teacher)
        student.backbone.load_state_dict(load_file(path))
        return student, json.loads(metadata["int8_ranges"])
    except (OSError, SafetensorError, KeyError, ValueError, RuntimeError) as error:
        raise InputError(f"{name}: not a usable MODEL.CROP_BACKBONE: {error}") from None
