# The equations for least squares: an updated Cholesky factor of the active columns' Gram matrix.
#
# A column that depends on the active ones cannot join the factor. It stays the driver while the
# path jumps along the dependence, until some coefficient leaves and makes room for it.

cdef double SUSPECT = 1e-6  # If a smaller share of a column is new, its rate may be noise.
cdef double UNINVOLVED = 1e-7  # A column with a smaller part in a dependence is not in it.
cdef double LONGEST_SLIDE = 1e-4  # How far refinement may move a vertex, as a share of t.
cdef int MOST_CORRECTIONS = 6


cdef class CholeskySystem(System):
    """The abstract base. R'R is the Gram matrix of the columns ``order``, with ridge terms."""

    cdef Cholesky factor
    cdef double dependent  # If a smaller share of a column's square is new, none of it is.
    cdef double* rates  # R^-T (the rates of the free slopes), which is half of a direction.
    cdef double* work

    def __init__(self, Elements elements, int heading, double noise, Deadline deadline):
        System.__init__(self, elements, heading, noise, deadline)
        self.rates = self.storage.new_doubles(elements.coefs + 1)
        self.work = self.storage.new_doubles(elements.coefs + 1)

    cdef double square(self, Py_ssize_t e) noexcept nogil:
        """The diagonal entry of the Gram matrix."""

    cdef double project(self, Py_ssize_t e, double ridge) noexcept nogil:
        """Put R^-T (the Gram column of e) in ``work``, and return the Schur complement."""

    cdef void find_speeds(self) noexcept nogil:
        """Set the speeds, which are all zero so far, along an edge that is no jump."""

    cdef double rate_terms(self, Py_ssize_t e, double share) noexcept nogil:
        """The size of the terms in the rate of a column of which this share is new."""

    cdef void restore_point(self) noexcept nogil:
        """Recompute the outputs, and move the factorized coefficients on to their lines."""

    def factorize(self):
        cdef Py_ssize_t e, segment
        cdef bint is_definite = True
        self.factor = Cholesky(self.capacity_for(0))
        with nogil:
            for e in range(self.elements.coefs):
                segment = self.elements.segment[e]
                if is_definite and not is_pinned(segment) and e != self.elements.driver.element:
                    self.make_room()
                    spend(self.deadline, self.elements.size * self.factor.size)
                    is_definite = self.append(e, segment, 0) > 0
        if not is_definite:
            raise np.linalg.LinAlgError

    def inherit(self, CholeskySystem previous not None, places):
        require(previous.factor.size <= self.elements.coefs, "the factor's columns")
        self.copy_order(previous, 0, previous.factor.size, places)
        self.factor = previous.factor
        memcpy(self.rates, previous.rates, self.factor.size * sizeof(double))

    cdef int make_room(self) except -1 nogil:
        if self.factor.size == self.factor.capacity:
            with gil:
                self.factor.reserve(self.capacity_for(self.factor.size))
        return 0

    cdef int find_direction(self) except -1 nogil:
        self.make_room()
        clear(self.elements.size, self.elements.speed.input)
        clear(self.elements.size, self.elements.speed.output)
        cdef Py_ssize_t k, driver = self.elements.driver.element
        if driver == NOBODY:
            self.elements.dt = self.heading
            self.find_speeds()
        else:
            self.elements.dt = 0
            self.find_jump(driver)
            self.keep_on_line(driver)
        for k in range(self.factor.size):
            self.keep_on_line(self.order[k])
        return True

    cdef void find_jump(self, Py_ssize_t driver) noexcept nogil:
        """Trade the active columns for the one that depends on them. The fit stays as it is."""
        cdef Py_ssize_t k
        cdef double heading = self.elements.driver.heading
        self.project(driver, 0)
        self.factor.solve_back(self.work)
        self.direction_size = 1 + l1_norm(self.factor.size, self.work)
        self.elements.speed.input[driver] = heading
        for k in range(self.factor.size):
            if fabs(self.work[k]) > UNINVOLVED * self.direction_size:
                self.elements.speed.input[self.order[k]] = -heading * self.work[k]

    cdef inline void keep_on_line(self, Py_ssize_t e) noexcept nogil:
        cdef Line line = self.elements.line(e)
        cdef Pair speed = self.elements.speed
        speed.output[e] = line.rate * self.elements.dt - line.on_input * speed.input[e]

    cdef bint pivot(self, Event event, Py_ssize_t segment) noexcept nogil:
        if is_pinned(segment):
            self.leave(event.element)
            return True
        return self.enter(event, segment)

    cdef void leave(self, Py_ssize_t e) noexcept nogil:
        cdef Py_ssize_t k, position = 0, driver = self.elements.driver.element
        if e == driver:
            self.elements.driver.element = NOBODY
            return
        while self.order[position] != e:
            position += 1
        self.factor.delete(position, self.rates)
        for k in range(position, self.factor.size):
            self.order[k] = self.order[k + 1]
        if driver != NOBODY and self.append(driver, self.elements.segment[driver], self.dependent):
            self.elements.driver.element = NOBODY

    cdef bint enter(self, Event event, Py_ssize_t segment) noexcept nogil:
        cdef Py_ssize_t e = event.element, count = self.factor.size
        cdef double spread, share = self.append(e, segment, self.dependent)
        if share < SUSPECT:
            self.factor.size = count
            self.factor.solve_back(self.work)
            spread = 1 + l1_norm(count, self.work)
            if self.elements.approach(e, event.heading) <= (
                self.noise * spread * self.rate_terms(e, share)
            ):
                return False
        if share > 0:
            self.factor.size = count + 1
        else:
            self.elements.driver = Driver(e, event.heading, self.elements.segment[e])
        return True

    cdef double append(self, Py_ssize_t e, Py_ssize_t segment, double least) noexcept nogil:
        """Add a column, and return the share of its square that is new. Up to ``least``, that is
        zero and nothing is added.
        """
        cdef Py_ssize_t count = self.factor.size
        cdef Line line = self.elements.line_of(e, segment)
        cdef double square = self.square(e) - line.on_input
        cdef double remainder = self.project(e, -line.on_input)
        if not remainder > least * square:
            return 0
        self.rates[count] = (line.rate - dot(count, self.work, self.rates)) / sqrt(remainder)
        self.order[count] = e
        self.factor.append(self.work, remainder)
        return remainder / square

    cdef void refine(self, Py_ssize_t turned) noexcept nogil:
        """A coefficient that has just entered is held, and the point slides until it is due."""
        cdef Py_ssize_t count = self.factor.size
        if count == 0 or self.order[count - 1] != turned:
            self.restore_point()
            return
        self.factor.size = count - 1
        self.restore_point()
        self.factor.size = count
        cdef Line line = self.elements.line(turned)
        cdef double off = off_line(line, self.elements.point, turned, self.elements.t)
        cdef double step = -off / turn_from(line, self.elements.speed, turned, self.elements.dt)
        if self.elements.dt != 0 and fabs(step) <= LONGEST_SLIDE * self.elements.t:
            self.elements.move(step)


@cython.final
cdef class GramSystem(CholeskySystem):
    """It sees only the coefficients, whose outputs are ``at_zero - gram @ inputs``.

    That is quick, but its rounding error grows with the square of the columns' condition number.
    """

    cdef DenseColumns gram
    cdef const double* at_zero
    cdef Py_ssize_t* listed

    def __init__(
        self, Elements elements, int heading, double noise, Deadline deadline,
        DenseColumns gram not None, at_zero,
    ):
        CholeskySystem.__init__(self, elements, heading, noise, deadline)
        require(gram.n_rows == gram.n_columns == elements.size, "a Gram matrix of all elements")
        require(elements.size == elements.coefs, "coefficients alone with a Gram matrix")
        self.gram = gram
        self.at_zero = <double*> self.storage.given(at_zero, np.float64, (elements.size,))
        self.listed = self.storage.new_indices(elements.size + 1)
        self.dependent = 3e-14

    cdef double square(self, Py_ssize_t e) noexcept nogil:
        return self.gram.values[e * self.gram.n_rows + e]

    cdef double project(self, Py_ssize_t e, double ridge) noexcept nogil:
        cdef const double* column = self.gram.values + e * self.gram.n_rows
        cdef Py_ssize_t k
        for k in range(self.factor.size):
            self.work[k] = column[self.order[k]]
        return self.factor.project(self.work, column[e] + ridge)

    cdef void find_speeds(self) noexcept nogil:
        cdef Py_ssize_t k, e, pinned = 0, count = self.factor.size
        cdef Pair speed = self.elements.speed
        memcpy(self.work, self.rates, count * sizeof(double))
        self.factor.solve_back(self.work)
        self.direction_size = l1_norm(count, self.work)
        for k in range(count):
            speed.input[self.order[k]] = -self.heading * self.work[k]
        if 2 * count < self.elements.size:  # Read whichever columns of the matrix are fewer.
            self.gram.add_each(count, self.order, speed.input, -1, speed.output)
            return
        for e in range(self.elements.size):
            self.listed[pinned] = e
            pinned += is_pinned(self.elements.segment[e])
        self.gram.dot_each(pinned, self.listed, speed.input, -1, speed.output)

    cdef double rate_terms(self, Py_ssize_t e, double share) noexcept nogil:
        return self.direction_size * self.square(e)

    cdef void restore_point(self) noexcept nogil:
        cdef Py_ssize_t k, e
        cdef Pair point = self.elements.point
        self.recompute_outputs()
        for k in range(self.factor.size):
            e = self.order[k]
            self.work[k] = off_line(self.elements.line(e), point, e, self.elements.t)
        self.factor.solve(self.work)
        for k in range(self.factor.size):
            point.input[self.order[k]] += self.work[k]
        self.recompute_outputs()

    cdef void recompute_outputs(self) noexcept nogil:
        cdef Pair point = self.elements.point
        cdef Py_ssize_t count = list_nonzero(self.elements.size, point.input, self.listed)
        memcpy(point.output, self.at_zero, self.elements.size * sizeof(double))
        self.gram.add_each(count, self.listed, point.input, -1, point.output)


@cython.final
cdef class ResidualSystem(CholeskySystem):
    """Its rows are elements too, whose inputs are the weighted residuals.

    Every solve is corrected against the columns themselves (the corrected seminormal equations),
    and each correction is added to the residuals, which are never recomputed from its result. So
    rounding error grows only with the condition number, as it does with a QR decomposition.
    """

    cdef Columns columns
    cdef double* weights  # The curvature of each row.
    cdef Py_ssize_t* every  # The list of all coefficients.
    cdef double* targets  # The right-hand side of each factorized coefficient's equation.
    cdef double* errors
    cdef Pair change
    cdef Pair probe

    def __init__(
        self, Elements elements, int heading, double noise, Deadline deadline,
        Columns columns not None,
    ):
        CholeskySystem.__init__(self, elements, heading, noise, deadline)
        require_coupling(columns, elements)
        self.columns = columns
        self.weights = self.storage.new_doubles(columns.n_rows)
        axpy(columns.n_rows, -1, elements.shape.on_output + elements.coefs, self.weights)
        self.every = <Py_ssize_t*> self.storage.keep(np.arange(elements.coefs, dtype=np.intp))
        self.targets = self.storage.new_doubles(elements.coefs)
        self.errors = self.storage.new_doubles(elements.coefs)
        self.change = new_pair(self.storage, elements.size)
        self.probe = new_pair(self.storage, elements.size)
        self.dependent = 1e-24

    cdef double square(self, Py_ssize_t e) noexcept nogil:
        return self.columns.weighted_square(e, self.weights)

    cdef double project(self, Py_ssize_t e, double ridge) noexcept nogil:
        """The Schur complement is the squared residual of the column, after least squares."""
        cdef Py_ssize_t k, j, coefs = self.elements.coefs
        clear(self.elements.size, self.probe.input)
        clear(self.elements.size, self.probe.output)
        clear(self.factor.size, self.targets)
        self.columns.add(e, -1, self.probe.output + coefs)
        self.columns.add_weighted(e, -1, self.weights, self.probe.input + coefs)
        self.correct(self.probe)
        cdef double remainder = ridge
        remainder += dot(self.columns.n_rows, self.probe.input + coefs, self.probe.output + coefs)
        for k in range(self.factor.size):
            j = self.order[k]
            remainder -= self.elements.shape.on_input[j] * self.probe.input[j] ** 2
        return remainder

    cdef void find_speeds(self) noexcept nogil:
        cdef Py_ssize_t k, coefs = self.elements.coefs
        cdef Pair speed = self.elements.speed
        cdef const double* rates = self.elements.shape.rate
        for k in range(self.factor.size):
            self.targets[k] = rates[self.order[k]] * self.heading
        axpy(self.columns.n_rows, self.heading, rates + coefs, speed.input + coefs)
        self.correct(speed)
        self.columns.dot_each(coefs, self.every, speed.input + coefs, -1, speed.output)
        self.direction_size = self.elements.multiplier_size(speed.input) / self.elements.u_scale[0]

    cdef double rate_terms(self, Py_ssize_t e, double share) noexcept nogil:
        """Rounding in the fitted values reaches the rate only through what is new in the column."""
        cdef const double* speeds = self.elements.speed.input
        cdef double fitted = l1_norm(self.elements.coefs, speeds)
        return self.elements.multiplier_size(speeds) + sqrt(share) * fitted * self.square(e)

    cdef void restore_point(self) noexcept nogil:
        cdef Py_ssize_t k, e, coefs = self.elements.coefs
        cdef Pair point = self.elements.point
        cdef Segments* shape = &self.elements.shape
        cdef double t = self.elements.t
        clear(self.elements.size, point.output)
        for e in range(coefs):
            if point.input[e] != 0:
                self.columns.add(e, point.input[e], point.output + coefs)
        for e in range(coefs, self.elements.size):
            point.input[e] = shape.constant[e] + shape.rate[e] * t
            point.input[e] -= shape.on_output[e] * point.output[e]
        for k in range(self.factor.size):
            self.targets[k] = shape.constant[self.order[k]] + shape.rate[self.order[k]] * t
        self.correct(point)
        self.columns.dot_each(coefs, self.every, point.input + coefs, -1, point.output)

    cdef void correct(self, Pair values) noexcept nogil:
        """Move the factorized coefficients, and the rows with them, until they meet the targets.

        ``work`` becomes R times their whole move.
        """
        cdef Py_ssize_t k, count = self.factor.size
        cdef Py_ssize_t coefs = self.elements.coefs, rows = self.columns.n_rows
        cdef double* fitted = self.change.output + coefs
        clear(count, self.work)
        for _ in range(MOST_CORRECTIONS):
            if not self.misses_targets(values):
                return
            self.factor.solve_forward(self.errors)
            axpy(count, 1, self.errors, self.work)
            self.factor.solve_back(self.errors)
            for k in range(count):
                self.change.input[self.order[k]] = self.errors[k]
                values.input[self.order[k]] += self.errors[k]
            clear(rows, fitted)
            self.columns.add_each(count, self.order, self.change.input, 1, fitted)
            axpy(rows, 1, fitted, values.output + coefs)
            weighted_axpy(rows, 1, self.weights, fitted, values.input + coefs)

    cdef bint misses_targets(self, Pair values) noexcept nogil:
        """Fill in the errors, and return whether one is more than the rounding of its terms."""
        cdef Py_ssize_t k, e
        cdef double ridge, terms = self.elements.multiplier_size(values.input)
        cdef bint misses = False
        self.columns.dot_each(
            self.factor.size, self.order, values.input + self.elements.coefs, -1, values.output
        )
        for k in range(self.factor.size):
            e = self.order[k]
            ridge = self.elements.shape.on_input[e] * values.input[e]
            self.errors[k] = ridge + values.output[e] - self.targets[k]
            misses |= fabs(self.errors[k]) > 2 * DBL_EPSILON * (terms + fabs(ridge))
        return misses
