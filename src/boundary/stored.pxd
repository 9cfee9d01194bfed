# The types that the kernels can read in place. `_read_rows` in copying.pxi converts each.

cimport numpy as cnp


cdef enum Stored:
    UNREADABLE
    BOOL
    INT8
    INT16
    INT32
    INT64
    UINT8
    UINT16
    UINT32
    UINT64
    BFLOAT16
    FLOAT16
    FLOAT32
    FLOAT64


cdef inline Stored _of_size(
    Py_ssize_t size, Stored one, Stored two, Stored four, Stored eight
) noexcept:
    if size == 8:
        return eight
    if size == 4:
        return four
    if size == 2:
        return two
    return one if size == 1 else UNREADABLE


cdef inline bint names_bfloat16(cnp.dtype dtype) noexcept:
    """Whether it is the type of ml_dtypes and JAX, or the record of bfloat16.pxi."""
    if dtype.kind != b"V" or dtype.itemsize != 2:
        return False
    return (<object>dtype).type.__name__ == "bfloat16" or (<object>dtype).names == ("bfloat16",)


cdef inline Stored stored_type(cnp.ndarray array) noexcept:
    """By kind and size, so that a 64-bit longdouble is FLOAT64, as NumPy's equality has it."""
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(array)
    if cnp.PyArray_ISFLOAT(array):
        return _of_size(size, UNREADABLE, FLOAT16, FLOAT32, FLOAT64)
    if cnp.PyArray_ISSIGNED(array):
        return _of_size(size, INT8, INT16, INT32, INT64)
    if cnp.PyArray_ISUNSIGNED(array):
        return _of_size(size, UINT8, UINT16, UINT32, UINT64)
    if cnp.PyArray_ISBOOL(array):
        return BOOL
    return BFLOAT16 if names_bfloat16(array.descr) else UNREADABLE
