# The sorted L1 norm: the sum of ``sequence[k]`` times the k-th greatest weighted size.
#
# Its operator shrinks the sorted sizes by the sequence, and pools adjacent violators of their
# order. That needs the same curvature in each weighted size, which the metric gives them.
#
# A bound gives a size a floor or a cap. If the result breaks one, the sizes are split at that
# level. The set of those above it has the least ``step * sum(sequence) + sum(level - sizes)`` of
# all that the bounds allow. The two parts are then pooled on their own, and split again if need be.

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
    cdef bint has_bounds
    cdef double rate  # That of each weighted size which is not zero.
    cdef Ranked* room
    cdef Py_ssize_t* starts_of_pools
    cdef double* sums  # Of each pool's shrunken sizes.

    def __init__(self, tables, lower, upper, weights, factors, sequence):
        of_signs = np.where(lower < 0, -np.inf, 0.0), np.where(upper > 0, np.inf, 0.0)
        signs = np.where(weights > 0, of_signs, [lower, upper])
        Norm.__init__(self, tables, *signs, weights, factors)
        self.least = self.keep_doubles(lower, self.size)
        self.most = self.keep_doubles(upper, self.size)
        self.has_bounds = not np.array_equal(signs, [lower, upper])
        self.sequence = self.keep_doubles(sequence[: self.count], self.count)
        self.ranked = <Ranked*> self.new_zeros(self.count, sizeof(Ranked))
        self.room = <Ranked*> self.new_zeros(self.count, sizeof(Ranked))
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
        j = self.ranked[0].entry
        self.rate = self.rates[j] * self.weights[j] * self.weights[j]
        self.find_levels(0, self.count, 0.0, INFINITY, x)
        for rank in range(self.count):
            j = self.ranked[rank].entry
            level = self.levels[rank]
            if level == 0:
                x[j] = 0.0
            elif level >= self.cap(j, x):
                x[j] = self.most[j] if self.is_positive(j, x) else self.least[j]
            elif level <= self.floor(j):
                x[j] = self.least[j] if self.is_positive(j, x) else self.most[j]
            else:
                x[j] = (level if self.is_positive(j, x) else -level) / self.weights[j]

    cdef inline bint is_positive(self, Py_ssize_t j, const double* x) noexcept nogil:
        return x[j] > 0 or self.least[j] > 0

    cdef inline double cap(self, Py_ssize_t j, const double* x) noexcept nogil:
        """The greatest weighted size that an entry of this sign may have."""
        return self.weights[j] * (self.most[j] if self.is_positive(j, x) else -self.least[j])

    cdef inline double floor(self, Py_ssize_t j) noexcept nogil:
        return self.weights[j] * max(self.least[j], -self.most[j], 0.0)

    cdef void find_levels(
        self, Py_ssize_t first, Py_ssize_t end, double low, double high, const double* x
    ) noexcept nogil:
        """Those of some ranks, which are known to lie between ``low`` and ``high``."""
        cdef Py_ssize_t j, rank, middle, distance, least_distance = end - first
        cdef double level, bound = 0
        cdef bint is_floor = False
        self.pool(first, end, low, high)
        if not self.has_bounds:
            return
        for rank in range(first, end):  # The broken bound nearest to the middle splits most evenly.
            j = self.ranked[rank].entry
            level = self.levels[rank]
            distance = max(2 * rank + 1 - first - end, first + end - 2 * rank - 1)
            if distance < least_distance and (level < self.floor(j) or level > self.cap(j, x)):
                least_distance = distance
                is_floor = level < self.floor(j)
                bound = self.floor(j) if is_floor else self.cap(j, x)
        if least_distance < end - first:
            middle = self.split(first, end, bound, is_floor, x)
            self.find_levels(first, middle, bound, high, x)
            self.find_levels(middle, end, low, bound, x)

    cdef void pool(self, Py_ssize_t first, Py_ssize_t end, double low, double high) noexcept nogil:
        """The levels without the entries' own bounds."""
        cdef Py_ssize_t k, rank, start, before, pools = 0
        cdef Py_ssize_t* starts = self.starts_of_pools
        cdef double level, total, step = self.factor * self.rate
        for rank in range(first, end):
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
        starts[pools] = end
        for k in range(pools):
            level = min(max(self.sums[k] / (starts[k + 1] - starts[k]), low), high)
            for rank in range(starts[k], starts[k + 1]):
                self.levels[rank] = level

    cdef Py_ssize_t split(
        self, Py_ssize_t first, Py_ssize_t end, double level, bint is_floor, const double* x
    ) noexcept nogil:
        """Move those above the level to the front, in their order. Returns where the others begin.

        An entry whose bound is the level itself goes above a floor, and below a cap.
        """
        cdef Py_ssize_t rank, side, above = first, below = 0, place = first, last_chosen = -1
        cdef double total = 0, least = 0, step = self.factor * self.rate
        for rank in range(first, end):
            place += self.forced_side(rank, level, is_floor, x) > 0
        for rank in range(first, end):
            if self.forced_side(rank, level, is_floor, x) == 0:
                total += step * self.sequence[place] + level - self.ranked[rank].size
                place += 1
                if total < least:
                    least = total
                    last_chosen = rank
        for rank in range(first, end):
            side = self.forced_side(rank, level, is_floor, x)
            if side > 0 or (side == 0 and rank <= last_chosen):
                self.ranked[above] = self.ranked[rank]
                above += 1
            else:
                self.room[below] = self.ranked[rank]
                below += 1
        memmove(self.ranked + above, self.room, below * sizeof(Ranked))
        return above

    cdef inline int forced_side(
        self, Py_ssize_t rank, double level, bint is_floor, const double* x
    ) noexcept nogil:
        """1 if its bounds put an entry above the level, -1 if below, and otherwise 0."""
        cdef Py_ssize_t j = self.ranked[rank].entry
        if is_floor:
            return (self.floor(j) >= level) - (self.cap(j, x) < level)
        return (self.floor(j) > level) - (self.cap(j, x) <= level)

    cdef Py_ssize_t end_of_cluster(self, Py_ssize_t first) noexcept nogil:
        """A cluster is a run of ranks with one level."""
        cdef Py_ssize_t end = first + 1
        while end < self.count and self.levels[end] == self.levels[first]:
            end += 1
        return end

    cdef void differentiate(self, const double* x) noexcept nogil:
        """A cluster moves as one, unless a member is at a bound."""
        cdef Py_ssize_t rank, j, end, first = 0
        cdef bint is_held
        self.start_factor()
        while first < self.count and self.levels[first] > 0:
            end = self.end_of_cluster(first)
            is_held = False
            for rank in range(first, end):
                j = self.ranked[rank].entry
                add_entry(self, j, copysign(1 / self.weights[j], x[j]))
                is_held |= not self.floor(j) < self.levels[rank] < self.cap(j, x)
            close_column(self, 0.0 if is_held else self.rate / (end - first))
            first = end

    cdef void find_limits(self, const double* x) noexcept nogil:
        """Each cluster stays within its bounds and above the next, and the last above zero."""
        cdef Py_ssize_t rank, j, below, end, first = 0
        cdef double of_below
        Operator.find_limits(self, x)
        while first < self.count and self.levels[first] > 0:
            end = self.end_of_cluster(first)
            for rank in range(first, end):
                j = self.ranked[rank].entry
                add_limit(self, j, self.signed_weight(j, x), j, 0.0, self.cap(j, x))
                if self.floor(j) > 0:
                    add_limit(self, j, -self.signed_weight(j, x), j, 0.0, -self.floor(j))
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
