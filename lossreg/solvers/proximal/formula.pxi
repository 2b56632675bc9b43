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
    cdef Point* points  # h at each entry's last root, where its next search starts.
    cdef Point* breaks  # h at the last break or bound that each entry has tested.
    cdef double* curvatures  # Those of the formula's terms, at the last result.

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
        self.points = <Point*> self.new_zeros(self.size, sizeof(Point))
        self.breaks = <Point*> self.new_zeros(self.size, sizeof(Point))
        self.curvatures = self.new_doubles(self.size)
        cdef const Py_ssize_t* places = self.keep_indices(entries, len(links), self.size)
        cdef const double[:, :] table = links
        cdef Py_ssize_t i
        for i in range(len(links)):
            self.links[places[i]] = Link(i, table[i, 0], table[i, 1], table[i, 2], table[i, 3])
            self.points[places[i]] = formula.at(i, table[i, 2], table[i, 2])
            self.breaks[places[i]] = self.points[places[i]]

    cdef void set_lam(self, double lam) noexcept nogil:
        Operator.set_lam(self, lam)
        self.factor = self.fixed_factor + lam * self.varying_factor

    cdef void apply(self, const double* pull, double* x) noexcept nogil:
        """The result is on the first piece at whose end the objective no longer falls."""
        cdef Py_ssize_t j
        cdef const Piece* piece
        cdef double root, start, end
        for j in range(self.size):
            piece = self.pieces + j * self.length
            start = self.lower[j]
            while piece.end < self.upper[j]:
                if piece.end > start and self.slope_at(j, piece, piece.end) >= pull[j]:
                    break
                start = max(start, piece.end)
                piece += 1
            end = min(piece.end, self.upper[j])
            self.curvatures[j] = 0.0
            if start > -INFINITY and self.slope_at(j, piece, start) >= pull[j]:
                root = start
            else:
                root = self.least_on(j, piece, pull[j])
            x[j] = min(max(root, start), end)
            self.rates[j] = 0.0
            if start < root < self.upper[j]:
                self.rates[j] = 1 / (piece.curvature + self.stiffness[j] + self.curvatures[j])

    cdef double curvature_at(self, Py_ssize_t j, double x) noexcept nogil:
        return piece_at(self, j, x).curvature + self.curvatures[j]

    cdef inline double rate(self, Py_ssize_t j) noexcept nogil:
        """The slope of an entry's term is this times that of h."""
        return self.factor * self.links[j].unit_weight * self.links[j].factor

    cdef double slope_at(self, Py_ssize_t j, const Piece* piece, double x) noexcept nogil:
        """Just above x, if this piece went on. It is the greatest pull whose result is x."""
        cdef const Link* link = self.links + j
        cdef double slope = (piece.curvature + self.stiffness[j]) * x + piece.slope
        cdef double rate = self.rate(j), z = link.factor * x - link.shift
        if rate == 0:
            return slope
        if self.breaks[j].z != z:
            self.breaks[j] = self.formula.at(link.row, z, link.inside)
        return slope + max(rate * self.breaks[j].left, rate * self.breaks[j].right)

    cdef double least_on(self, Py_ssize_t j, const Piece* piece, double pull) noexcept nogil:
        """An entry's result, if this piece went on for ever. It also sets the curvature there."""
        cdef const Link* link = self.links + j
        cdef double curvature = piece.curvature + self.stiffness[j], rate = self.rate(j)
        if rate == 0:
            return (pull - piece.slope) / curvature
        cdef double last = (self.points[j].z + link.shift) / link.factor
        cdef Point point = self.formula.root(
            link.row,
            (pull - piece.slope - curvature * last) / rate,
            curvature / (rate * link.factor),
            self.points[j],
            link.inside,
            DBL_EPSILON * fabs(link.factor),
        )
        if point.curvature < INFINITY:
            self.points[j] = point
        elif isfinite(point.z):  # The search needs the curvature beside the kink.
            self.points[j] = self.formula.at(link.row, point.z, link.inside)
        self.curvatures[j] = rate * link.factor * point.curvature
        return (point.z + link.shift) / link.factor
