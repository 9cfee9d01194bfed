# Arrays that a kernel is to write to.

cdef enum:
    CACHE_LINE = 64


cpdef check_writable(array, name, shape, dtype):
    if not isinstance(array, cnp.ndarray):
        raise TypeError(
            f"{name} is written in place, so it must be a NumPy array, not {type(array).__name__}"
        )
    if array.dtype != dtype:
        raise TypeError(f"{name} must have dtype {dtype}, not {array.dtype}")
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    if not cnp.PyArray_ISWRITEABLE(array):
        raise ValueError(f"{name} is read-only")
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(array)):
        if cnp.PyArray_STRIDE(array, axis) == 0 and shape[axis] > 1 and array.size:
            raise ValueError(f"{name} is a broadcast view, whose entries share memory")


cdef bint same_entries(cnp.ndarray a, cnp.ndarray b):
    return a is b or (
        cnp.PyArray_DATA(a) == cnp.PyArray_DATA(b)
        and (<object>a).__array_interface__ == (<object>b).__array_interface__
    )


def usable_output(out, dtype, tuple replaceable, tuple needed):
    """Check `out`, and return it if a kernel may write there as it goes.

    A kernel may overwrite a `replaceable` input entry for entry, but must leave the rest.
    """
    if out is None:
        return None
    check_writable(out, "out", replaceable[0].shape, dtype)
    for array in replaceable:
        if not same_entries(array, out) and np.may_share_memory(array, out):
            return None
    for array in needed:
        if array is not None and np.may_share_memory(array, out):
            return None
    return out if cnp.PyArray_ISALIGNED(out) else None


def deliver(result, out):
    """The result, in `out` if that was given."""
    if out is None or out is result:
        return result
    out[...] = result
    return out


def aligned_copy(cnp.ndarray array):
    """It starts on a cache line, so that fewer of the kernels' loads straddle two."""
    cdef cnp.ndarray room = np.empty(array.size + CACHE_LINE, array.dtype)
    start = -<size_t>cnp.PyArray_DATA(room) % CACHE_LINE // cnp.PyArray_ITEMSIZE(array)
    aligned = room[start : start + array.size].reshape((<object>array).shape)
    aligned[...] = array
    return aligned
