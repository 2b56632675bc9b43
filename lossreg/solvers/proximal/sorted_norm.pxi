# The sorted L1 norm: the sum of ``sequence[k]`` times the k-th greatest weighted size.
#
# Its operator shrinks the sorted sizes by the sequence, and pools adjacent violators of their
# order. That needs the same curvature in each weighted size, which the metric gives them.
#
# A bound caps a size. Take the least cap that the result exceeds. No cap changes which sizes exceed
# a lower level, so the results below it are final. The others but the capped one are pooled anew.

cdef Py_ssize_t MOVES_PER_ENTRY = 30  # Insertion gives way to a general sort after so many.


cdef struct Ranked:
    double size
    Py_ssize_t entry


@cython.final
cdef class Sorted(Norm):
    """The functions of the entries under the norm must have curvatures of ``c * weights**2``."""

    cdef const double* sequence
    cdef Ranked* ranked  # From the greatest size down.
    cdef double* levels  # The resulting size at each rank.
    cdef const double* least  # The bounds. The base class has only those at zero.
    cdef const double* most
    cdef bint has_caps
    cdef Py_ssize_t* starts_of_pools
    cdef double* sums  # Of each pool's shrunken sizes.

    def __init__(self, tables, lower, upper, weights, factors, sequence):
        is_capped_below = (weights > 0) & (lower < 0)
        is_capped_above = (weights > 0) & (upper > 0)
        signs = np.where(is_capped_below, -np.inf, lower), np.where(is_capped_above, np.inf, upper)
        Norm.__init__(self, tables, *signs, weights, factors)
        self.least = self.keep_doubles(lower, self.size)
        self.most = self.keep_doubles(upper, self.size)
        self.has_caps = not np.array_equal(signs, [lower, upper])
        self.sequence = self.keep_doubles(sequence[: self.count], self.count)
        self.ranked = <Ranked*> self.new_zeros(self.count, sizeof(Ranked))
        self.levels = self.new_doubles(self.count)
        self.starts_of_pools = self.new_indices(self.count + 1)
        self.sums = self.new_doubles(self.count)
        usual = np.median(weights[weights > 0]) if self.count else 1.0
        self.metric = self.keep_doubles(np.where(weights > 0, weights / usual, 1) ** 2, self.size)
        for k in range(self.count):
            self.ranked[k].entry = self.order[k]

    cdef void apply(self, const double* pull, double* x) noexcept nogil:
        cdef Py_ssize_t rank, j
        cdef double level
        Operator.apply(self, pull, x)
        if self.count == 0:
            return
        for rank in range(self.count):
            j = self.ranked[rank].entry
            self.ranked[rank].size = self.weights[j] * fabs(x[j])
        sort_ranked(self.count, self.ranked)
        self.pool(self.count, 0.0)
        if self.has_caps:
            self.impose_caps(x)
        for rank in range(self.count):
            j = self.ranked[rank].entry
            level = self.levels[rank]
            if level == 0:
                x[j] = 0.0
            elif level < self.cap(j, x):
                x[j] = copysign(level / self.weights[j], x[j])
            else:
                x[j] = self.most[j] if x[j] > 0 else self.least[j]

    cdef double rate(self) noexcept nogil:
        """That of each weighted size which is not zero."""
        cdef Py_ssize_t j = self.ranked[0].entry
        return self.rates[j] * self.weights[j] * self.weights[j]

    cdef inline double cap(self, Py_ssize_t j, const double* x) noexcept nogil:
        """The greatest weighted size that an entry of this sign may have."""
        return self.weights[j] * (self.most[j] if x[j] > 0 else -self.least[j])

    cdef void pool(self, Py_ssize_t count, double floor) noexcept nogil:
        """Find the levels of the first ranks, which are at least the floor."""
        cdef Py_ssize_t k, rank, start, before, pools = 0
        cdef Py_ssize_t* starts = self.starts_of_pools
        cdef double level, total, step = self.factor * self.rate()
        for rank in range(count):
            start = rank
            total = self.ranked[rank].size - step * self.sequence[rank]
            while pools > 0:
                before = starts[pools - 1]
                if self.sums[pools - 1] * (rank + 1 - start) > total * (start - before):
                    break
                pools -= 1
                start = before
                total += self.sums[pools]
            starts[pools] = start
            self.sums[pools] = total
            pools += 1
        starts[pools] = count
        for k in range(pools):
            level = max(self.sums[k] / (starts[k + 1] - starts[k]), floor)
            for rank in range(starts[k], starts[k + 1]):
                self.levels[rank] = level

    cdef void impose_caps(self, const double* x) noexcept nogil:
        cdef Py_ssize_t rank, capped, count = self.count
        cdef double cap, least_cap
        cdef Ranked moving
        while True:
            least_cap = INFINITY
            for rank in range(count):
                cap = self.cap(self.ranked[rank].entry, x)
                if cap < min(self.levels[rank], least_cap):
                    least_cap = cap
                    capped = rank
            if least_cap == INFINITY:
                return
            while self.levels[count - 1] <= least_cap:
                count -= 1
            count -= 1
            moving = self.ranked[capped]
            for rank in range(capped, count):
                self.ranked[rank] = self.ranked[rank + 1]
            self.ranked[count] = moving
            self.levels[count] = least_cap
            self.pool(count, least_cap)

    cdef Py_ssize_t end_of_cluster(self, Py_ssize_t first) noexcept nogil:
        """A cluster is a run of ranks with one level."""
        cdef Py_ssize_t end = first + 1
        while end < self.count and self.levels[end] == self.levels[first]:
            end += 1
        return end

    cdef void differentiate(self, const double* x) noexcept nogil:
        """A cluster moves as one, unless a member is at its cap."""
        cdef Py_ssize_t rank, j, end, first = 0
        cdef bint is_held
        self.start_factor()
        while first < self.count and self.levels[first] > 0:
            end = self.end_of_cluster(first)
            is_held = False
            for rank in range(first, end):
                j = self.ranked[rank].entry
                add_entry(self, j, copysign(1 / self.weights[j], x[j]))
                is_held |= self.levels[rank] >= self.cap(j, x)
            close_column(self, 0.0 if is_held else self.rate() / (end - first))
            first = end

    cdef void find_limits(self, const double* x) noexcept nogil:
        """Each cluster stays within its caps and above the next, and the last above zero."""
        cdef Py_ssize_t rank, j, below, end, first = 0
        cdef double of_below
        Operator.find_limits(self, x)
        while first < self.count and self.levels[first] > 0:
            end = self.end_of_cluster(first)
            for rank in range(first, end):
                j = self.ranked[rank].entry
                add_limit(self, j, self.signed_weight(j, x), j, 0.0, self.cap(j, x))
            j = below = self.ranked[first].entry
            of_below = 0
            if end < self.count:
                below = self.ranked[end].entry
                of_below = self.signed_weight(below, x)
            add_limit(self, j, -self.signed_weight(j, x), below, of_below, 0.0)
            first = end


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
