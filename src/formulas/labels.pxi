# The check that class indices are in range.
# Needs: common.

cdef inline Py_ssize_t count_labels(
    const int64_t* labels, Py_ssize_t n, size_t n_classes, int64_t ignore_index
) noexcept nogil:
    """How many are not ignored, or -1 if one of those is out of range."""
    cdef Py_ssize_t i, n_counted = 0, n_bad = 0
    for i in range(n):
        n_counted += labels[i] != ignore_index
        n_bad += (labels[i] != ignore_index) & (<size_t>labels[i] >= n_classes)
    return -1 if n_bad else n_counted
