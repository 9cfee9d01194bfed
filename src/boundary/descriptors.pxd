# What Python and the kernels hand each other. The defaults are in descriptors.pyx.
#
# The kernels trust these. Arrays other than matrices are contiguous. A kernel that needs one
# without the GIL first unpacks it into a struct of the same name with a C in front.

from libc.stdint cimport int64_t


cpdef enum Prediction:
    LOGITS
    PROBABILITIES
    LOG_PROBABILITIES
    CLASSES


cpdef enum:
    GROUP = 16  # rows that lie together in the curvature cache
    CACHED_TOTALS = 2  # numbers that it keeps for a row, besides the probabilities


cdef class Descriptor:
    pass


cdef class Replaced(Descriptor):
    # Values to read in place of some columns.
    cdef readonly object features
    cdef readonly object values  # float64, (stored rows, features)


cdef class Rows(Descriptor):
    # A dense matrix, or the three arrays of a CSR one.
    cdef readonly object values
    cdef readonly Py_ssize_t n_features
    cdef readonly object columns, starts
    cdef readonly bint sparse  # whether products visit the stored values alone
    cdef readonly object chosen  # the rows in use, if not all
    cdef readonly object shift  # taken from each row as it is read, unless sparse
    cdef readonly Rows by_column  # the stacked transposes of runs of rows, for a faster gradient
    cdef readonly Replaced replaced  # not shifted; and not for sparse products


cdef class Targets(Descriptor):
    cdef readonly object labels, table  # one of the two
    cdef readonly object sample_weight, class_weight  # float64
    cdef readonly object row_sums  # of the table, which only smoothing needs
    cdef readonly double smoothing
    cdef readonly int64_t ignore_index
    # Added to a linear layer's logits: (stored rows, classes or outputs), of any type and layout.
    # -inf closes a class, which must have no target.
    cdef readonly object offset


cdef class Layer(Descriptor):
    # A linear layer, a direction in which to move one, or a gradient with respect to one.
    cdef readonly object coef  # (outputs, features), of any type and layout
    cdef readonly object intercept


cdef class Rule(Descriptor):
    # An optimiser's settings.
    cdef readonly bint adam
    cdef readonly double rate, weight_decay
    cdef readonly double momentum  # beta1 for Adam
    cdef readonly bint nesterov
    cdef readonly double beta2, eps
    cdef readonly bint decoupled
    cdef readonly double step  # which one is to be taken, counting from 1


cdef class Metric(Descriptor):
    # The coordinates in which steps are taken: columns are centred, scaled and perhaps
    # decorrelated. It is applied to the gradient, so X stays as it is.
    cdef readonly object mean, scale
    cdef readonly object decorrelate  # the inverse correlation matrix


cdef class Totals(Descriptor):
    # Over the rows of a pass.
    cdef readonly double loss
    cdef readonly double correct, mass  # the targets' weight on the predicted class, and on all
    cdef readonly bint sound  # whether the logits were finite and, if watched, precise


cdef class ColumnSums(Descriptor):
    cdef readonly object total, squares, low, high
    cdef readonly double longest  # the largest square length of a sparse row; inf for dense ones


cdef class Cells(Descriptor):
    # Some of the (row, class) probabilities, row by row as in CSR, with each row's likeliest first.
    cdef readonly object rows, starts  # intp
    cdef readonly object classes  # int32
    cdef readonly object weights  # float32: the row's mass * the probability * the boost
    cdef readonly object boosts  # float32: how many cells this one stands for
