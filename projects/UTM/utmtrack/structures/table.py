from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass
class Table:
    """
    Base of dataclasses whose fields are arrays with one row for each object. It is to NumPy what
    `Instances` is to torch; on a few dozen rows NumPy is several times faster.
    """

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def __add__(self, other: Self) -> Self:
        return self.concatenate([self, other])

    @classmethod
    def concatenate(cls, tables: list[Self]) -> Self:
        columns = zip(*(vars(table).values() for table in tables), strict=True)
        return cls(*map(np.concatenate, columns))
