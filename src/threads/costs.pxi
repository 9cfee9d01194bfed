# What work costs on one core, in nanoseconds. The kernels cut work and choose threads by these.
#
# They are estimates for a recent x86 core with its data in cache, not measurements: one that does
# two vector multiply-adds a cycle at over 3 GHz takes 0.15 ns for each, and one that streams
# 50 GB/s takes 0.02 ns a byte. Being wrong by a factor of two only moves a threshold. They are
# never timed at run time, because they decide where sums are split, and so the results' last bits.

# For each entry of a vector.
cdef double MULTIPLY_ADD_COST = 0.15 / LANES  # in a dense product
cdef double GRAM_COST = 0.1 / LANES  # the same in a Gram matrix, of which half is computed
cdef double SPARSE_MULTIPLY_ADD_COST = 0.8 / LANES  # whose coefficients lie anywhere
cdef double SGD_COST = 1.0 / LANES  # of a coefficient that is in cache
cdef double SURVEY_COST = 1.5 / LANES  # two sums and two bounds
cdef double SOFTMAX_COST = 1.6 / LANES  # the peak, the exponential and the result
cdef double DIVIDE_COST = 2.0 / LANES
cdef double LOSS_COST = 3.0 / LANES  # softmax, the loss and its gradient
cdef double ADAM_COST = 4.0 / LANES  # with a root and a division
cdef double ADD_BLOCK_COST = 8.0 / LANES  # fetching a partial sum from another core

# For each real that streams through memory.
cdef double READ_COST = 0.02 * (REAL_BITS >> 3)
cdef double READ_WRITE_COST = 0.03 * (REAL_BITS >> 3)
cdef double STREAMED_ADAM_COST = 0.05 * (REAL_BITS >> 3)
cdef double FILL_BYTE_COST = 0.02

# For each item, one at a time.
cdef double COUNT_LABEL_COST = 0.15
cdef double COPY_COST = 0.5
cdef double WEIGH_LABEL_COST = 1
cdef double SCATTER_COST = 1  # a stored value, and again for each vector that it is added to
cdef double PICK_COST = 2  # an entry that the processor could not foresee
cdef double SPARSE_SURVEY_COST = 3  # a stored value
cdef double SHORT_ROW_COST = 3  # starting a loop over a row
cdef double ROW_COST = 10  # the same, with a copy or a chain of dependent steps
cdef double STEP_COST = 200  # the fixed part of a training step
cdef double ROW_OVERHEAD = 4  # a row's own work in a softmax, counted in classes

# Lengths of work.
cdef double WORTH_A_BLOCK = 3e3  # repays handing some rows to a waiting thread
cdef double WORTH_SHARING = 2e4  # also repays moving a matrix from core to core
cdef double BETWEEN_SIGNALS = 1e8  # how long Ctrl-C may go unheard
