# The sorted L1 norm: the sum of ``sequence[k]`` times the k-th greatest weighted size.
#
# Its operator shrinks the sorted sizes by the sequence, and pools adjacent violators of their
# order. That needs the same curvature in each weighted size, which the metric gives them.

cdef Py_ssize_t MOVES_PER_ENTRY = 30  # Insertion gives way to a general sort after so many.


cdef struct Ranked:
    double size
    Py_ssize_t entry


@cython.final
cdef class Sorted(Norm):
    """The functions of the entries under the norm must have curvatures of ``c * weights**2``."""

    cdef const double* sequence
    cdef Ranked* ranked  # From the greatest size down.
    cdef Py_ssize_t cluster_count
    cdef Py_ssize_t* bounds  # The first rank of each cluster.
    cdef double* sums  # Of each cluster's shrunken sizes.

    def __init__(self, tables, lower, upper, weights, factors, sequence):
        Norm.__init__(self, tables, lower, upper, weights, factors)
        self.sequence = self.keep_doubles(sequence[: self.count], self.count)
        self.ranked = <Ranked*> self.new_zeros(self.count, sizeof(Ranked))
        self.bounds = self.new_indices(self.count + 1)
        self.sums = self.new_doubles(self.count)
        usual = np.median(weights[weights > 0]) if self.count else 1.0
        self.metric = self.keep_doubles(np.where(weights > 0, weights / usual, 1) ** 2, self.size)
        for k in range(self.count):
            self.ranked[k].entry = self.order[k]

    cdef void apply(self, const double* pull, double* x) noexcept nogil:
        cdef Py_ssize_t cluster, rank, j
        cdef double size
        Operator.apply(self, pull, x)
        if self.count == 0:
            return
        for rank in range(self.count):
            j = self.ranked[rank].entry
            self.ranked[rank].size = self.weights[j] * fabs(x[j])
        sort_ranked(self.count, self.ranked)
        self.pool(self.factor * self.rate())
        for cluster in range(self.cluster_count):
            size = self.sums[cluster] / (self.bounds[cluster + 1] - self.bounds[cluster])
            for rank in range(self.bounds[cluster], self.bounds[cluster + 1]):
                j = self.ranked[rank].entry
                x[j] = copysign(size / self.weights[j], x[j]) if size > 0 else 0.0

    cdef double rate(self) noexcept nogil:
        """That of each weighted size which is not zero."""
        cdef Py_ssize_t j = self.ranked[0].entry
        return self.rates[j] * self.weights[j] * self.weights[j]

    cdef void pool(self, double step) noexcept nogil:
        cdef Py_ssize_t rank, start, before, clusters = 0
        cdef double total
        for rank in range(self.count):
            start = rank
            total = self.ranked[rank].size - step * self.sequence[rank]
            while clusters > 0:
                before = self.bounds[clusters - 1]
                if self.sums[clusters - 1] * (rank + 1 - start) > total * (start - before):
                    break
                clusters -= 1
                start = before
                total += self.sums[clusters]
            self.bounds[clusters] = start
            self.sums[clusters] = total
            clusters += 1
        self.bounds[clusters] = self.count
        self.cluster_count = clusters

    cdef void differentiate(self, const double* x) noexcept nogil:
        cdef Py_ssize_t cluster, rank, j
        self.start_factor()
        for cluster in range(self.cluster_count):
            if self.sums[cluster] <= 0:
                break
            for rank in range(self.bounds[cluster], self.bounds[cluster + 1]):
                j = self.ranked[rank].entry
                add_entry(self, j, copysign(1 / self.weights[j], x[j]))
            close_column(self, self.rate() / (self.bounds[cluster + 1] - self.bounds[cluster]))

    cdef void find_limits(self, const double* x) noexcept nogil:
        """Each cluster stays above the next, and the last above zero."""
        cdef Py_ssize_t cluster, j, below
        cdef double of_below
        Operator.find_limits(self, x)
        for cluster in range(self.cluster_count):
            if self.sums[cluster] <= 0:
                break
            j = below = self.ranked[self.bounds[cluster]].entry
            of_below = 0
            if cluster + 1 < self.cluster_count:
                below = self.ranked[self.bounds[cluster + 1]].entry
                of_below = self.signed_weight(below, x)
            add_limit(self, j, -self.signed_weight(j, x), below, of_below, 0.0)


cdef void sort_ranked(Py_ssize_t count, Ranked* ranked) noexcept nogil:
    """By insertion, which is quick since the last order is usually nearly right."""
    cdef Py_ssize_t first, rank, moves_left = MOVES_PER_ENTRY * count
    cdef Ranked moving
    for first in range(count):
        moving = ranked[first]
        rank = first
        while rank > 0 and ranked[rank - 1].size < moving.size:
            ranked[rank] = ranked[rank - 1]
            rank -= 1
        ranked[rank] = moving
        moves_left -= first - rank
        if moves_left < 0:
            qsort(ranked, count, sizeof(Ranked), greater_first)
            return


cdef int greater_first(const void* first, const void* second) noexcept nogil:
    cdef double a = (<const Ranked*> first).size, b = (<const Ranked*> second).size
    return (a < b) - (a > b)
