# The sorted L1 norm, which is linear while the coefficients keep their signs and their ranks.
#
# Row k is the weighted size at rank k less that at the next rank. It must not be negative, and its
# slope is the sum of the sequence up to k. The rows in the basis tie their ranks into clusters.
#
# crossings.pxi changes the ranking where an edge would make a row negative.
#
# The differences of a cluster's multipliers are the pulls on its members. The point is optimal for
# every ranking if no set of members pulls harder than the slopes allow. So the members are ranked
# by their pulls, which moves no point, and the pivots go on if a row's slope is then exceeded.

cdef double EXCESS_SHARE = 0.01  # Of the tolerance. A multiplier may exceed its slope by so much.


cdef struct Member:
    Py_ssize_t entry
    double factor  # It times the entry is the weighted size.
    double pull
    Py_ssize_t rank  # Before the sorting.


@cython.final
cdef class Ranking(Storage):
    """It rewrites its rows of the program's matrix, which are ``count`` from the ``first`` on."""

    cdef Terms terms
    cdef Pivots pivots
    cdef double* matrix  # By columns.
    cdef Py_ssize_t first, count
    cdef Member* members  # By rank.
    cdef Member* sorted  # The same, with each cluster in the order of its pulls.
    cdef Py_ssize_t* places  # Of each row in the basis, or FREE.
    cdef double* moves  # The new edge of each rank.

    def __init__(self, Terms terms, Pivots pivots, program, start):
        self.terms = terms
        self.pivots = pivots
        self.matrix = <double*> self.keep(program.matrix.T)
        self.first = program.first_ranked
        weights = program.ranked_weights
        self.count = np.count_nonzero(weights)
        if program.matrix.shape != (terms.n, terms.size) or self.first + self.count > terms.n:
            raise ValueError("The ranked rows must be among the terms.")
        self.members = <Member*> self.new_zeros(self.count, sizeof(Member))
        self.sorted = <Member*> self.new_zeros(self.count, sizeof(Member))
        self.places = self.new_indices(self.count)
        self.moves = self.new_doubles(self.count * terms.size)
        ranked = np.lexsort([-weights * np.abs(start), weights == 0])
        for k in range(self.count):
            self.members[k].entry = ranked[k]
            self.members[k].factor = np.copysign(weights[ranked[k]], start[ranked[k]])
            self.places[k] = FREE
        for k in range(self.count):
            terms.kinks[self.first + k] = terms.shifts[self.first + k] = 0  # Its ties are exact.
        program.matrix[self.first : self.first + self.count] = 0
        self.write_rows(0, self.count, 1.0)

    cdef bint improve(self, const double* multipliers, double tol) noexcept nogil:
        """From those of the basis. Returns whether a new ranking has an edge that falls."""
        cdef Py_ssize_t k, term, end, start = 0
        cdef bint has_changed = False
        for k in range(self.count):
            self.places[k] = FREE
        for k in range(self.terms.size):
            term = self.terms.basis[k]
            if self.first <= term < self.first + self.count:
                self.places[term - self.first] = k
        while start < self.count:
            end = start + 1
            while end < self.count and self.places[end - 1] != FREE:
                end += 1
            if self.is_cluster_unstable(start, end, multipliers, tol):
                self.adopt_sorted(start, end)
                has_changed = True
            start = end
        if has_changed:
            self.pivots.updates += 1
            self.terms.find_multipliers()
        return has_changed

    cdef bint is_cluster_unstable(
        self, Py_ssize_t start, Py_ssize_t end, const double* multipliers, double tol
    ) noexcept nogil:
        """The last cluster is at zero if its last row is in the basis. Signs may change there."""
        cdef Py_ssize_t k
        cdef const double* slopes = self.terms.high + self.first
        cdef double before = slopes[start - 1] if start > 0 else 0.0
        cdef double multiplier, total = before
        cdef bint is_zero = self.places[end - 1] != FREE
        for k in range(start, end):
            multiplier = slopes[k] if self.places[k] == FREE else multipliers[self.places[k]]
            self.sorted[k] = self.members[k]
            self.sorted[k].rank = k
            self.sorted[k].pull = multiplier - before
            if is_zero and multiplier < before:
                self.sorted[k].pull *= -1
                self.sorted[k].factor *= -1
            before = multiplier
        qsort(self.sorted + start, end - start, sizeof(Member), harder_pull_first)
        for k in range(start, end if is_zero else end - 1):
            total += self.sorted[k].pull
            if total > (1 + EXCESS_SHARE * tol) * slopes[k]:
                return True
        return False

    cdef void adopt_sorted(self, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
        """The edge of a row raises all the sizes up to its rank, so the new edges are sums too."""
        cdef Py_ssize_t k, rank, size = self.terms.size
        cdef double sign
        cdef double* move
        cdef double* row
        for k in range(start, end):
            rank = self.sorted[k].rank
            sign = self.sorted[k].factor / self.members[rank].factor
            move = self.moves + k * size
            memset(move, 0, size * sizeof(double))
            if self.places[rank] != FREE:
                axpy(size, sign, self.pivots.edge(self.places[rank]), move)
            if rank > start:
                axpy(size, -sign, self.pivots.edge(self.places[rank - 1]), move)
            if k > start:
                axpy(size, 1.0, move - size, move)
        self.write_rows(start, end, 0.0)
        for k in range(start, end):
            self.members[k] = self.sorted[k]
        self.write_rows(start, end, 1.0)
        for k in range(start, end):
            if self.places[k] != FREE:
                copy(size, self.moves + k * size, self.pivots.edge(self.places[k]))
                row = self.pivots.basis_rows + self.places[k] * size
                memset(row, 0, size * sizeof(double))
                self.write_row(k, 1.0, row, 1)

    cdef void write_rows(self, Py_ssize_t start, Py_ssize_t end, double scale) noexcept nogil:
        """Those of the program in which these ranks appear. A scale of 0 clears them."""
        cdef Py_ssize_t k
        for k in range(max(start - 1, 0), end):
            self.write_row(k, scale, self.matrix + self.first + k, self.terms.n)

    cdef void write_row(
        self, Py_ssize_t k, double scale, double* row, Py_ssize_t stride
    ) noexcept nogil:
        row[self.members[k].entry * stride] = scale * self.members[k].factor
        if k + 1 < self.count:
            row[self.members[k + 1].entry * stride] = -scale * self.members[k + 1].factor


cdef int harder_pull_first(const void* first, const void* second) noexcept nogil:
    cdef double a = (<const Member*> first).pull, b = (<const Member*> second).pull
    return (a < b) - (a > b)
