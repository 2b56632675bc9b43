# Norms of ``weights * x``. The entries under a norm have functions whose only break or bound is at
# zero. A norm's operator changes no sign, so it can be applied after that of those functions.
# The sorted norm imposes other bounds itself.

cdef int MOST_SECULAR_STEPS = 50
cdef double SECULAR_PRECISION = 1e-15


cdef class Norm(Operator):
    """The norm has one of the ``factors`` in each part of g. It covers ``order[:count]``."""

    cdef Py_ssize_t count
    cdef Py_ssize_t* order
    cdef const double* weights
    cdef double factors[3]
    cdef double factor

    def __init__(self, tables, lower, upper, weights, factors):
        Operator.__init__(self, tables, lower, upper)
        self.count = np.count_nonzero(weights)
        self.order = self.keep_indices(np.argsort(weights == 0, stable=True), self.size, self.size)
        self.weights = self.keep_doubles(weights, self.size)
        self.factors = factors

    cdef void set_lam(self, double lam) noexcept nogil:
        Operator.set_lam(self, lam)
        self.factor = of_parts(self, self.factors[0], self.factors[1], self.factors[2])

    cdef void start_factor(self) noexcept nogil:
        """With the entries that the norm does not cover."""
        cdef Py_ssize_t k
        clear_factor(self)
        for k in range(self.count, self.size):
            add_alone(self, self.order[k], self.rates[self.order[k]])

    cdef inline double signed_weight(self, Py_ssize_t j, const double* x) noexcept nogil:
        """The entry times this is its weighted size."""
        return copysign(self.weights[j], x[j])


@cython.final
cdef class Groups(Norm):
    """The sum of the groups' Euclidean norms.

    In a group whose norm is ``length``, each entry gains the curvature ``factor * weight**2 /
    length``. That length is the root of a secular equation.
    """

    cdef Py_ssize_t group_count
    cdef const Py_ssize_t* bounds  # Group g is ``order[bounds[g] : bounds[g + 1]]``.
    cdef double* lengths

    def __init__(self, tables, lower, upper, weights, factors, group):
        Norm.__init__(self, tables, lower, upper, weights, factors)
        order = np.lexsort([group, weights == 0])
        self.order = self.keep_indices(order, self.size, self.size)
        _, starts = np.unique(group[order[: self.count]], return_index=True)
        self.group_count = len(starts)
        bounds = np.append(starts, self.count)
        self.bounds = self.keep_indices(bounds, self.group_count + 1, self.count + 1)
        self.lengths = self.new_doubles(self.group_count)

    cdef void apply(self, const double* pull, double* x) noexcept nogil:
        cdef Py_ssize_t g, j, k
        cdef double length
        Operator.apply(self, pull, x)
        for g in range(self.group_count):
            length = self.lengths[g] = self.length_of(g, x)
            for k in range(self.bounds[g], self.bounds[g + 1]):
                j = self.order[k]
                x[j] = x[j] * length / (length + self.offset(j)) if length > 0 else 0.0

    cdef inline double offset(self, Py_ssize_t j) noexcept nogil:
        return self.factor * self.rates[j] * self.weights[j] * self.weights[j]

    cdef double length_of(self, Py_ssize_t g, const double* x) noexcept nogil:
        """Where ``sum((weights * x / (length + offset))**2)`` is 1, or else 0.

        One over the root of that sum is concave, and linear if the offsets are equal. So Newton's
        method rises to the root from below.
        """
        cdef Py_ssize_t j, k
        cdef double inverse, square, total, fall, step, length = 0
        if self.factor == 0:
            return 1.0  # There are no offsets, so any length leaves x as it is.
        for _ in range(MOST_SECULAR_STEPS):
            total = fall = 0
            for k in range(self.bounds[g], self.bounds[g + 1]):
                j = self.order[k]
                if x[j] != 0:
                    inverse = 1 / (length + self.offset(j))
                    square = (self.weights[j] * x[j] * inverse) ** 2
                    total += square
                    fall += square * inverse
            if total <= 1 + SECULAR_PRECISION:
                break
            step = total * (sqrt(total) - 1) / fall
            length += step
        return length

    cdef void differentiate(self, const double* x) noexcept nogil:
        """The inverse of a diagonal Hessian less one outer product, by Sherman and Morrison."""
        cdef Py_ssize_t g, j, k
        cdef double length, share, remainder
        self.start_factor()
        for g in range(self.group_count):
            length = self.lengths[g]
            if length == 0:
                continue
            for k in range(self.bounds[g], self.bounds[g + 1]):
                j = self.order[k]
                add_alone(self, j, self.rates[j] * length / (length + self.offset(j)))
            remainder = 0
            for k in range(self.bounds[g], self.bounds[g + 1]):
                j = self.order[k]
                if x[j] != 0:
                    share = self.offset(j) / (length + self.offset(j))
                    add_entry(self, j, share * x[j])
                    remainder += (self.weights[j] * x[j]) ** 2 / (length + self.offset(j))
            close_column(self, 1 / (self.factor * remainder))


@cython.final
cdef class Maximum(Norm):
    """The greatest of the sizes. The entries that reach that ``level`` are tied."""

    cdef double level
    cdef Py_ssize_t tied  # They are ``order[:tied]``.

    cdef void apply(self, const double* pull, double* x) noexcept nogil:
        """Assume that all are tied, and drop those below the level that this gives, until none is.

        The level rises in each round, so an entry that is dropped never returns.
        """
        cdef Py_ssize_t j, k, candidates
        cdef double size, mass, total_mass, moment, before = -1
        Operator.apply(self, pull, x)
        self.level = 0
        self.tied = self.count
        while self.level > before:
            before = self.level
            candidates = self.tied
            self.tied = 0
            total_mass = moment = 0
            for k in range(candidates):
                j = self.order[k]
                size = self.weights[j] * fabs(x[j])
                if size >= self.level and size > 0:
                    mass = self.mass(j)
                    total_mass += mass
                    moment += mass * size
                    self.order[k] = self.order[self.tied]
                    self.order[self.tied] = j
                    self.tied += 1
            if self.tied > 0:
                self.level = max((moment - self.factor) / total_mass, self.level)
        for k in range(self.tied):
            j = self.order[k]
            x[j] = copysign(self.level / self.weights[j], x[j]) if self.level > 0 else 0.0

    cdef inline double mass(self, Py_ssize_t j) noexcept nogil:
        """The curvature of an entry's function, in terms of its weighted size."""
        return 1 / (self.rates[j] * self.weights[j] * self.weights[j])

    cdef void differentiate(self, const double* x) noexcept nogil:
        cdef Py_ssize_t j, k
        cdef double total_mass = 0
        self.start_factor()
        if self.level == 0:
            return
        for k in range(self.tied, self.count):
            add_alone(self, self.order[k], self.rates[self.order[k]])
        for k in range(self.tied):
            j = self.order[k]
            add_entry(self, j, copysign(1 / self.weights[j], x[j]))
            total_mass += self.mass(j)
        close_column(self, 1 / total_mass)

    cdef void find_limits(self, const double* x) noexcept nogil:
        """The level stays above zero, and above the entries that are not tied to it."""
        cdef Py_ssize_t j, k, top = self.order[0]
        cdef double of_level = -self.signed_weight(top, x)
        Operator.find_limits(self, x)
        if self.level == 0:
            return
        add_limit(self, top, of_level, top, 0.0, 0.0)
        for k in range(self.tied, self.count):
            j = self.order[k]
            add_limit(self, j, self.weights[j], top, of_level, 0.0)
            add_limit(self, j, -self.weights[j], top, of_level, 0.0)
