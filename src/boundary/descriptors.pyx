"""What Python and the kernels hand each other. The fields are in descriptors.pxd.

Built once, so that every kernel module knows the same classes.
"""

from cython.dataclasses cimport dataclass
from libc.stdint cimport INT64_MIN

NO_LABEL = INT64_MIN  # an ignore_index that ignores nothing
cdef tuple PER_ROW = ("labels", "table", "sample_weight", "row_sums", "offset")


cdef class Descriptor:
    def _replace(self, **changes):
        """A copy with some fields changed, several times quicker than `dataclasses.replace`."""
        fields = [
            changes.pop(name) if name in changes else getattr(self, name)
            for name in self.__dataclass_fields__
        ]
        return type(self)(*fields, **changes)  # any that are left raise


@dataclass(eq=False)
cdef class Replaced(Descriptor):
    pass


@dataclass(eq=False)
cdef class Rows(Descriptor):
    columns = None
    starts = None
    sparse = False
    chosen = None
    shift = None
    by_column = None
    replaced = None


@dataclass(eq=False)
cdef class Targets(Descriptor):
    labels = None
    table = None
    sample_weight = None
    class_weight = None
    row_sums = None
    smoothing = 0
    ignore_index = INT64_MIN
    offset = None

    def of_rows(self, rows):
        arrays = {name: getattr(self, name) for name in PER_ROW}
        return self._replace(**{name: a[rows] for name, a in arrays.items() if a is not None})


@dataclass(eq=False)
cdef class Layer(Descriptor):
    intercept = None


@dataclass(eq=False)
cdef class Rule(Descriptor):
    weight_decay = 0
    momentum = 0
    nesterov = False
    beta2 = 0.999
    eps = 1e-8
    decoupled = False
    step = 1


@dataclass(eq=False)
cdef class Metric(Descriptor):
    decorrelate = None


@dataclass(eq=False)
cdef class Totals(Descriptor):
    pass


@dataclass(eq=False)
cdef class ColumnSums(Descriptor):
    pass


@dataclass(eq=False)
cdef class Cells(Descriptor):
    pass
