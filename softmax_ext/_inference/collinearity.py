"""Refuses collinear columns by name, and finds a basis that suits the others."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy import ndarray

from .._arrays.rows import Rows
from .._compiled import FLOAT32, FLOAT64, algebra
from .._compiled.checks import is_bfloat16
from .._data.columns import gram_matrix
from .._data.dense import EPSILON, product
from .._solver.objective import Objective
from .estimates import (
    COMFORTABLE,
    SINGULAR,
    is_definite,
    part,
    term_lines,
    to_users_terms,
    transformed,
)
from .wording import listed

ONE_ROUNDING = 1.2 / 12  # its mean square as a share of the gap's, with a margin for chance


def independent_basis(objective: Objective, rows: Rows, names: Sequence[str]) -> Objective:
    """The objective in a basis that suits its columns, which must not be collinear.

    They are if some combination of them is no larger than its own rounding errors. `names` are
    those of the terms.
    """
    terms = term_lines(objective)
    rounding = _rounding_variances(objective, rows)[terms]

    def squares_and_noise(objective: Objective) -> tuple[ndarray, ndarray]:
        gram = part(objective.data.gather(gram_matrix), terms)
        to_user = to_users_terms(objective)
        return gram * (objective.scale / objective.mass), product(to_user.T * rounding, to_user)

    squares, noise = squares_and_noise(objective)
    if is_definite(squares - noise, COMFORTABLE):
        return objective
    objective = objective.untangled()
    objective = objective.untangled(objective.evaluate(np.zeros(objective.shape)))
    squares, noise = squares_and_noise(objective)
    if is_definite(squares - noise, SINGULAR):
        return objective
    involved = undetermined(squares, noise, objective) & (terms < rows.n_features)
    counting = " (counting the intercept)" if objective.fit_intercept else ""
    cure = "Drop a constant or repeated column, and drop one dummy of each category: "
    cure += 'OneHotEncoder(drop="first").'
    if rows.dtype is FLOAT32:
        cure += " If some are powers or products of others, compute them in float64."
    raise ValueError(
        f"These columns of X are collinear{counting}, to within their rounding, so their "
        f"coefficients are not determined: {listed(compress(names, involved))}. {cure}"
    )


def _rounding_variances(objective: Objective, rows: Rows) -> ndarray:
    """Generous mean squares of the rounding errors in each column, and then in a column of ones."""
    stored = rows.values.dtype
    step = 2**-7 if is_bfloat16(stored) else np.finfo(stored if stored.kind == "f" else FLOAT64).eps
    sample = rows.take(slice(None, None, 1 + rows.n_rows // 64))
    whole = (sample == sample.round()).all(axis=0)
    # float32 columns become float64 beside others in a frame, but their fractions show it.
    with np.errstate(over="ignore"):
        single = (sample == sample.astype(FLOAT32)).all(axis=0) & ~whole
    epsilon = np.maximum(step, single * np.finfo(FLOAT32).eps, dtype=FLOAT64)
    # Whole numbers, such as the powers of a year, are exact up to where the type skips some.
    epsilon = np.append(np.where(whole & sample.any(axis=0), EPSILON, epsilon), EPSILON)
    gaps = np.ldexp(float(step), np.frexp(sample)[1] - 1)
    squares = np.append(ONE_ROUNDING * np.where(gaps > 1, gaps**2, 0).mean(axis=0), 0)
    mean = objective.columns.mean + (0 if objective.shift is None else objective.shift)
    squares += epsilon**2 * np.append(objective.columns.variance + mean**2, 1)
    # A column that was centred keeps the errors of its former, larger values.
    squares += np.minimum(4096 * epsilon, 1e-6) ** 2 * np.append(objective.variance, 0)
    return np.where(squares > 0, squares, 1)


def undetermined(matrix: ndarray, noise: ndarray, objective: Objective) -> ndarray:
    """The terms whose variance would come from directions in which the matrix is only noise."""
    diagonal = matrix.diagonal() + noise.diagonal()
    noise = noise + np.diag(np.where(diagonal > 0, SINGULAR * diagonal, 1))
    inverse, to_user = algebra[FLOAT64].inverse(matrix + noise), to_users_terms(objective)
    from_noise = transformed(transformed(noise, inverse), to_user).diagonal()
    shares = from_noise / transformed(inverse, to_user).diagonal()
    return (shares > 0.25).reshape(-1, len(to_user)).any(axis=0)
