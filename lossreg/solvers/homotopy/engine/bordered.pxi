# The equations for any loss: the updated inverse of a bordered KKT system.
#
# An element with a slot has its input as an unknown, and its line as an equation. Unknown 0 is t.
# Equation 0 says that the driver moves off the line that it has just left. So the direction is
# column 0 of the inverse, a jump is a direction in which t is constant, and an event replaces a
# single equation.

from lossreg.solvers.homotopy.engine.inverse import scaled_inverse

# A residual of this size, relative to its equation's terms, needs no refinement.
cdef double ACCURATE = 1e-13, ACCURATE_WITH_CARE = 1e-17
cdef double USABLE = 1e-11  # What refinement must reach, or else the inverse is computed afresh.
cdef double LEAST_TERMS = 1e-2  # An equation's terms count as at least this share of the direction.
cdef double NEAR_VERTEX = 1e-6  # How far refinement may move along an edge, relative to the point.
cdef double CANCELLED = 1e-6  # If refinement leaves this share of a direction, nothing is left.
cdef int REFINEMENTS = 3


@cython.final
cdef class BorderedSystem(System):
    cdef Elimination elimination
    cdef double accuracy
    cdef Py_ssize_t count, capacity
    cdef double[:, ::1] inverse
    cdef Line former  # The line of equation 0.
    cdef Pair probe
    cdef double outer_terms, inner_terms  # The size of each side's inputs along the direction.
    # The others have an entry for each unknown.
    cdef double* direction
    cdef double* correction
    cdef double* residual
    cdef double* error  # A bound on the error in each equation of the direction.
    cdef double* transfer
    cdef double* column
    cdef double* product

    def __init__(
        self, Elements elements, int heading, double noise, Deadline deadline,
        Coupling coupling not None, bint is_careful,
    ):
        System.__init__(self, elements, heading, noise, deadline)
        self.elimination = Elimination(elements, coupling, is_careful)
        self.accuracy = ACCURATE_WITH_CARE if is_careful else ACCURATE
        self.probe = new_pair(self.storage, elements.size)
        self.direction = self.storage.new_doubles(elements.size + 2)
        self.correction = self.storage.new_doubles(elements.size + 2)
        self.residual = self.storage.new_doubles(elements.size + 2)
        self.error = self.storage.new_doubles(elements.size + 2)
        self.transfer = self.storage.new_doubles(elements.size + 2)
        self.column = self.storage.new_doubles(elements.size + 2)
        self.product = self.storage.new_doubles(elements.size + 2)

    def factorize(self):
        cdef Py_ssize_t e, k
        cdef Driver driver = self.elements.driver
        self.former = Line(0, 0, 0, -self.heading)
        if driver.element != NOBODY:
            self.former = self.elements.line_of(driver.element, driver.former_segment)
        self.count = 1
        for e in range(self.elements.size):
            if e == driver.element or not self.elimination.can_eliminate(e):
                self.order[self.count] = e
                self.count += 1
        self.assign_slots()
        matrix = np.empty((self.count, self.count), order="F")
        sizes = np.empty(self.count - 1)
        cdef double[::1, :] entries = matrix
        cdef double[::1] scales = sizes
        with nogil:
            for k in range(1, self.count):
                scales[k - 1] = self.elements.input_scale(self.order[k])
            for k in range(self.count):
                spend(self.deadline, self.elements.size * self.count)
                self.fill_column(k, &entries[0, k])
        self.load(scaled_inverse(matrix, sizes))

    def inherit(self, BorderedSystem previous not None, places):
        if previous.elimination.rows_are_inner != self.elimination.rows_are_inner:
            return self.factorize()
        self.copy_order(previous, 1, previous.count, places)
        self.count = previous.count
        self.capacity = previous.capacity
        self.inverse = previous.inverse
        self.former = previous.former
        self.assign_slots()

    cdef void assign_slots(self) noexcept nogil:
        cdef Py_ssize_t e, k
        for e in range(self.elements.size):
            self.elimination.eliminate(e)
        for k in range(1, self.count):
            self.elimination.give_slot(self.order[k], k)

    cdef void fill_column(self, Py_ssize_t unknown, double* column) noexcept nogil:
        """The effect of one unknown on each equation."""
        cdef Py_ssize_t k
        cdef double dt = unknown == 0
        clear(self.elements.size, self.probe.input)
        if unknown > 0:
            self.probe.input[self.order[unknown]] = 1
        self.elimination.propagate(self.probe, dt, False)
        for k in range(self.count):
            column[k] = turn_from(self.equation(k), self.probe, self.owner(k), dt)

    cdef int load(self, inverse) except -1:
        """Copy an inverse to a table with room to grow."""
        self.capacity = self.capacity_for(self.count)
        table = np.empty((self.capacity, self.capacity))
        table[: self.count, : self.count] = inverse[: self.count, : self.count]
        self.inverse = table
        return 0

    cdef inline double* row(self, Py_ssize_t k) noexcept nogil:
        return &self.inverse[k, 0]

    cdef inline Py_ssize_t owner(self, Py_ssize_t k) noexcept nogil:
        """The element of an equation. Without a driver, any will do for equation 0."""
        return self.order[k] if k > 0 else max(self.elements.driver.element, 0)

    cdef inline Line equation(self, Py_ssize_t k) noexcept nogil:
        return self.elements.line(self.order[k]) if k > 0 else self.former

    cdef inline double output_terms(self, Py_ssize_t e) noexcept nogil:
        return self.outer_terms if self.elimination.is_inner(e) else self.inner_terms

    cdef void spread(self, const double* unknowns, Pair values) noexcept nogil:
        """The change in all inputs and outputs that a change in the unknowns brings."""
        cdef Py_ssize_t k
        clear(self.elements.size, values.input)
        for k in range(1, self.count):
            values.input[self.order[k]] = unknowns[k]
        self.elimination.propagate(values, unknowns[0], True)

    cdef void find_correction(self) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.count):
            self.correction[k] = -dot(self.count, self.row(k), self.residual)

    cdef void add_correction(self, Pair values) noexcept nogil:
        """Recomputing the values in place of this would bring back the error that it removes."""
        self.spread(self.correction, self.probe)
        axpy(self.elements.size, 1, self.probe.input, values.input)
        axpy(self.elements.size, 1, self.probe.output, values.output)

    cdef int find_direction(self) except -1 nogil:
        cdef Py_ssize_t k
        if self.count == self.capacity:
            with gil:
                self.load(self.inverse.base)
        for k in range(self.count):
            self.direction[k] = self.inverse[k, 0]
        self.spread(self.direction, self.elements.speed)
        cdef double worst = self.measure_direction()
        cdef double rough_size = self.direction_size
        for _ in range(REFINEMENTS):
            if worst <= self.accuracy:
                break
            self.find_correction()
            self.add_correction(self.elements.speed)
            axpy(self.count, 1, self.correction, self.direction)
            worst = self.measure_direction()
        if self.direction_size < CANCELLED * rough_size:  # Only t moves, and the rest was noise.
            clear(self.count - 1, self.direction + 1)
            self.spread(self.direction, self.elements.speed)
            worst = self.measure_direction()
        if not worst <= USABLE:
            return False
        self.orient_direction()
        for k in range(self.count):
            self.inverse[k, 0] = self.direction[k]
        if not fabs(self.elements.dt) > absolute_dot(self.count, self.row(0), self.error):
            self.elements.dt = 0
        return True

    cdef double measure_direction(self) noexcept nogil:
        """Find its size, its residuals and their error bounds. Returns the worst, relatively."""
        cdef Py_ssize_t k, e
        cdef Pair speed = self.elements.speed
        cdef Line line
        cdef double terms, usual, share, worst = 0, dt = self.direction[0]
        self.measure_size()
        for k in range(self.count):
            e = self.owner(k)
            line = self.equation(k)
            self.residual[k] = turn_from(line, speed, e, dt) - (k == 0)
            terms = fabs(line.on_input * speed.input[e]) + fabs(line.rate * dt)
            terms += fabs(line.on_output) * self.output_terms(e)
            self.error[k] = 2 * fabs(self.residual[k]) + self.noise * terms
            if self.residual[k] != 0:
                usual = fabs(line.on_input) * self.elements.input_scale(e)
                usual += fabs(line.on_output) * self.elements.output_scale(e)
                share = fabs(self.residual[k]) / (terms + LEAST_TERMS * self.direction_size * usual)
                if isnan(share):
                    return INFINITY
                worst = max(worst, share)
        return worst

    cdef void measure_size(self) noexcept nogil:
        cdef Py_ssize_t k, e, coefs = self.elements.coefs, rows = self.elements.size - coefs
        cdef Pair speed = self.elements.speed
        cdef double size = 0
        cdef double of_coefs = l1_norm(coefs, speed.input)
        cdef double of_rows = l1_norm(rows, speed.input + coefs)
        if self.elimination.rows_are_inner:
            self.outer_terms = of_coefs
            self.inner_terms = of_rows + sum_of(rows, self.elimination.gain + coefs) * of_coefs
        else:
            self.outer_terms = of_rows
            self.inner_terms = of_coefs + sum_of(coefs, self.elimination.gain) * of_rows
        for k in range(1, self.count):
            e = self.order[k]
            size = max(size, fabs(speed.input[e]) / self.elements.input_scale(e))
            size = max(size, fabs(speed.output[e]) / self.elements.output_scale(e))
        self.direction_size = size

    cdef void orient_direction(self) noexcept nogil:
        """The driver must move into its new segment, which may mean negating equation 0."""
        cdef Driver driver = self.elements.driver
        cdef Line line = self.former
        self.elements.dt = self.direction[0]
        if driver.element == NOBODY:
            return
        if self.elements.approach(driver.element, <int> -driver.heading) > 0:
            self.former = Line(-line.on_input, -line.on_output, -line.constant, -line.rate)
            scale_by(self.elements.size, -1, self.elements.speed.input)
            scale_by(self.elements.size, -1, self.elements.speed.output)
            scale_by(self.count, -1, self.direction)
            self.elements.dt = self.direction[0]

    cdef bint pivot(self, Event event, Py_ssize_t segment) noexcept nogil:
        cdef Py_ssize_t k, e = event.element, driver = self.elements.driver.element
        cdef Line old = self.elements.line(e), new = self.elements.line_of(e, segment)
        cdef double on_output = fabs(new.on_output)
        cdef double* product = self.product
        cdef bint was_eliminated = self.elimination.slot[e] == 0
        if was_eliminated:
            on_output += fabs(new.on_input * old.on_output / old.on_input)
            self.add_slot(e)
        elif new.on_output != 0:
            self.find_transfer(e)
            self.multiply_transfer(self.count, False)
        else:
            clear(self.count, product)

        # The product becomes the new line's equation times the inverse. Its first entry is the
        # rate at which the element leaves that line, which is the pivot.
        cdef Py_ssize_t slot = self.elimination.slot[e]
        scale_by(self.count, new.on_output, product)
        axpy(self.count, new.on_input, self.row(slot), product)
        axpy(self.count, -new.rate, self.row(0), product)
        cdef double terms = on_output * self.output_terms(e) + fabs(new.rate * self.inverse[0, 0])
        cdef double error = absolute_dot(self.count, product, self.error) + self.noise * terms
        if not fabs(product[0]) > error:
            if was_eliminated:
                self.drop_slot(e)
            return False

        # The new line replaces equation 0, and then trades places with the old line.
        cdef double factor
        for k in range(self.count - 1, -1, -1):  # The last rows are still in the cache.
            factor = self.inverse[k, 0] / product[0]
            if factor != 0:
                axpy(self.count, -factor, product, self.row(k))
            self.inverse[k, 0] = self.inverse[k, slot]
            self.inverse[k, slot] = factor
        if driver != NOBODY and driver != e and self.elimination.can_eliminate(driver):
            self.drop_slot(driver)
        self.elements.driver = Driver(e, event.heading, self.elements.segment[e])
        self.former = old
        return True

    cdef void find_transfer(self, Py_ssize_t e) noexcept nogil:
        """How the output of e depends on each unknown. By symmetry, that follows from its input."""
        cdef Py_ssize_t k, coefs = self.elements.coefs, rows = self.elements.size - coefs
        cdef const double* effects = self.probe.output
        cdef const double* drift = self.elimination.drift
        cdef double sign = 1 if e < coefs else -1
        clear(self.elements.size, self.probe.input)
        self.probe.input[e] = 1
        self.elimination.propagate(self.probe, 0, False)
        self.transfer[0] = dot(coefs, effects, drift) - dot(rows, effects + coefs, drift + coefs)
        self.transfer[0] *= sign
        for k in range(1, self.count):
            self.transfer[k] = (sign if self.order[k] < coefs else -sign) * effects[self.order[k]]

    cdef void multiply_transfer(self, Py_ssize_t count, bint is_bordering) noexcept nogil:
        """Set ``product = transfer @ inverse``, for the first rows of the inverse.

        If it ``is_bordering``, the same pass first appends ``inverse @ column`` to the inverse.
        """
        cdef const double* four[4]
        cdef double factors[4]
        cdef Py_ssize_t k, waiting = 0, width = count + is_bordering
        clear(width, self.product)
        for k in range(count):
            if is_bordering and k % 4 == 0:
                self.border_rows(k, count)
            if self.transfer[k] != 0:
                four[waiting] = self.row(k)
                factors[waiting] = self.transfer[k]
                waiting += 1
            if waiting == 4:
                axpy4(width, factors, four, self.product)
                waiting = 0
        for k in range(waiting):
            axpy(width, factors[k], four[k], self.product)

    cdef inline void border_rows(self, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        """Append their product with ``column`` to four rows, or to as many as are left."""
        cdef const double* four[4]
        cdef double products[4]
        cdef Py_ssize_t k
        for k in range(4):
            four[k] = self.row(min(first + k, count - 1))
        dot4(count, four, self.column, products)
        for k in range(min(4, count - first)):
            self.inverse[first + k, count] = products[k]

    cdef void add_slot(self, Py_ssize_t e) noexcept nogil:
        """Border the inverse for an eliminated element. ``product`` becomes its output's row."""
        cdef Py_ssize_t k, last = self.count
        cdef Line line = self.elements.line(e)
        cdef double* border = self.row(last)
        self.order[last] = e
        self.elimination.give_slot(e, last)
        self.count = last + 1
        self.error[last] = 0
        self.find_transfer(e)
        for k in range(last):
            self.column[k] = self.equation(k).on_output * self.probe.output[self.owner(k)]
        scale_by(last, -1 / line.on_input, self.column)
        self.multiply_transfer(last, True)
        clear(self.count, border)
        border[last] = 1
        axpy(self.count, line.rate, self.row(0), border)
        axpy(self.count, -line.on_output, self.product, border)
        scale_by(self.count, 1 / line.on_input, border)
        axpy(self.count, self.transfer[last], border, self.product)

    cdef void drop_slot(self, Py_ssize_t e) noexcept nogil:
        """Eliminate an element. The inverse of a Schur complement is a block of the inverse."""
        cdef Py_ssize_t k, slot = self.elimination.slot[e], last = self.count - 1
        if slot != last:
            memcpy(self.row(slot), self.row(last), self.count * sizeof(double))
            for k in range(last):
                self.inverse[k, slot] = self.inverse[k, last]
            self.order[slot] = self.order[last]
            self.elimination.slot[self.order[slot]] = slot
        self.count = last
        self.elimination.eliminate(e)

    cdef void refine(self, Py_ssize_t turned) noexcept nogil:
        """At a vertex the driver is on both of its lines, so that all the equations hold."""
        cdef Py_ssize_t k, e
        cdef Pair point = self.elements.point
        cdef double step
        for e in range(self.elements.size):
            if self.elimination.slot[e] == 0:
                point.input[e] = self.elements.shape.constant[e] / self.elements.shape.on_input[e]
        self.elimination.propagate(point, self.elements.t, True)
        for _ in range(REFINEMENTS):
            for k in range(self.count):
                self.residual[k] = off_line(self.equation(k), point, self.owner(k), self.elements.t)
            if turned == NOBODY or not self.is_near_vertex():
                self.residual[0] = 0
            self.find_correction()
            if turned == NOBODY:
                step = self.correction[0] / self.direction[0]
                axpy(self.count, -step, self.direction, self.correction)
                self.correction[0] = 0
            self.add_correction(point)
            self.elements.t += self.correction[0]

    cdef bint is_near_vertex(self) noexcept nogil:
        """Whether a short step along the edge brings the driver back to its corner."""
        cdef Py_ssize_t k
        cdef double speed = 0
        for k in range(1, self.count):
            speed = max(speed, fabs(self.inverse[k, 0]))
        cdef double size = l1_norm(self.elements.size, self.elements.point.input)
        return fabs(self.residual[0]) * speed < NEAR_VERTEX * size
