# The envelope of a sorted norm, whose slope on the k-th greatest size is ``weight * sequence[k]``.
#
# For a step t, the proximal point of ``x = z + t * u`` shrinks the sorted sizes by t times those
# slopes, and pools adjacent violators of their order. The envelope's slope is what that takes off,
# over t. Sizes are compared by their differences alone, so that nothing cancels for a tiny step.


@cython.final
cdef class SortedEnvelopes(Storage):
    """The rows of the ``terms`` follow one another, from the element ``first`` on.

    Those of a term share one step. The tables have a place for each element.
    """

    def __init__(self, Envelopes elements, Py_ssize_t first, terms, weights):
        cdef Py_ssize_t i
        self.elements = elements
        self.count = len(terms)
        starts = np.cumsum([first, *[len(term.sequence) for term in terms]])
        self.starts = self.keep_indices(starts, self.count + 1, elements.count + 1)
        self.weight = self.keep_doubles(weights[: self.count], self.count)
        if not terms:
            return
        end = self.starts[self.count]
        sequences = np.concatenate([np.zeros(first), *[term.sequence for term in terms]])
        self.sequence = self.keep_doubles(sequences, end)
        self.ranked = <Size*> self.new_zeros(end, sizeof(Size))
        self.tied = <Size*> self.new_zeros(end - first, sizeof(Size))
        self.pools = <Pool*> self.new_zeros(end - first + 1, sizeof(Pool))
        self.tie_starts = self.new_indices(end - first + 1)
        self.labels = self.new_doubles(end)
        self.trial_slopes = self.new_doubles(end)
        self.trial_curvatures = self.new_doubles(end)
        for i in range(end):
            self.ranked[i].element = i

    cdef void differentiate(
        self, const double* z, double* slopes, double* curvatures
    ) noexcept nogil:
        """It also finds the ties. Each has no curvature along its signs, unlike these."""
        cdef Py_ssize_t norm, k, count
        self.tie_count = 0
        for norm in range(self.count):
            count = self.solve(norm, z, z, 0.0, slopes, curvatures)
            for k in range(count):
                self.note_tie(self.pools[k].first, self.pools[k + 1].first)
            for k in range(self.pools[count].first, self.starts[norm + 1]):
                self.note_tie(k, k + 1)

    cdef Envelope along(self, const double* z, const double* move, double length) noexcept nogil:
        """The first two derivatives of their sum along a line."""
        cdef Py_ssize_t norm, i, k, rank, first, end, count
        cdef double speed, slope = 0, curvature = 0
        for norm in range(self.count):
            count = self.solve(norm, z, move, length, self.trial_slopes, self.trial_curvatures)
            for i in range(self.starts[norm], self.starts[norm + 1]):
                slope += self.trial_slopes[i] * move[i]
                curvature += self.trial_curvatures[i] * move[i] * move[i]
            for k in range(count):
                first = self.pools[k].first
                end = self.pools[k + 1].first
                speed = 0
                for rank in range(first, end):
                    speed += self.ranked[rank].sign * move[self.ranked[rank].element]
                i = self.ranked[first].element
                curvature -= self.trial_curvatures[i] * speed * speed / (end - first)
        return Envelope(slope, max(curvature, 0.0), 0)

    cdef Py_ssize_t solve(
        self, Py_ssize_t norm, const double* z, const double* move, double length, double* slopes,
        double* curvatures,
    ) noexcept nogil:
        """The derivatives at ``z + length * move``. Returns the number of pools above zero."""
        cdef Py_ssize_t k, rank, members
        cdef const Pool* pool
        cdef const Size* size
        cdef double step = self.elements.step[self.starts[norm]], depth
        self.rank(norm, z, move, length)
        cdef Py_ssize_t count = self.pool(norm)
        for k in range(count):
            pool = self.pools + k
            members = pool[1].first - pool.first
            for rank in range(pool.first, pool[1].first):
                size = self.ranked + rank
                depth = excess(self.ranked + pool.first, size) - pool.depth / members
                slopes[size.element] = size.sign * (pool.slope / members - depth / step)
                curvatures[size.element] = 1 / step if members > 1 else 0.0
        for rank in range(self.pools[count].first, self.starts[norm + 1]):
            size = self.ranked + rank
            slopes[size.element] = size.sign * (size.base + size.offset) / step
            curvatures[size.element] = 1 / step
        return count

    cdef void rank(
        self, Py_ssize_t norm, const double* z, const double* move, double length
    ) noexcept nogil:
        """By insertion, which is quick since the last order is usually nearly right."""
        cdef Py_ssize_t i, k, place, first = self.starts[norm]
        cdef double offset, sign, step = self.elements.step[first]
        cdef Size size
        for k in range(first, self.starts[norm + 1]):
            i = self.ranked[k].element
            offset = length * move[i] + step * self.elements.u[i]
            sign = copysign(1.0, z[i] + offset)
            size = Size(i, sign, sign * z[i], sign * offset)
            place = k
            while place > first and excess(&size, self.ranked + place - 1) > 0:
                self.ranked[place] = self.ranked[place - 1]
                place -= 1
            self.ranked[place] = size

    cdef Py_ssize_t pool(self, Py_ssize_t norm) noexcept nogil:
        """Returns the number of pools above zero. The next one begins where the zeros do."""
        cdef Py_ssize_t rank, count = 0, end = self.starts[norm + 1]
        cdef double distance, fall, step = self.elements.step[self.starts[norm]]
        cdef const Size* top
        cdef Pool last, before
        for rank in range(self.starts[norm], end):
            last = Pool(rank, 0.0, self.weight[norm] * self.sequence[rank])
            while count > 0:
                before = self.pools[count - 1]
                distance = excess(self.ranked + before.first, self.ranked + last.first)
                fall = shrinkage(last, rank + 1, step) - shrinkage(before, last.first, step)
                if distance + fall >= 0:
                    break
                before.depth += last.depth + (rank + 1 - last.first) * distance
                before.slope += last.slope
                last = before
                count -= 1
            self.pools[count] = last
            count += 1
        self.pools[count].first = end
        while count > 0:
            last = self.pools[count - 1]
            top = self.ranked + last.first
            if top.base + top.offset > shrinkage(last, self.pools[count].first, step):
                break
            count -= 1
        return count

    cdef void note_tie(self, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        """These ranks move as one. A single rank is no tie."""
        cdef Py_ssize_t rank, i, least = self.elements.count
        cdef bint is_tie = end - first > 1
        cdef double label
        for rank in range(first, end):
            least = min(least, self.ranked[rank].element)
        for rank in range(first, end):
            i = self.ranked[rank].element
            label = self.ranked[rank].sign * (1 + least) if is_tie else 0.0
            self.has_new_ties |= label != self.labels[i]
            self.labels[i] = label
        if is_tie:
            i = self.tie_starts[self.tie_count]
            memcpy(self.tied + i, self.ranked + first, (end - first) * sizeof(Size))
            self.tie_count += 1
            self.tie_starts[self.tie_count] = i + end - first


cdef inline double excess(const Size* one, const Size* other) noexcept nogil:
    return (one.base - other.base) + (one.offset - other.offset)


cdef inline double shrinkage(Pool pool, Py_ssize_t end, double step) noexcept nogil:
    """How far the level of a pool is below the size of its first member."""
    return (pool.depth + step * pool.slope) / (end - pool.first)
