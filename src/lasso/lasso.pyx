"""Newton steps with an L1 or group term: the Hessian of some coefficients, and its step."""

cimport cython  # no-cython-lint: the included files use it

include "common.pxi"
include "arrays/transposing.pxi"
include "arrays/copying.pxi"
include "arrays/rows.pxi"
include "formulas/cache.pxi"
include "lasso/curvature.pxi"
include "lasso/matrix.pxi"
include "lasso/dense_columns.pxi"
include "lasso/sparse_columns.pxi"
include "lasso/columns.pxi"
include "lasso/choosing.pxi"
include "lasso/components.pxi"
include "lasso/quadratic.pxi"
include "lasso/l1_term.pxi"
include "lasso/group_term.pxi"


def quadratic(theta, gradient, chosen, terms, share, labels):
    """The model of an objective with an L1 term; or given `labels`, with a group term."""
    if labels is None:
        return L1Quadratic(theta, gradient, chosen, terms, share)
    return GroupQuadratic(theta, gradient, chosen, terms, share, labels)
