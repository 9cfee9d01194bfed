"""Reads the `categories` of marginal effects, and checks that each is one variable's dummies."""

from collections.abc import Iterable, Sequence

import numpy as np

from .._arrays.rows import Rows
from .._data.dense import product
from .features import Choice, Features, as_list
from .wording import listed

NO_ACCIDENT = 10  # rows that two dummies would share by chance; to share none is then 1 in 20,000


def read_categories(
    categories: Iterable[Choice], features: Features, rows: Rows
) -> list[list[int]]:
    """The columns of each variable."""
    items, names = as_list(categories), features.names
    variables = [features.places(item, names, "categories") for item in items]
    every = [j for dummies in variables for j in dummies]
    if repeated := sorted({j for j in every if every.count(j) > 1}):
        raise ValueError(
            f"categories has {listed(names[j] for j in repeated)} in more than one variable"
        )
    for dummies in variables:
        _check_dummies(rows, np.sort(dummies), names)
    bare = [v[0] for item, v in zip(items, variables, strict=True) if np.isscalar(item)]
    if len(bare) > 1:
        _check_unrelated(rows, np.sort(bare), names)
    return variables


def _check_dummies(rows: Rows, dummies: np.ndarray, names: Sequence[str]) -> None:
    for block, values in rows.blocks(dummies):
        if (bad := (values != 0) & (values != 1)).any():
            i, j = np.argwhere(bad)[0]
            raise ValueError(
                f"categories has {names[dummies[j]]!r}, which is no dummy: it is {values[i, j]:g} "
                f"at row {block.start + i}. Leave it out for its derivative, and do not scale "
                "dummies."
            )
        if (several := np.einsum("ij->i", values) > 1).any():
            both = listed(names[j] for j in dummies[values[several.argmax()] > 0])
            raise ValueError(
                f"categories lists {both} as dummies of one variable, but they are all 1 at row "
                f"{block.start + several.argmax()}. Give each variable a list of its own."
            )


def _check_unrelated(rows: Rows, dummies: np.ndarray, names: Sequence[str]) -> None:
    """Forgetting the inner list would make variables of one variable's dummies."""
    shared = np.sum([product(values.T, values) for _, values in rows.blocks(dummies)], axis=0)
    by_chance = np.outer(shared.diagonal(), shared.diagonal()) / rows.n_rows
    if len(pairs := np.argwhere((shared == 0) & (by_chance > NO_ACCIDENT))):
        first, second = (names[j] for j in dummies[pairs[0]])
        raise ValueError(
            f"categories has {first!r} and {second!r} as separate variables, but they are never 1 "
            f"together. If they encode one, pass [[{first!r}, {second!r}]]. If not, give each "
            "a list of its own."
        )
