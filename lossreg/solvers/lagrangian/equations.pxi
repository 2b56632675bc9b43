# Newton's equations in the movable entries. Their matrix is H plus A' diag(curvatures) A, with the
# curvatures of the entries' own functions and some damping on its diagonal.

cdef double RELATIVE_DAMPING = 1e-14
cdef double MOST_DRIFT = 0.2  # Of a curvature without pieces, relative to that in the factor.


cdef class Equations(Storage):
    """The factor follows the curvatures. A subclass stores the matrix, H and the factor."""

    cdef SparseColumns rows  # Those of A from ``first_sparse`` on, on the movable entries.
    cdef WithoutPieces others
    cdef GroupEnvelopes groups
    cdef Deadline deadline
    cdef Py_ssize_t n_rows, size, n_movable, first_sparse
    cdef const Py_ssize_t* movable
    cdef const Py_ssize_t* every
    cdef double* slopes  # The caller writes into these two.
    cdef double* curvatures
    cdef double* factored  # The curvatures that the factor holds.
    cdef double factored_damping  # It is negative if there is no factor.
    cdef double* least_pivots
    cdef double* direction  # Of one group or tie. It is zero between its uses,
    cdef Py_ssize_t low, high  # and beyond this range.
    cdef bint has_hessian  # H is zero until it is set.
    cdef bint takes_row_curvatures  # Whether H is set by those, and not by its entries.
    cdef double product_operations  # Of one solution, and one product with H.

    def __init__(self, shape, WithoutPieces others, movable, Deadline deadline):
        """``movable`` lists those entries, in the order of the equations."""
        self.others = others
        self.groups = others.groups
        self.deadline = deadline
        self.n_rows, self.size = shape
        self.n_movable = len(movable)
        self.movable = self.keep_indices(movable, self.n_movable, self.size)
        self.every = self.keep_indices(np.arange(self.size), self.size, self.size)
        self.slopes = self.new_doubles(self.n_rows + self.size)
        self.curvatures = self.new_doubles(self.n_rows + self.size)
        self.factored = self.new_doubles(self.n_rows + self.size)
        self.factored_damping = -1
        self.least_pivots = self.new_doubles(self.size)
        self.direction = self.new_doubles(self.size)
        self.low = self.size

    cdef int set_hessian(
        self, Py_ssize_t count, const double* entries, Py_ssize_t stride
    ) except -1 nogil:
        """H on the first ``count`` entries. Its row j starts at ``entries + j * stride``."""

    cdef void set_row_curvatures(self, const double* curvatures) noexcept nogil:
        """H is ``X' diag(curvatures) X``."""

    cdef void add_hessian_times(self, const double* vector, double* target) noexcept nogil:
        """Both have all the entries."""

    cdef void solve(self, double* vector) noexcept nogil:
        """Replace the right-hand side by the solution."""

    cdef bint update_factor(self, Py_ssize_t changes) noexcept nogil:
        """By so many changes of curvature. False if a new factor is needed."""
        return False

    cdef bint renew_factor(self, double damping) except -1 nogil:
        """It also sets the ``least_pivots``. False if that fails, or the time is up."""

    cdef void add_row(self, Py_ssize_t begin, Py_ssize_t end, double factor) noexcept nogil:
        """Add to the matrix a multiple of the outer product of these entries of ``rows``."""

    cdef void add_direction(self, Py_ssize_t low, Py_ssize_t high, double factor) noexcept nogil:
        """The same for ``direction[low:high]``."""

    cdef inline void forget_factor(self) noexcept nogil:
        self.factored_damping = -1

    cdef bint factorize(self, double damping) except -1 nogil:
        """False if that fails, or the time is up."""
        if damping == self.factored_damping and self.keep_factor():
            return True
        self.forget_factor()
        if not self.renew_factor(damping):
            return False
        memcpy(self.factored, self.curvatures, (self.n_rows + self.size) * sizeof(double))
        self.factored_damping = damping
        self.others.sorted_norms.has_new_ties = False
        return True

    cdef bint keep_factor(self) noexcept nogil:
        """The part without pieces changes in every step. It is kept while it drifts little."""
        cdef Py_ssize_t i, changes = 0
        if self.others.sorted_norms.has_new_ties:
            return False
        for i in range(self.others.first, self.others.end):
            if fabs(self.curvatures[i] - self.factored[i]) > MOST_DRIFT * self.factored[i]:
                return False
        for i in range(self.n_rows + self.size):
            changes += self.change_of(i) != 0
        return changes == 0 or self.update_factor(changes)

    cdef inline double change_of(self, Py_ssize_t element) noexcept nogil:
        """That of its curvature, unless its term has no pieces."""
        if self.others.first <= element < self.others.end:
            return 0.0
        return self.curvatures[element] - self.factored[element]

    cdef int add_sparse_rows(self) except -1 nogil:
        cdef Py_ssize_t i, k, begin, end
        for i in range(self.first_sparse, self.n_rows):
            if self.curvatures[i] > 0:
                begin = self.start_of(i)
                end = self.start_of(i + 1)
                self.add_row(begin, end, self.curvatures[i])
                if self.deadline.spend((end - begin) * (end - begin)):
                    return 0
        for k in range(self.groups.count):
            if not self.groups.is_on_kink(k, self.curvatures):
                self.flatten_along_slopes(k)
        for k in range(self.others.sorted_norms.tie_count):
            self.flatten_along_signs(k)
        return 0

    cdef void flatten_along_slopes(self, Py_ssize_t group) noexcept nogil:
        """Take out the curvature that its rows gave a group along its own direction."""
        cdef Py_ssize_t first = self.groups.starts[group], end = self.groups.starts[group + 1]
        cdef double weight = self.groups.weight[group]
        for i in range(first, end):
            self.extend_direction(i, self.slopes[i])
        self.take_out_direction(self.curvatures[first] / (weight * weight))

    cdef void flatten_along_signs(self, Py_ssize_t tie) noexcept nogil:
        """The same for elements that a sorted norm ties, along the move that keeps them tied."""
        cdef const Size* tied = self.others.sorted_norms.tied
        cdef const Py_ssize_t* starts = self.others.sorted_norms.tie_starts + tie
        for k in range(starts[0], starts[1]):
            self.extend_direction(tied[k].element, tied[k].sign)
        self.take_out_direction(self.curvatures[tied[starts[0]].element] / (starts[1] - starts[0]))

    cdef inline void extend_direction(self, Py_ssize_t i, double factor) noexcept nogil:
        """By a multiple of row i of A."""
        cdef Py_ssize_t a, k
        for a in range(self.start_of(i), self.start_of(i + 1)):
            k = self.rows.rows[a]
            self.direction[k] += factor * self.rows.values[a]
            self.low = min(self.low, k)
            self.high = max(self.high, k + 1)

    cdef void take_out_direction(self, double curvature) noexcept nogil:
        if self.low < self.high:
            self.add_direction(self.low, self.high, -curvature)
            clear(self.high - self.low, self.direction + self.low)
        self.low = self.size
        self.high = 0

    cdef inline Py_ssize_t start_of(self, Py_ssize_t i) noexcept nogil:
        """Where row i of A begins among the sparse rows' entries."""
        return self.rows.starts[i - self.first_sparse]
