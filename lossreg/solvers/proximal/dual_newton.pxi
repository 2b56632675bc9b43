# One step of the proximal point method, by a semismooth Newton method on its dual.
#
# The step has a centre (theta0, z0, u0), where u is the multiplier of ``z = A @ theta``. For any u,
# its minimizers are two proximal points, with the stiffnesses s and t:
#
#     theta(u) at the pull ``s * theta0 - A' u - linear``,  and  z(u) at the pull ``t * z0 + u``.
#
# The dual objective is convex, with the gradient ``z(u) - A @ theta(u) + softness * (u - u0)``.

cdef Py_ssize_t MOST_NEWTON_STEPS = 60
cdef double INEXACTNESS = 0.7  # The residual may be this share of the distance from the centre.
cdef double FLAT_SHARE = 0.2  # A line search ends at this share of its first slope,
cdef double SEARCH_PRECISION = 0.1  # or once its length is known this well.
cdef double PULL_ROUNDING = 30 * DBL_EPSILON


@cython.final
cdef class DualNewton(Line):
    """The caller sets the centre, the operators' stiffnesses, ``softness`` and ``bends``."""

    cdef Columns matrix
    cdef Operator rows, penalty
    cdef Py_ssize_t row_count, size
    cdef Equations equations
    cdef Deadline deadline

    cdef const double* linear  # The objective's term ``linear @ theta``.
    cdef double* theta0
    cdef double* z0
    cdef double* u0
    cdef double* softness
    cdef double* bends  # The greatest curvature of each row's function in this step.

    cdef double* u
    cdef double* neg_gradient  # -A' u - linear
    cdef double* theta
    cdef double* z
    cdef double* fitted  # A @ theta
    cdef double* residual  # The dual objective's gradient.
    cdef double* diagonal  # The part of its Hessian that the rows give.
    cdef Py_ssize_t steps
    cdef bint is_at_rounding  # Whether rounding errors ended the last descent.

    cdef double* move  # Of u.
    cdef double* change  # Of ``neg_gradient``, in that move.
    cdef double length  # Along the move, of the point at which theta and z are.
    cdef double* pull
    cdef Py_ssize_t* every
    cdef Py_ssize_t* support

    def __init__(self, Columns matrix, Operator rows, Operator penalty, linear, Deadline deadline):
        count = self.row_count = matrix.n_rows
        size = self.size = matrix.n_columns
        if rows.size != count or penalty.size != size:
            raise ValueError("The operators do not match the matrix.")
        self.matrix = matrix
        self.rows = rows
        self.penalty = penalty
        self.equations = Equations(matrix, penalty)
        self.deadline = deadline
        self.linear = self.keep_doubles(linear, size)
        self.theta0 = self.new_doubles(size)
        self.z0 = self.new_doubles(count)
        self.u0 = self.new_doubles(count)
        self.softness = self.new_doubles(count)
        self.bends = self.new_doubles(count)
        self.u = self.new_doubles(count)
        self.neg_gradient = self.new_doubles(size)
        self.theta = self.new_doubles(size)
        self.z = self.new_doubles(count)
        self.fitted = self.new_doubles(count)
        self.residual = self.new_doubles(count)
        self.diagonal = self.new_doubles(count)
        self.move = self.new_doubles(count)
        self.change = self.new_doubles(size)
        self.pull = self.new_doubles(max(count, size))
        self.every = self.keep_indices(np.arange(size), size, size)
        self.support = self.new_indices(size)

    cdef void start_at_centre(self) noexcept nogil:
        copy(self.row_count, self.u0, self.u)
        self.multiply_transposed(self.u, self.neg_gradient)
        axpy(self.size, -1.0, self.linear, self.neg_gradient)

    cdef int predict(self, const double* force, const double* row_force) except -1 nogil:
        """Move u to where it would end if theta and z stayed on the faces of their centres.

        The last step has ended at the centre, where its proximal terms had these forces. Without
        them, the pulls would give the centre itself, so the operators are linearized there.
        """
        cdef Py_ssize_t i
        self.penalty.renew_rates(self.theta)
        self.penalty.differentiate(self.theta)
        self.penalty.add_product(force, self.theta)
        for i in range(self.row_count):
            self.move[i] = -row_force[i]
        self.apply_to_rows(1.0)
        for i in range(self.row_count):
            self.z[i] += self.rows.rates[i] * row_force[i]
        self.find_residual()
        if self.find_move():
            self.take_move(1.0)
        return 0

    cdef int descend(self) except -1 nogil:
        """Returns whether the step is solved as well as it need be, or as rounding allows."""
        cdef double slope, length
        self.apply_operators(0.0)
        self.is_at_rounding = False
        self.steps = 0
        while not self.find_residual() <= INEXACTNESS**2 * self.squared_distance():
            if self.steps == MOST_NEWTON_STEPS or not self.find_move():
                return False
            slope = dot(self.row_count, self.move, self.residual)
            if not isfinite(slope):
                return False
            if -slope <= self.rounding():  # A line search would see only noise.
                self.is_at_rounding = True
                self.apply_operators(1.0)
                self.take_move(1.0)
                self.find_residual()
                break
            length = self.minimum(
                Search(slope, 1.0, 0.0, 1.0, -FLAT_SHARE * slope, SEARCH_PRECISION)
            )
            if length != self.length:
                self.apply_operators(length)
            self.take_move(length)
            self.steps += 1
        return True

    cdef int find_move(self) except -1 nogil:
        """Returns False if there is none, or if the time is up."""
        if not self.equations.solve(self.diagonal, self.residual, self.move):
            return False
        self.multiply_transposed(self.move, self.change)
        return not self.deadline.spend(
            3 * self.matrix.mean_entries * self.size + self.equations.cost()
        )

    cdef void take_move(self, double length) noexcept nogil:
        axpy(self.row_count, length, self.move, self.u)
        axpy(self.size, length, self.change, self.neg_gradient)

    cdef void apply_operators(self, double length) noexcept nogil:
        """Find theta, z and their Jacobians, at this length along the move."""
        cdef Py_ssize_t j
        self.length = length
        for j in range(self.size):
            self.pull[j] = self.neg_gradient[j] + length * self.change[j]
            self.pull[j] += self.penalty.stiffness[j] * self.theta0[j]
        self.penalty.apply(self.pull, self.theta)
        self.penalty.differentiate(self.theta)
        self.apply_to_rows(length)

    cdef void apply_to_rows(self, double length) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.row_count):
            self.pull[i] = self.u[i] + length * self.move[i] + self.rows.stiffness[i] * self.z0[i]
        self.rows.apply(self.pull, self.z)
        for i in range(self.row_count):
            # Rounding can put a row exactly on a smooth join, where its rate is given as zero.
            self.diagonal[i] = max(self.rows.rates[i] + self.softness[i], 1 / self.bends[i])

    cdef double slope(self, double length) except? -1 nogil:
        cdef Py_ssize_t i
        cdef double shift, total
        self.apply_operators(length)
        total = dot(self.size, self.change, self.theta)
        for i in range(self.row_count):
            shift = self.u[i] + length * self.move[i] - self.u0[i]
            total += self.move[i] * (self.z[i] + self.softness[i] * shift)
        self.curvature = self.penalty.curvature_along(self.change)
        self.curvature += weighted_dot(self.row_count, self.diagonal, self.move, self.move)
        return total

    cdef double find_residual(self) noexcept nogil:
        """Returns twice a bound on the step's duality gap."""
        cdef Py_ssize_t i
        self.multiply(self.theta, self.fitted)
        for i in range(self.row_count):
            self.residual[i] = self.z[i] - self.fitted[i]
            self.residual[i] += self.softness[i] * (self.u[i] - self.u0[i])
        return weighted_dot(self.row_count, self.bends, self.residual, self.residual)

    cdef double squared_distance(self) noexcept nogil:
        """From the centre, in the metric of the proximal terms."""
        cdef Py_ssize_t i, j
        cdef double total = 0
        for j in range(self.size):
            total += self.penalty.stiffness[j] * (self.theta[j] - self.theta0[j]) ** 2
        for i in range(self.row_count):
            total += self.rows.stiffness[i] * (self.z[i] - self.z0[i]) ** 2
            total += self.softness[i] * (self.u[i] - self.u0[i]) ** 2
        return total

    cdef double rounding(self) noexcept nogil:
        """The fall that a Newton step predicts from rounding errors alone."""
        cdef Py_ssize_t i, j
        cdef double curvature, total = 0
        for j in range(self.size):
            curvature = self.penalty.curvature_at(j, self.theta[j])
            total += self.neg_gradient[j] ** 2 / (self.penalty.stiffness[j] + curvature)
        for i in range(self.row_count):
            total += self.u[i] ** 2 * self.diagonal[i] + (self.z[i] ** 2 + 1) / self.diagonal[i]
        return PULL_ROUNDING**2 * total

    cdef void multiply(self, const double* theta, double* out) noexcept nogil:
        """``A @ theta``"""
        cdef Py_ssize_t j, count = 0
        for j in range(self.size):
            self.support[count] = j
            count += theta[j] != 0
        clear(self.row_count, out)
        self.matrix.add_each(count, self.support, theta, 1.0, out)

    cdef void multiply_transposed(self, const double* u, double* out) noexcept nogil:
        """``-A' u``"""
        self.matrix.dot_each(self.size, self.every, u, -1.0, out)
