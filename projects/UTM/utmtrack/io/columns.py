"""Maps the names in a table's header to fields and to a box layout."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

# Lower case, without punctuation; in order of precedence.
_ALIASES = {
    "frame": "frame frameid frameidx frameindex framenumber framenum frameno framenr imageid",
    "id": "trackid trackerid trackingid objectid objid instanceid targetid id track identity",
    "score": "conf confidence score confidencescore detectionscore detscore detconf prob "
    "probability flag mark valid active consider notignored",
    "class": "classname categoryname labelname label class category cls classid categoryid "
    "labelid clsid classindex classidx objectclass objectcategory objecttype type",
    "visibility": "visibility visibilityratio vis",
    "iscrowd": "iscrowd crowd",
    "ignore": "ignore ignored",
    "seen": "seen",
    "time": "time seconds",
}
# The same for one axis of a box. The words are left, right and width, or top, bottom and height.
_AXIS_ALIASES = {
    "start": "{start} {a}min min{a} {a}{start} {a}tl tl{a} topleft{a} {a}0 {a}1",
    "end": "{end} {a}max max{a} {a}{end} {a}br br{a} bottomright{a} {a}2 {a}1",
    "center": "c{a} {a}c {a}center center{a} {a}centre centre{a} {a}mid mid{a}",
    "size": "{size} {size[0]}",
    "position": "{a}",  # the start, unless another column gives it: MOT's own x is in the world
}
_AXES = {
    "x": {"start": "left", "end": "right", "size": "width"},
    "y": {"start": "top", "end": "bottom", "size": "height"},
}
# Pairs of fields that define one axis, and the matrix that converts them to start and size.
_LAYOUTS: dict[tuple[str, str], list[list[float]]] = {
    ("start", "end"): [[1, -1], [0, 1]],
    ("start", "size"): [[1, 0], [0, 1]],
    ("center", "size"): [[1, 0], [-0.5, 1]],
    ("position", "end"): [[1, -1], [0, 1]],
    ("position", "size"): [[1, 0], [0, 1]],
}


def find_columns(header: Sequence[str]) -> dict[str, int]:
    """Return the column index of each field that `header` names, such as "id" or "x_start"."""
    aliases = _ALIASES | {
        f"{axis}_{field}": template.format(a=axis, **words)
        for axis, words in _AXES.items()
        for field, template in _AXIS_ALIASES.items()
    }
    names = [_normalize_name(name) for name in header]
    columns: dict[str, int] = {}
    for field, words in aliases.items():
        matches = [names.index(word) for word in words.split() if word in names]
        if unused := [index for index in matches if index not in columns.values()]:
            columns[field] = unused[0]
    return columns


def find_box_layout(columns: Mapping[str, int]) -> tuple[list[int], np.ndarray] | None:
    """
    Return the indices of the four box columns, and the (4, 4) matrix that converts a row of them
    to left, top, width, height. Return None if `columns` does not define a box.
    """
    indices, matrix = [0] * 4, np.zeros((4, 4))
    for offset, axis in enumerate(_AXES):
        pairs = [pair for pair in _LAYOUTS if all(f"{axis}_{field}" in columns for field in pair)]
        if not pairs:
            return None
        indices[offset::2] = [columns[f"{axis}_{field}"] for field in pairs[0]]
        matrix[offset::2, offset::2] = _LAYOUTS[pairs[0]]
    return indices, matrix


def _normalize_name(name: str) -> str:
    """Drop case, punctuation, a unit and a box prefix: "BBox_Left (px)" becomes "left"."""
    name = re.sub(r"\(.*\)|\[.*\]|[\W_]px$|[\W_]", "", name.lower())
    return re.sub(r"^(boundingbox|bbox|box|bb)", "", name)
