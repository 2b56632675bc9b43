# The penalty and the bounds, block by block, and how far a point is from optimal under them.

cdef int RADIUS_STEPS = 60
cdef double RADIUS_PRECISION = 1e-14


cdef class Penalty(Storage):
    """``l1 |x| + l2 x**2`` within bounds, plus the length of ``norm * x`` on each block.

    Block b holds the entries from ``starts[b]`` up to ``starts[b + 1]``. Its entries of ``norm``
    are all positive, in which case it is a group, or all zero.
    """

    cdef Py_ssize_t size, block_count
    cdef Py_ssize_t* starts
    cdef double* l1
    cdef double* l2
    cdef double* norm
    cdef double* lower
    cdef double* upper
    cdef bint is_tied  # Whether it is a ``TiedPenalty``, which has no such terms.

    def __init__(self, Py_ssize_t capacity):
        """It starts without blocks."""
        self.starts = self.new_indices(capacity + 1)
        self.l1 = self.new_doubles(capacity)
        self.l2 = self.new_doubles(capacity)
        self.norm = self.new_doubles(capacity)
        self.lower = self.new_doubles(capacity)
        self.upper = self.new_doubles(capacity)

    cdef void append(self, Penalty source, Py_ssize_t b) noexcept nogil:
        """Add a block with its bounds. ``take_weights`` gives it the rest."""
        for j in range(source.starts[b], source.starts[b + 1]):
            self.lower[self.size] = source.lower[j]
            self.upper[self.size] = source.upper[j]
            self.size += 1
        self.block_count += 1
        self.starts[self.block_count] = self.size

    cdef void take_weights(self, Penalty source, const Py_ssize_t* entries) noexcept nogil:
        for j in range(self.size):
            self.l1[j] = source.l1[entries[j]]
            self.l2[j] = source.l2[entries[j]]
            self.norm[j] = source.norm[entries[j]]

    cdef inline bint is_group(self, Py_ssize_t b) noexcept nogil:
        return self.norm[self.starts[b]] > 0

    cdef inline bint is_free(self, Py_ssize_t j, double x) noexcept nogil:
        """Whether the entry is unpenalized, and at neither bound."""
        cdef bint is_unpenalized = self.l1[j] == 0 and self.l2[j] == 0 and self.norm[j] == 0
        return is_unpenalized and self.lower[j] < x < self.upper[j]

    cdef inline bint is_nonzero(self, Py_ssize_t b, const double* theta) noexcept nogil:
        for j in range(self.starts[b], self.starts[b + 1]):
            if theta[j] != 0:
                return True
        return False

    cdef inline double clipped(self, Py_ssize_t j, double x) noexcept nogil:
        return clip(x, self.lower[j], self.upper[j])

    cdef inline double projected(self, Py_ssize_t j, double x, double neg_gradient) noexcept nogil:
        """The negative gradient at x, projected on the directions that the bounds allow."""
        if x >= self.upper[j]:
            neg_gradient = min(neg_gradient, 0.0)
        if x <= self.lower[j]:
            neg_gradient = max(neg_gradient, 0.0)
        return neg_gradient

    cdef inline double radius(self, Py_ssize_t b, const double* theta) noexcept nogil:
        """The length of ``norm * theta`` on a block."""
        total = 0.0
        for j in range(self.starts[b], self.starts[b + 1]):
            total += (self.norm[j] * theta[j]) ** 2
        return sqrt(total)

    cdef double rise(self, const double* start, const double* end) noexcept nogil:
        """``R(end) - R(start)``, without the cancellation of that formula."""
        total = 0.0
        for b in range(self.block_count):
            growth = 0.0
            for j in range(self.starts[b], self.starts[b + 1]):
                of_squares = (end[j] - start[j]) * (end[j] + start[j])
                total += self.l1[j] * (fabs(end[j]) - fabs(start[j])) + self.l2[j] * of_squares
                growth += self.norm[j] ** 2 * of_squares
            if growth != 0:
                total += growth / (self.radius(b, start) + self.radius(b, end))
        return total

    cdef inline double least(
        self, Py_ssize_t j, double neg_gradient, double curvature
    ) noexcept nogil:
        """The minimizer of ``curvature * x**2 / 2 - neg_gradient * x`` with the entry's terms."""
        shrunk = neg_gradient - clip(neg_gradient, -self.l1[j], self.l1[j])
        return self.clipped(j, shrunk / (curvature + 2 * self.l2[j]))

    cdef void least_in_group(
        self, Py_ssize_t b, const double* neg_gradient, const double* curvatures, double* theta
    ) noexcept nogil:
        """The same for a group, whose entries of ``theta`` are a guess and then the result.

        At a given radius, the norm acts as a ridge term. The radius solves a secular equation.
        """
        begin = self.starts[b]
        end = self.starts[b + 1]
        radius = self.radius(b, theta)
        dual_square = 0.0
        for j in range(begin, end):
            excess = fabs(self.projected(j, 0.0, neg_gradient[j])) - self.l1[j]
            dual_square += (max(excess, 0.0) / self.norm[j]) ** 2
            if self.lower[j] > 0 or self.upper[j] < 0:
                dual_square = INFINITY
        if dual_square <= 1:
            clear(end - begin, theta + begin)
            return
        for j in range(begin, end):
            theta[j] = self.least(j, neg_gradient[j], curvatures[j])
        low = 0.0
        high = self.radius(b, theta)
        for _ in range(RADIUS_STEPS):
            if not low < radius <= high:
                radius = (low + high) / 2
            square = rate = 0.0
            for j in range(begin, end):
                ridge = self.norm[j] ** 2 / radius
                theta[j] = self.least(j, neg_gradient[j], curvatures[j] + ridge)
                share = (self.norm[j] * theta[j] / radius) ** 2
                square += share
                if self.lower[j] < theta[j] < self.upper[j]:
                    share *= 1 - ridge / (curvatures[j] + 2 * self.l2[j] + ridge)
                rate += share
            if fabs(square - 1) <= RADIUS_PRECISION:
                return
            if square > 1:
                low = radius
            else:
                high = radius
            radius += radius * square * (sqrt(square) - 1) / rate

    cdef KKT check(
        self, const double* theta, const double* neg_gradient, double rounding, double size,
        double* ratios,
    ) noexcept nogil:
        """The error in the KKT conditions, for a gradient that may be off by ``rounding``.

        Let e be the negative gradient less the nearest subgradient of the penalty R. By convexity,
        no move d lowers the objective by more than ``e @ d - l2 @ d**2``. Where e is at most
        ``worst`` times the weight of a kink, that is at most ``worst`` times the sum of R before
        and after the move, and neither exceeds the objective. Elsewhere it is at most
        ``e**2 / (4 * l2)``. Only an unpenalized entry has no such bound. Entries without a kink are
        also held to first order, relative to the objective's usual ``size``, so that the
        coefficients are accurate too.

        ``ratios`` gets each block's KKT ratio. For a block at zero, that is the dual norm of its
        gradient, so it may stay there if the ratio is at most 1. For any other it is infinite.
        """
        cdef KKT kkt = KKT(
            error=0, is_bound=True, value=0, worst=0, first_order=0, second_order=0, violation=0
        )
        cdef Py_ssize_t end, b = 0
        while b < self.block_count:
            if self.is_group(b):
                ratios[b] = self.check_group(b, theta, neg_gradient, rounding, &kkt)
                b += 1
                continue
            end = self.next_group(b)
            self.check_singly(b, end, theta, neg_gradient, rounding, &kkt, ratios)
            b = end
        kkt.error = 2 * kkt.worst + kkt.first_order / size
        if kkt.second_order > 0:
            kkt.error += kkt.second_order / (kkt.value + kkt.second_order)
        return kkt

    cdef double gap_by_curvature(
        self, const double* theta, const double* neg_gradient
    ) noexcept nogil:
        """The second bound of ``check``, on all the penalized entries. It may be infinite."""
        cdef double excess, gap = 0
        for j in range(self.size):
            if self.is_free(j, theta[j]):
                continue
            excess = kkt_residual(self.entry_terms(), j, theta[j], neg_gradient[j])
            excess -= kkt_allowance(self.l1[j], theta[j], 0.0)
            if self.norm[j] > 0:
                return INFINITY
            if excess > 0:
                gap += excess * excess / (4 * self.l2[j])
        return gap

    cdef inline void check_singly(
        self, Py_ssize_t first, Py_ssize_t end, const double* theta, const double* neg_gradient,
        double rounding, KKT* kkt, double* ratios,
    ) noexcept nogil:
        """For blocks that are no groups. One has several entries if its norm's weight is now 0."""
        cdef double ratio, least_size = 1.0 / self.size
        cdef EntryTerms terms = self.entry_terms()
        if self.starts[end] - self.starts[first] == end - first:
            check_entries(
                self.starts[first], self.starts[end], terms, theta, neg_gradient, rounding,
                least_size, ratios + first, kkt,
            )
            return
        for b in range(first, end):
            ratios[b] = 0.0
            for j in range(self.starts[b], self.starts[b + 1]):
                check_entries(
                    j, j + 1, terms, theta, neg_gradient, rounding, least_size, &ratio, kkt
                )
                ratios[b] = max(ratios[b], ratio)

    cdef inline Py_ssize_t next_group(self, Py_ssize_t b) noexcept nogil:
        """The first group from this block on, or else the number of blocks."""
        if b == 0 and rows.largest_size(self.size, self.norm) == 0:
            return self.block_count
        while b < self.block_count and not self.is_group(b):
            b += 1
        return b

    cdef inline EntryTerms entry_terms(self) noexcept nogil:
        return EntryTerms(self.l1, self.l2, self.lower, self.upper)

    cdef inline double check_group(
        self, Py_ssize_t b, const double* theta, const double* neg_gradient, double rounding,
        KKT* kkt,
    ) noexcept nogil:
        radius = self.radius(b, theta)
        dual_square = greatest = 0.0
        for j in range(self.starts[b], self.starts[b + 1]):
            x = theta[j]
            pull = self.norm[j] ** 2 * x / radius if radius > 0 else 0.0
            residual = kkt_residual(self.entry_terms(), j, x, neg_gradient[j] - pull)
            excess = residual - kkt_allowance(self.l1[j], x, rounding)
            dual_square += (max(excess, 0.0) / self.norm[j]) ** 2
            greatest = max(greatest, excess)
            kkt.value += (self.l1[j] + self.l2[j] * fabs(x)) * fabs(x)
        kkt.value += radius
        ratio = sqrt(dual_square)
        beyond = ratio if radius > 0 else ratio - 1
        if beyond > 0:
            kkt.worst = max(kkt.worst, beyond)
            kkt.violation = max(kkt.violation, greatest * beyond / ratio)
        return INFINITY if radius > 0 else ratio


cdef class GridPenalty(Penalty):
    """A penalty whose weights are ``fixed + lam * varying``.

    Each of those two has a row for l1, for l2 and for the norm.
    """

    cdef double* fixed
    cdef double* varying

    def __init__(self, fixed, varying, lower, upper, starts):
        self.size = len(lower)
        self.block_count = len(starts) - 1
        self.starts = self.keep_indices(starts, self.block_count + 1, self.size + 1)
        self.fixed = self.keep_doubles(fixed, 3 * self.size)
        self.varying = self.keep_doubles(varying, 3 * self.size)
        self.lower = self.keep_doubles(lower, self.size)
        self.upper = self.keep_doubles(upper, self.size)
        self.l1 = self.new_doubles(3 * self.size)
        self.l2 = self.l1 + self.size
        self.norm = self.l2 + self.size

    cdef GridPenalty part(self, entries, starts):
        """Some whole blocks, which have these entries, and begin at these ``starts`` among them."""
        return GridPenalty(
            np.asarray(<double[:3, :self.size]> self.fixed).take(entries, axis=1),
            np.asarray(<double[:3, :self.size]> self.varying).take(entries, axis=1),
            np.asarray(<double[:self.size]> self.lower)[entries],
            np.asarray(<double[:self.size]> self.upper)[entries],
            starts,
        )

    cdef int set_lam(self, double lam) except -1 nogil:
        copy(3 * self.size, self.fixed, self.l1)
        vectors.axpy(3 * self.size, lam, self.varying, self.l1)
        return 0

    cdef inline double dual_square(self, Py_ssize_t j, double lam, double gradient) noexcept nogil:
        """What a gradient of this size adds to its block's sum. Above 1, zero is not optimal."""
        excess = gradient - self.fixed[j] - lam * self.varying[j]
        if excess <= 0:
            return 0.0
        j += 2 * self.size
        return (excess / (self.fixed[j] + lam * self.varying[j])) ** 2
