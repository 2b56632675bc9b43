# The operator of a formula that has no pieces, such as a power or an entropy, in each entry.


cdef struct Link:
    # An entry's term is ``weight * h(factor * x - shift)``, where h is this row of the formula.
    Py_ssize_t row
    double factor
    double shift
    double inside  # A point of the domain of h.
    double unit_weight


@cython.final
cdef class Formula(Operator):
    """Row i of the formula belongs to the entry ``entries[i]``, and no entry has two.

    The weights are multiplied by ``factors[0] + lam * factors[1]``.
    """

    cdef Univariate formula
    cdef Link* links
    cdef double fixed_factor, varying_factor, factor
    cdef double* last  # The last result, from which each search starts.
    cdef double* curvatures  # Those of the formula's terms there.

    def __init__(
        self, tables, lower, upper, Univariate formula not None, entries, links, factors
    ):
        """``links`` has a row for each of the formula: its factor, shift, inside and weight."""
        Operator.__init__(self, tables, lower, upper)
        if formula.numbers.shape[0] not in (1, len(entries)):
            raise ValueError("The formula has numbers for another count of rows.")
        self.has_flat_faces = False
        self.formula = formula
        self.fixed_factor, self.varying_factor = factors
        self.links = <Link*> self.new_zeros(self.size, sizeof(Link))
        self.last = self.new_doubles(self.size)
        self.curvatures = self.new_doubles(self.size)
        cdef const Py_ssize_t* places = self.keep_indices(entries, len(links), self.size)
        cdef const double[:, :] table = links
        cdef Py_ssize_t i
        for i in range(len(links)):
            self.links[places[i]] = Link(i, table[i, 0], table[i, 1], table[i, 2], table[i, 3])

    cdef void set_lam(self, double lam) noexcept nogil:
        Operator.set_lam(self, lam)
        self.factor = self.fixed_factor + lam * self.varying_factor

    cdef void apply(self, const double* pull, double* x) noexcept nogil:
        """The result is on the first piece whose own minimizer is not beyond its end."""
        cdef Py_ssize_t j
        cdef const Piece* piece
        cdef double root, start
        for j in range(self.size):
            piece = self.pieces + j * self.length
            start = self.lower[j]
            root = self.least_on(j, piece, pull[j])
            while root > piece.end:
                start = max(start, piece.end)
                piece += 1
                root = self.least_on(j, piece, pull[j])
            x[j] = self.last[j] = min(max(root, start), self.upper[j])
            self.rates[j] = 0.0
            if start < root < self.upper[j]:
                self.rates[j] = 1 / (piece.curvature + self.stiffness[j] + self.curvatures[j])

    cdef double curvature_at(self, Py_ssize_t j, double x) noexcept nogil:
        return piece_at(self, j, x).curvature + self.curvatures[j]

    cdef double least_on(self, Py_ssize_t j, const Piece* piece, double pull) noexcept nogil:
        """An entry's result, if this piece went on for ever. It also sets the curvature there."""
        cdef const Link* link = self.links + j
        cdef double curvature = piece.curvature + self.stiffness[j]
        cdef double rate = self.factor * link.unit_weight * link.factor
        self.curvatures[j] = 0.0
        if rate == 0:
            return (pull - piece.slope) / curvature
        cdef Point point = self.formula.root(
            link.row,
            (pull - piece.slope - curvature * self.last[j]) / rate,
            curvature / (rate * link.factor),
            link.factor * self.last[j] - link.shift,
            link.inside,
            DBL_EPSILON * fabs(link.factor),
        )
        self.curvatures[j] = rate * link.factor * point.curvature
        return (point.z + link.shift) / link.factor
