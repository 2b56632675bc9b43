# The screening bound.
#
# Let u(t) be the loss's multipliers along a stretch of a path, and c(t) the chord between their
# two ends. By the Cauchy-Schwarz inequality, each column x of the design has
#
#     |x @ u(t) - x @ c(t)| <= length(x) * distance(u(t), c(t)).
#
# x @ c(t) is linear in t, and so are the column's dual bounds. A column with more slack than the
# right-hand side at both ends therefore meets its KKT condition along the whole stretch.


@cython.final
cdef class Chords:
    """The ``residuals`` at each ``t``. Their squared lengths weigh each row by ``metric``.

    A violation at a vertex counts if it is more than its ``floor``, and more than its
    ``rounding`` times the length of the column.
    """

    cdef Storage storage
    cdef Py_ssize_t count, rows
    cdef const double* t
    cdef const double* residuals
    cdef const double* metric
    cdef const double* rounding
    cdef const double* floor
    cdef double* distances  # From the chord of the span with each middle, or NaN until needed.
    cdef double* slacks  # Of one column, at the vertices where it is known.
    cdef Py_ssize_t* ends  # Of the spans that are still to be cleared.

    def __init__(self, t, residuals, metric, rounding, floor):
        cdef Py_ssize_t k
        self.storage = Storage()
        self.count = len(t)
        self.rows = len(metric)
        require(self.count >= 2, "an edge to screen")
        self.t = <double*> self.storage.given(t, np.float64, (self.count,))
        shape = (self.count, self.rows)
        self.residuals = <double*> self.storage.given(residuals, np.float64, shape)
        self.metric = <double*> self.storage.given(metric, np.float64, (self.rows,))
        self.rounding = <double*> self.storage.given(rounding, np.float64, (self.count,))
        self.floor = <double*> self.storage.given(floor, np.float64, (self.count,))
        self.distances = self.storage.new_doubles(self.count)
        self.slacks = self.storage.new_doubles(self.count)
        self.ends = self.storage.new_indices(self.count)
        for k in range(self.count):
            self.distances[k] = NAN

    def find_violations(
        self, Columns columns not None, lengths, dual_bounds, start_slacks, end_slacks,
        double[::1] violations,
    ):
        """Lower each entry of ``violations`` to where its column first leaves its dual bounds.

        That is the last vertex before, plus half the share of the next edge, so that it is never
        rounded up. The rows of ``dual_bounds`` are low, its rate, high and its rate.
        """
        cdef Py_ssize_t j, width = columns.n_columns
        require(columns.n_rows == self.rows, "a residual for each row")
        require(violations.shape[0] == width, "a violation for each column")
        cdef double* length = <double*> self.storage.given(lengths, np.float64, (width,))
        cdef double* bounds = <double*> self.storage.given(dual_bounds, np.float64, (4, width))
        cdef double* starts = <double*> self.storage.given(start_slacks, np.float64, (width,))
        cdef double* ends = <double*> self.storage.given(end_slacks, np.float64, (width,))
        cdef double distance = self.distance(0, self.count - 1) if self.count > 2 else 0
        with nogil:
            for j in range(width):
                if min(starts[j], ends[j]) >= length[j] * distance:
                    continue
                self.slacks[0] = starts[j]
                self.slacks[self.count - 1] = ends[j]
                violations[j] = self.bisect(
                    columns, j, length[j], Affine(bounds[j], bounds[width + j]),
                    Affine(bounds[2 * width + j], bounds[3 * width + j]), violations[j],
                )

    cdef double bisect(
        self, Columns columns, Py_ssize_t j, double length, Affine low, Affine high, double found
    ) noexcept nogil:
        """The first violation of a column, or the one ``found`` already if that is earlier."""
        cdef Py_ssize_t last, middle, first = 0, depth = 0
        cdef double room, output, t
        self.ends[0] = self.count - 1
        while depth >= 0 and first < found:
            last = self.ends[depth]
            middle = (first + last) // 2
            room = min(self.slacks[first], self.slacks[last])
            if middle > first and room < length * self.distance(first, last):
                output = columns.dot(j, self.residuals + middle * self.rows)
                t = self.t[middle]
                self.slacks[middle] = min(
                    output - (low.constant + low.rate * t), high.constant + high.rate * t - output
                )
                depth += 1
                self.ends[depth] = middle
            else:
                if self.slacks[last] < -max(self.rounding[last] * length, self.floor[last]):
                    room = max(self.slacks[first], 0.0)
                    found = min(found, first + 0.5 * room / (room - self.slacks[last]))
                first = last
                depth -= 1
        return found

    cdef double distance(self, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
        """The residual's greatest distance from the point of its chord that has the same t."""
        cdef Py_ssize_t k, middle = (first + last) // 2
        cdef double share, square, worst = 0, span = self.t[last] - self.t[first]
        if isnan(self.distances[middle]):
            for k in range(first + 1, last):
                share = (self.t[k] - self.t[first]) / span if span != 0 else 0
                square = squared_distance(
                    self.rows, self.metric, self.residuals + first * self.rows,
                    self.residuals + last * self.rows, share, self.residuals + k * self.rows,
                )
                worst = max(worst, square)
            self.distances[middle] = sqrt(worst)
        return self.distances[middle]
