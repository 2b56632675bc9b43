# The strong set, and the KKT conditions of the other blocks at several points in one pass over X.
#
# Let u(lam) be the rows' gradient, c(lam) the chord between its two ends, and d the greatest
# distance between the two in each row. Then |x @ u - x @ c| <= |x| @ d for each column x. Both
# x @ c and the penalty's weights are linear in lam. So a block that has this much slack at both
# ends meets its KKT condition at every point, and only the others are checked at each.

# Beside the nonzero blocks, a strong set has as many spare ones again, and so many more.
cdef Py_ssize_t SPARE = 200


@cython.final
cdef class Screen(Storage):
    """It holds the rows' gradient at one point of the path, and that of all entries there."""

    cdef Design design
    cdef GridPenalty penalty
    cdef double lam
    cdef double* dual
    cdef double* neg_gradient
    cdef double* distances
    # For each block.
    cdef double* ratios
    cdef double* room
    cdef Py_ssize_t* is_strong
    cdef Py_ssize_t* is_violator  # In the last check.
    cdef Py_ssize_t violator_count, spare

    def __init__(self, Design design, Loss loss, GridPenalty penalty, double lam, theta):
        self.design = design
        self.penalty = penalty
        self.lam = lam
        self.dual = self.new_doubles(design.length)
        self.neg_gradient = self.new_doubles(design.size)
        self.distances = self.new_doubles(design.length)
        self.ratios = self.new_doubles(penalty.block_count)
        self.room = self.new_doubles(penalty.block_count)
        self.is_strong = self.new_indices(penalty.block_count)
        self.is_violator = self.new_indices(penalty.block_count)
        self.spare = SPARE
        point = doubles_of(theta, design.size)
        with nogil:
            f = self.distances
            design.combine(design.size, design.every, point, f)
            loss.differentiate(f)
            copy(design.length, loss.gradient, self.dual)
            self.find_gradient()

    cdef int find_ratios(self, const double* theta, double lam) except -1 nogil:
        """Each block's KKT ratio at ``lam``. It is above 1 if the block should be nonzero."""
        self.penalty.set_lam(lam)
        self.penalty.check(theta, self.neg_gradient, 0.0, 1.0, self.ratios)
        return 0

    cdef double greatest_ratio(self) noexcept nogil:
        """Among the finite ones."""
        greatest = 0.0
        for b in range(self.penalty.block_count):
            if greatest < self.ratios[b] < INFINITY:
                greatest = self.ratios[b]
        return greatest

    cdef Py_ssize_t choose_strong_set(self, const double* theta, double lam) except -1 nogil:
        """The nonzero blocks, the last violators, and those that are nearest to entering.

        Returns the number of their entries, or twice that of the nonzero ones if that is more.
        A block that only a bound holds at zero has no ratio to show that it is about to enter.
        """
        cdef Py_ssize_t nonzero = 0, size = 0, last = self.penalty.block_count - 1
        self.find_ratios(theta, lam)
        priority = self.greatest_ratio() + 1
        for b in range(last + 1):
            if self.is_violator[b]:
                self.ratios[b] = priority + max(0.0, self.ratios[b])
            nonzero += self.ratios[b] == INFINITY
        least = least_of_greatest(last + 1, self.ratios, TINY, self.spare + nonzero, self.room)
        self.ratios[last] = INFINITY  # It may be the intercept, and a strong set is never empty.
        for b in range(last + 1):
            self.is_strong[b] = self.ratios[b] >= least or self.penalty.is_nonzero(b, theta)
            if self.is_strong[b]:
                size += self.penalty.starts[b + 1] - self.penalty.starts[b]
        return max(size, 2 * nonzero)

    cdef strong_blocks(self):
        return np.flatnonzero(<Py_ssize_t[:self.penalty.block_count]> self.is_strong)

    cdef Py_ssize_t check(
        self, Py_ssize_t count, const double* lambdas, const double* duals, const double* theta
    ) except -1 nogil:
        """Count the leading points that meet the KKT conditions, and move on to the next or last.

        ``duals`` has the rows' gradient at each point. ``theta`` is zero outside the strong set.
        """
        cdef Py_ssize_t good = count, length = self.design.length
        if count == 1:
            self.mark_candidates_at(lambdas[0], duals, theta)
        else:
            self.mark_candidates_along(count, lambdas, duals)
        self.violator_count = 0
        for b in range(self.penalty.block_count):
            if self.is_violator[b]:
                first = self.first_violation(b, count, lambdas, duals)
                self.is_violator[b] = first < count
                self.violator_count += first < count
                good = min(good, first)
        self.spare = SPARE + min(self.violator_count, 2 * self.spare)
        reached = min(good, count - 1)
        self.lam = lambdas[reached]
        copy(length, duals + reached * length, self.dual)
        if reached < count - 1:
            self.find_gradient()
        return good

    cdef int mark_candidates_at(
        self, double lam, const double* dual, const double* theta
    ) except -1 nogil:
        """Mark the excluded blocks that may violate at one point. The gradient moves there."""
        copy(self.design.length, dual, self.dual)
        self.find_gradient()
        self.find_ratios(theta, lam)
        for b in range(self.penalty.block_count):
            self.is_violator[b] = not (self.ratios[b] <= 1 or self.is_strong[b])
        return 0

    cdef void mark_candidates_along(
        self, Py_ssize_t count, const double* lambdas, const double* duals
    ) noexcept nogil:
        """The same for several points, by their distance from the chord."""
        length = self.design.length
        last = duals + (count - 1) * length
        lam = lambdas[count - 1]
        clear(length, self.distances)
        for k in range(count - 1):
            share = clip((lambdas[k] - lam) / (self.lam - lam), 0, 1) if self.lam != lam else 0.0
            rows.widen_distances(length, duals + k * length, share, self.dual, last, self.distances)
        for b in range(self.penalty.block_count):
            self.is_violator[b] = not (self.has_slack(b, lam, last) or self.is_strong[b])

    cdef Py_ssize_t first_violation(
        self, Py_ssize_t b, Py_ssize_t count, const double* lambdas, const double* duals
    ) noexcept nogil:
        """The first point at which the block should not be zero, or else ``count``."""
        for k in range(count):
            if self.is_violated(b, lambdas[k], duals + k * self.design.length):
                return k
        return count

    cdef inline bint lacks_many(self) noexcept nogil:
        return self.violator_count > SPARE

    cdef void find_gradient(self) noexcept nogil:
        size = self.design.size
        self.design.dot_each(size, self.design.every, self.dual, -1.0, self.neg_gradient)

    cdef bint has_slack(self, Py_ssize_t b, double lam, const double* dual) noexcept nogil:
        """Whether the block has enough slack at both ends. Its gradient moves to the new end."""
        cdef double margin
        before = after = 0.0
        for j in range(self.penalty.starts[b], self.penalty.starts[b + 1]):
            gradient = self.design.dot_with_margin(j, dual, self.distances, &margin)
            before += self.penalty.dual_square(j, self.lam, fabs(self.neg_gradient[j]) + margin)
            after += self.penalty.dual_square(j, lam, fabs(gradient) + margin)
            self.neg_gradient[j] = -gradient
        return before <= 1 and after <= 1

    cdef bint is_violated(self, Py_ssize_t b, double lam, const double* dual) noexcept nogil:
        total = 0.0
        for j in range(self.penalty.starts[b], self.penalty.starts[b + 1]):
            allowed = self.penalty.projected(j, 0.0, -self.design.dot(j, dual))
            total += self.penalty.dual_square(j, lam, fabs(allowed))
        return total > 1
