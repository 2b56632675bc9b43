# A penalty that ties the coefficients together, whose models another method minimizes.
#
# The model's minimizer comes with a subgradient s of the penalty there, which cancels the model's
# gradient. So the KKT error is how far the true gradient differs from the model's, and ``s @ move``
# bounds the rise of the penalty in a move that ends there. Nothing else need be known of it.


@cython.final
cdef class TiedPenalty(GridPenalty):
    """The caller sets the ``gap_unit``, which is the gap that counts as an error of 1."""

    cdef public double gap_unit
    cdef ModelSolver solver
    cdef double* minimizer  # Of the last model.
    cdef double* subgradient
    cdef double lam, model_error
    cdef bint has_minimizer  # At the present lam.

    def __init__(self, ModelSolver solver not None, lower, upper, start):
        no_weights = np.zeros((3, solver.size))
        GridPenalty.__init__(self, no_weights, no_weights, lower, upper, [0, solver.size])
        self.is_tied = True
        self.solver = solver
        self.minimizer = self.new_doubles(self.size)
        self.subgradient = self.new_doubles(self.size)
        solver.move_to(self.keep_doubles(start, self.size))

    cdef int set_lam(self, double lam) except -1 nogil:
        self.has_minimizer = False
        self.lam = lam
        return self.solver.set_lam(lam)

    cdef double rise(self, const double* start, const double* end) noexcept nogil:
        total = 0.0
        for j in range(self.size):
            total += self.subgradient[j] * (end[j] - start[j])
        return total

    cdef inline double error_unit(self, const double* theta) noexcept nogil:
        """By convexity, the gap is at most the KKT error times the distance to the solution."""
        return self.gap_unit / (1 + vectors.l1_norm(self.size, theta))

    cdef KKT check(
        self, const double* theta, const double* neg_gradient, double rounding, double size,
        double* ratios,
    ) noexcept nogil:
        """Away from the model's minimizer, the error only measures progress."""
        worst = 0.0
        distance = 0.0 if self.has_minimizer else 1.0
        for j in range(self.size):
            worst = max(worst, fabs(neg_gradient[j] - self.subgradient[j]))
            distance = max(distance, fabs(theta[j] - self.minimizer[j]))
        error = (worst + self.model_error) / self.error_unit(theta) + distance
        return KKT(
            error, is_bound=distance == 0, value=0, worst=0, first_order=0, second_order=0,
            violation=error,
        )


@cython.final
cdef class TiedModel(Model):
    """It has all entries, and its Hessian is a matrix unless its solver does without."""

    cdef TiedPenalty tied
    cdef double* linear
    cdef double* partial

    def __init__(self, Design design, Loss loss, TiedPenalty penalty):
        Model.__init__(self, design, loss, penalty, has_intercept=False)
        self.tied = penalty
        self.linear = self.new_doubles(penalty.size)
        self.partial = self.new_doubles(max(penalty.size, loss.length + 1))
        self.add_all()

    cdef bint wants_matrix(self) noexcept nogil:
        return not self.tied.solver.takes_row_curvatures

    cdef int update_hessian(self, bint is_stale, double damping) except -1 nogil:
        is_renewed = Model.update_hessian(self, is_stale, damping)
        if self.matrix is None:
            self.tied.solver.set_row_curvatures(self.hessian.weights)
        else:
            self.tied.solver.set_hessian(self.matrix.matrix.entries, self.matrix.matrix.stride)
        return is_renewed

    cdef int go_back_to(self, const double* theta) except -1 nogil:
        self.tied.solver.move_to(theta)
        return self.tied.solver.set_lam(self.tied.lam)

    cdef void multiply(self, const double* theta, double* out) noexcept nogil:
        self.hessian.begin_product(self.design.size, self.design.every, theta, self.partial)
        self.hessian.finish_product(self.design.size, self.design.every, self.partial, out)

    cdef int minimize(
        self, const double* anchor, const double* at_anchor, double* theta, double size, double goal
    ) except -1 nogil:
        count = self.design.size
        self.multiply(anchor, self.linear)
        for j in range(count):
            self.linear[j] = -at_anchor[j] - self.linear[j]
        goal *= self.tied.error_unit(anchor)
        error = self.tied.solver.minimize(self.linear, goal, self.tied.minimizer)
        self.spend(MATRIX_MODEL_COST * self.hessian.product_cost)
        if not isfinite(vectors.sum_of(count, self.tied.minimizer)):
            return False
        copy(count, self.tied.minimizer, theta)
        if not isfinite(error):
            return False
        self.multiply(theta, self.neg_gradient)
        for j in range(count):
            self.neg_gradient[j] = -self.linear[j] - self.neg_gradient[j]
        copy(count, self.neg_gradient, self.tied.subgradient)
        self.tied.model_error = error
        self.tied.has_minimizer = True
        return True
