"""Newton steps with an L1 term: the Hessian of some coefficients, and the step that it gives."""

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
include "lasso/quadratic.pxi"
