from bisect import bisect_right
from collections.abc import Sequence
from enum import IntEnum


class Stage(IntEnum):
    """The stages of the papers' training schedules, in order."""

    PRETRAIN = 0  # as BRANCHES, on DATASETS.PRETRAIN
    BRANCHES = 1  # detection, embedding and memory; DMAN's spatial network
    ASSOCIATION = 2  # association, or DMAN's temporal network, alone; the rest is frozen
    JOINT = 3

    @classmethod
    def at(cls, iteration: int, stage_ends: Sequence[int]) -> "Stage":
        return cls(bisect_right(stage_ends, iteration))
