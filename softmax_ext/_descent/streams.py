"""The one epoch that a stream makes of each chunk. It is driven as `Epochs` is."""

import numpy as np

from .._arrays.rows import Rows, refuse_non_finite
from .._compiled.checks import narrow_columns, put_lines, take_lines
from .._compiled.descriptors import Targets
from .._data.columns import SQUARES_OVERFLOW
from .._data.shard import Shard
from .columns_seen import ColumnsSeen
from .step_size import follow_stream
from .trainer import State, Trainer


class UsedColumns:
    """Sparse rows and a model, cut down to the columns that the rows use."""

    def __init__(self, whole: State, rows: Rows, columns: np.ndarray) -> None:
        self.features, places = narrow_columns(columns)
        self.rows = Rows(rows.values, len(self.features), places, rows.starts, True, rows.chosen)
        self.lines = _writable(whole.coef.T, rows.dtype)
        seen = whole.seen
        if whole.settings.automatic:
            mass, table = seen or ColumnsSeen.nothing(rows.n_features)
            self.table = _writable(table, table.dtype)
            seen = ColumnsSeen(mass, take_lines(self.table, self.features, fortran=True))
        coef = take_lines(self.lines, self.features).T
        self.state = State(whole.settings, whole.classes, coef, whole.intercept, whole.past, seen)

    def put_back(self, part: State) -> State:
        """Writes to the whole model's own arrays, where it can."""
        put_lines(self.lines, self.features, part.coef.T)
        seen = part.seen
        if part.settings.automatic and seen:
            put_lines(self.table, self.features, seen.table)
            seen = ColumnsSeen(seen.mass, self.table)
        return State(part.settings, part.classes, self.lines.T, part.intercept, part.past, seen)


def _writable(matrix: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if matrix.dtype == dtype and matrix.flags.carray:
        return np.asarray(matrix)
    return np.array(matrix, dtype, order="C")


class OnePass:
    """One epoch over a chunk, at a fixed or a streaming rate: all of it, or nothing."""

    def __init__(self, start: State, rows: Rows, targets: Targets, mass: float) -> None:
        settings, self.rows, self.used = start.settings, rows, None
        moves_all = settings.n_moments or settings.rule.weight_decay
        few = rows.sparse and len(rows.values) < min(rows.n_features, 2**31)
        if few and not moves_all and rows.columns is not None:
            self.used = UsedColumns(start, rows, rows.columns)
            start, rows = self.used.state, self.used.rows
        self.trainer = trainer = Trainer(start, rows, targets, mass)
        self.record, self.finished = np.empty((1, 2)), False
        if settings.automatic and not follow_stream(
            trainer, Shard(rows, targets, trainer.n_classes), mass
        ):
            refuse_non_finite(self.rows)
            raise ValueError(SQUARES_OVERFLOW)

    def train(self) -> None:
        if not self.trainer.run(self.record):
            refuse_non_finite(self.rows)  # by the user's own column numbers
            self.trainer.refuse_overflow()
        self.finished = True

    def outcome(self) -> State:
        state, record = self.trainer.current(), self.record
        if self.used:
            state = self.used.put_back(state)
        state.history = {"loss": record[:, 0], "accuracy": record[:, 1]}
        return state

    def salvage(self, error: BaseException) -> bool:
        """Says whether there is a finished pass to keep."""
        return self.finished
