# The KKT conditions of the blocks outside the strong set, at several points in one pass over X.
#
# Let u(lam) be the rows' gradient, c(lam) the chord between its two ends, and d the greatest
# distance between the two in each row. Then |x @ u - x @ c| <= |x| @ d for each column x. Both
# x @ c and the penalty's weights are linear in lam. So a block that has this much slack at both
# ends meets its KKT condition at every point, and only the others are checked at each.


@cython.final
cdef class Screen(Storage):
    """It holds the rows' gradient at one point of the path, and that of all entries there."""

    cdef Design design
    cdef GridPenalty penalty
    cdef double lam
    cdef double* dual
    cdef double* neg_gradient
    cdef double* distances

    def __init__(self, Design design, GridPenalty penalty, double lam, dual):
        if design.size != penalty.size:
            raise ValueError("The design does not match the penalty.")
        self.design = design
        self.penalty = penalty
        self.lam = lam
        self.dual = self.keep_doubles(np.array(dual), design.length)
        self.neg_gradient = self.new_doubles(design.size)
        self.distances = self.new_doubles(design.length)
        with nogil:
            self.find_gradient()

    def ratios(self, theta, double lam):
        """Each block's KKT ratio at ``lam``. It is above 1 if the block should be nonzero."""
        found = np.empty(self.penalty.block_count)
        point = doubles_of(theta, self.design.size)
        out = doubles_of(found, self.penalty.block_count)
        with nogil:
            self.penalty.set_lam(lam)
            self.penalty.check(point, self.neg_gradient, 0.0, 1.0, out)
        return found

    def check(self, const double[:] lambdas, duals, const unsigned char[::1] is_strong):
        """Count the leading points that meet the KKT conditions, and move on to the next or last.

        Returns that count, and which blocks violate the conditions at any point.
        """
        cdef Py_ssize_t count = len(lambdas), good = count, length = self.design.length
        if count == 0 or len(is_strong) != self.penalty.block_count:
            raise ValueError("The screen needs some points, and a flag for each block.")
        table = doubles_of(duals, count * length)
        violators = np.zeros(self.penalty.block_count, np.uint8)
        cdef unsigned char[::1] violates = violators
        with nogil:
            last = table + (count - 1) * length
            span = self.lam - lambdas[count - 1]
            clear(length, self.distances)
            for k in range(count - 1):
                share = clip((lambdas[k] - lambdas[count - 1]) / span, 0, 1) if span else 0.0
                rows.widen_distances(
                    length, table + k * length, share, self.dual, last, self.distances
                )
            for b in range(self.penalty.block_count):
                if self.has_slack(b, lambdas[count - 1], last) or is_strong[b]:
                    continue
                for k in range(count):
                    if self.is_violated(b, lambdas[k], table + k * length):
                        violates[b] = True
                        good = min(good, k)
                        break
            reached = min(good, count - 1)
            self.lam = lambdas[reached]
            copy(length, table + reached * length, self.dual)
            if reached < count - 1:
                self.find_gradient()
        return good, violators.view(bool)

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
