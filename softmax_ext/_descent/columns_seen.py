"""What learning_rate="auto" remembers of the columns from one call to the next."""

from typing import NamedTuple, Self

import numpy as np

FIELDS = "mean", "variance", "low", "high", "as_of"


class ColumnsSeen(NamedTuple):
    """Weighted statistics, in which a chunk need visit only the columns that it uses.

    A column's are those of the first rows, whose total weight is its `as_of`. It has been 0 since.
    """

    mass: float  # the total weight of the rows
    table: np.ndarray  # a line of FIELDS for each column, in either order

    @classmethod
    def nothing(cls, n_features: int) -> Self:
        return cls(0.0, np.zeros((n_features, len(FIELDS))))

    @classmethod
    def of_fields(cls, mass: float, **fields: np.ndarray) -> Self:
        fields.setdefault("as_of", np.full(len(fields["mean"]), mass))
        return cls(mass, np.array([fields[name] for name in FIELDS], float).T)

    def fields(self) -> dict[str, object]:
        return {"mass": float(self.mass), **dict(zip(FIELDS, self.table.T, strict=True))}
