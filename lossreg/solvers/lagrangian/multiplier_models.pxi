# The method of multipliers, for the quadratic models of proximal Newton.

# The first width at each lam. From one to the next, many rows cross their kinks, and few others.
cdef double COLD_WIDTH = 1e-2, ROWS_WIDTH = 1e-3, PENALTY_WIDTH = 1e-6
cdef double NEAR = 1e-14  # This distance from the proximal points, relative to theta, is none.
cdef int MOST_UPDATES = 25
cdef Py_ssize_t MOST_STEPS = 100  # For each update, and two more for each column.
cdef double SLOW = 1e-3  # If an update leaves more of the distance, the zones are narrowed.
cdef double NARROWING = 0.03
cdef double NARROWEST = 1e-9
cdef double DAMPING = 1e-4  # Times the width and the objective's scale.
cdef double FARTHEST = 1e3  # Relative to the largest entry at the start, plus 1.


@cython.final
cdef class MultiplierModels(ModelSolver):
    """``theta`` is the first entries of the point of ``newton``, whose terms are the ``form``'s.

    The numbers that depend on ``lam`` are the table of pieces, the weights of the other terms and
    the linear term, one after the other. They are ``at_lowest + (lam - lowest) * rates``, plus the
    multiplier of any limit times ``limit_rates``.
    """

    cdef readonly object form
    cdef SemismoothNewton newton
    cdef Py_ssize_t table_length
    cdef double lam, lowest, multiplier
    cdef const double* at_lowest
    cdef const double* rates
    cdef const double* limit_rates
    cdef const double* steps  # Of the elements, for a width of 1.
    cdef const double* stiffness  # A heavy ridge term makes tiny values real.
    cdef double* linear  # That of the penalty.
    cdef double* point
    cdef double scale, near, width, next_width

    def __init__(
        self, form, SemismoothNewton newton not None, double lowest, at_lowest, rates, limit_rates,
        steps, stiffness, double scale, double extent, bint includes_loss,
    ):
        """``scale`` is the usual size of the objective, and ``extent`` that of a coefficient."""
        self.size = len(stiffness)
        if self.size > newton.size:
            raise ValueError("The point has fewer entries than theta.")
        self.form = form
        self.newton = newton
        self.table_length = newton.functions.table.size
        count = self.table_length + newton.others.weight_count + newton.size
        self.lowest = lowest
        self.at_lowest = self.keep_doubles(at_lowest, count)
        self.rates = self.keep_doubles(rates, count)
        self.limit_rates = self.keep_doubles(limit_rates, count)
        self.steps = self.keep_doubles(steps, newton.functions.count)
        self.stiffness = self.keep_doubles(stiffness, self.size)
        self.linear = self.new_doubles(newton.size)
        self.point = self.new_doubles(newton.size)
        self.scale = scale
        self.near = NEAR * extent
        self.next_width = COLD_WIDTH
        self.includes_loss = includes_loss
        self.takes_row_curvatures = newton.equations.takes_row_curvatures

    def multipliers(self):
        return self.newton.functions.multipliers

    def subgradients(self):
        return self.form.of_sources(self.multipliers()[self.newton.others.first :], is_mapped=False)

    def set_multiplier(self, double multiplier):
        self.multiplier = multiplier
        self.lam = NAN

    cdef int move_to(self, const double* theta) except -1 nogil:
        memcpy(self.point, theta, self.size * sizeof(double))
        self.lam = NAN
        return 0

    cdef int set_lam(self, double lam) except -1 nogil:
        cdef Py_ssize_t i, weights = self.newton.others.weight_count
        if lam == self.lam:  # It goes on with the zones that it has.
            return 0
        self.lam = lam
        self.interpolate(lam, 0, self.table_length, <double*> self.newton.functions.pieces)
        self.interpolate(lam, self.table_length, weights, self.newton.others.weight)
        self.interpolate(lam, self.table_length + weights, self.newton.size, self.linear)
        self.newton.start_at(self.point)
        self.width = self.next_width
        self.next_width = ROWS_WIDTH if self.includes_loss else PENALTY_WIDTH
        for i in range(self.newton.functions.count):
            self.newton.functions.step[i] = self.width * self.steps[i]
        return 0

    cdef void interpolate(
        self, double lam, Py_ssize_t first, Py_ssize_t count, double* out
    ) noexcept nogil:
        memcpy(out, self.at_lowest + first, count * sizeof(double))
        axpy(count, lam - self.lowest, self.rates + first, out)
        axpy(count, self.multiplier, self.limit_rates + first, out)

    cdef int set_hessian(self, const double* entries, Py_ssize_t stride) except -1 nogil:
        return self.newton.equations.set_hessian(self.size, entries, stride)

    cdef void set_row_curvatures(self, const double* curvatures) noexcept nogil:
        self.newton.equations.set_row_curvatures(curvatures)

    cdef double minimize(self, const double* linear, double goal, double* theta) except -1 nogil:
        cdef Py_ssize_t j
        memcpy(&self.newton.linear_view[0], self.linear, self.newton.size * sizeof(double))
        axpy(self.size, 1.0, linear, &self.newton.linear_view[0])
        cdef double error = self.converge(goal)
        self.newton.snap(self.point)
        for j in range(self.size):
            theta[j] = self.point[j] if fabs(self.point[j]) * self.stiffness[j] > self.near else 0.0
        return error

    cdef double converge(self, double goal) except -1 nogil:
        """Minimize and update the multipliers, until each element is at its proximal point.

        The zones are narrowed while the updates converge slowly. Where very narrow ones use up the
        Newton steps, they are widened again.
        """
        cdef double before, near, error, damping, distance = INFINITY
        cdef double limit = FARTHEST * (1 + largest(self.newton.size, self.point))
        cdef Py_ssize_t most_steps = MOST_STEPS + 2 * self.newton.size
        for _ in range(MOST_UPDATES):
            damping = DAMPING * self.width * self.scale
            if not self.newton.descend(self.width, damping, limit, most_steps, goal):
                break
            before = distance
            distance = self.newton.update_multipliers()
            error = largest(self.newton.size, &self.newton.gradient[0])
            near = self.near * max(self.newton.largest_entry(), 1.0)
            if distance <= near and self.error_of_distances() > max(goal, error):
                near = 0.0
            if distance <= near and error <= max(goal, self.newton.rounding()):
                return error
            if self.newton.steps == most_steps and self.width < PENALTY_WIDTH:
                self.scale_zones(1 / NARROWING)
                distance = INFINITY
            elif distance > max(near, SLOW * before):
                self.narrow(distance, near)
        return INFINITY

    cdef double error_of_distances(self) noexcept nogil:
        """The KKT error that adds as much to the gap as the rows' distances from their kinks do.

        Under a heavy weight, even a tiny distance counts. An entry of theta is put on its kink.
        """
        cdef const double* distances = &self.newton.distances[0]
        cdef const Piece* piece = self.newton.functions.pieces
        cdef double jump, gap = self.newton.others.weighted_sum(distances)
        cdef Py_ssize_t i, k
        for i in range(self.newton.others.first):
            for k in range(self.newton.functions.length - 1):
                jump = jump_after(piece + k)
                if 0 < jump < INFINITY:
                    gap += jump * distances[i]
            piece += self.newton.functions.length
        return gap / (1 + l1_norm(self.size, &self.newton.z[self.newton.n_rows]))

    cdef void scale_zones(self, double factor) noexcept nogil:
        self.width *= factor
        scale_by(self.newton.functions.count, factor, self.newton.functions.step)

    cdef void narrow(self, double distance, double near) noexcept nogil:
        """At the narrowest width, only the elements that are nearly as far off as this go on.

        A constraint on columns in different units has tiny entries, and so a huge multiplier.
        """
        cdef Py_ssize_t i
        cdef double* steps = self.newton.functions.step
        if self.width > NARROWEST:
            self.scale_zones(NARROWING)
            return
        for i in range(self.newton.functions.count):
            if self.newton.distances[i] > max(NARROWING * distance, min(near, self.near)):
                steps[i] *= NARROWING
        self.newton.others.share_steps()
