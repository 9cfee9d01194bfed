# bfloat16, the top half of a float32. The kernels read it, but NumPy has no such type of its own.

from boundary.stored cimport names_bfloat16

import sys

# Labels the bits of a tensor, on which NumPy then refuses to do arithmetic.
cdef cnp.dtype BFLOAT16_BITS = np.dtype([("bfloat16", "V2")])


def is_bfloat16(dtype, /):
    """Whether this is bfloat16, as NumPy holds it or as PyTorch names it."""
    if isinstance(dtype, cnp.dtype):
        return names_bfloat16(dtype)
    return type(dtype).__module__ == "torch" and str(dtype) == "torch.bfloat16"


def view_bfloat16(tensor, /):
    """A PyTorch tensor's memory, as an array that the kernels can read."""
    return tensor.view(sys.modules["torch"].int16).numpy().view(BFLOAT16_BITS)


def widened(array, /):
    """An array of bfloat16 as a copy in float32, for NumPy to work on; anything else as it is."""
    if not (cnp.PyArray_Check(array) and names_bfloat16((<cnp.ndarray>array).descr)):
        return array
    bits = array.view(np.uint16).astype(np.uint32)
    bits <<= 16
    return bits.view(np.float32)
