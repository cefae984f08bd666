"""Ground truth: the class of each box, and its role in training and scoring."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from .mot_format import MotTable, check_tracks, read_table

# MOT17's class numbers.
PERSON, NON_MOTORIZED_VEHICLE, CROWD = 1, 6, 13
# Neither targets nor false positives: person on a vehicle, static person, distractor, reflection.
DISTRACTORS = (2, 7, 8, 12)
# Only some vehicles have a box, so by default they are neither targets nor background.
VEHICLES = {3: "car", 4: "bicycle", 5: "motorcycle"}


@dataclass(frozen=True)
class GroundTruth:
    """
    Attributes:
        table: the N boxes.
        class_names: the names that `classes` indexes.
        classes: (N,) class index, or -1 if the box is not a target.
        visibility: (N,) visible fraction.
        is_distractor: (N,) a result matched to this box is not scored.
        is_ignored: (N,) neither foreground nor background in training.
        is_crowd: (N,) an unmatched result inside this region is not scored.
    """

    table: MotTable
    class_names: list[str]
    classes: np.ndarray
    visibility: np.ndarray
    is_distractor: np.ndarray
    is_ignored: np.ndarray
    is_crowd: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Self:
        masks = (self.is_distractor, self.is_ignored, self.is_crowd)
        columns = (column[rows] for column in (self.classes, self.visibility, *masks))
        return type(self)(self.table[rows], self.class_names, *columns)


def read_ground_truth(path: Path, name: str = "", with_vehicles: bool = False) -> GroundTruth:
    """
    Read any format of `read_table`. If the file does not name its classes, they are MOT17's, or
    every row is a person.

    Args:
        name: the sequence's name. Sequences named MOT20... have one more distractor class.
        with_vehicles: make MOT17's `VEHICLES` targets.
    """
    table = read_table(path)
    values, zeros = table.values, np.zeros(len(table))
    is_crowd = table.fields.get("iscrowd", zeros) != 0
    is_flagged = is_crowd | (table.fields.get("ignore", zeros) != 0)
    if "seen" not in table.fields:  # UTM's own results have a score in place of the flag
        is_flagged |= table.scores == 0

    numbers, visibility = table.classes, table.fields.get("visibility", zeros + 1)
    # MOT15 has ten columns, with -1 or world coordinates in the eighth.
    if numbers is None and values.shape[1] in (8, 9):
        is_class = (values[:, 7] >= 1) & (values[:, 7] % 1 == 0)
        numbers = values[:, 7] if is_class.all() else None
    if numbers is None:
        numbers = zeros + PERSON
    elif values.shape[1] > 8:
        visibility = values[:, 8]

    if table.class_names or _has_custom_class_numbers(table, is_flagged):
        names, classes = list(table.class_names), numbers
        if not names:
            unique_numbers, classes = np.unique(numbers, return_inverse=True)
            names = list(map(str, unique_numbers))
        table = _assign_missing_ids(table)
        is_distractor, is_ignored = np.zeros(len(table), bool), is_flagged
    else:
        table.raise_if_any(
            ~np.isin(numbers, np.arange(PERSON, CROWD + 1)),
            "the class is not one of MOT17's; "
            f"name your classes in {path.with_name('labels.txt')}, one per line",
        )
        targets = {PERSON: "person"} | (VEHICLES if with_vehicles else {})
        names, classes = list(targets.values()), np.full(len(table), -1)
        for index, number in enumerate(targets):
            classes[numbers == number] = index
        is_flagged &= classes <= 0  # the benchmark flags all vehicles
        is_distractor = np.isin(numbers, DISTRACTORS)
        if name.upper().startswith("MOT20"):
            is_distractor |= numbers == NON_MOTORIZED_VEHICLE
        is_ignored = is_distractor | (np.isin(numbers, (*VEHICLES, CROWD)) & (classes < 0))
        is_ignored |= (numbers == PERSON) & is_flagged
    check_tracks(table[~is_crowd])
    return GroundTruth(
        table,
        names,
        classes=np.where(is_flagged, -1, classes).astype(int),
        visibility=np.where(visibility >= 0, visibility, 1.0),
        is_distractor=is_distractor,
        is_ignored=is_ignored,
        is_crowd=is_crowd,
    )


def _has_custom_class_numbers(table: MotTable, is_flagged: np.ndarray) -> bool:
    """MOT17's classes start at 1, and come with a visibility or with flag 0 on all but people."""
    if (classes := table.classes) is None:
        return False
    is_mot17 = "visibility" in table.fields or (is_flagged | (classes == PERSON)).all()
    return bool((classes == 0).any() or not is_mot17)


def _assign_missing_ids(table: MotTable) -> MotTable:
    """CVAT gives the id -1 to every box outside a track; make each a separate object."""
    values, has_no_id = table.values.copy(), table.values[:, 1] == -1
    values[has_no_id, 1] = -1 - np.arange(has_no_id.sum())
    return replace(table, values=values)
