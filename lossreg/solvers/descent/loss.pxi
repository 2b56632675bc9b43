# Losses as functions of the fitted values. Descent needs their derivatives, and never their values.

cdef Py_ssize_t LARGEST_MATRIX = 5000
cdef Py_ssize_t MODERATE_MATRIX = 1000  # Up to this size, slow products justify any matrix.
cdef double MATRIX_MODEL_COST = 10.0  # The operations of one model, for each entry of the matrix.
cdef double MODELS_PER_MATRIX = 25.0  # A matrix and its factor last for about so many.
cdef double SMALL_MATRIX = 4e4  # A matrix with so few entries is held even if X has fewer.
cdef double ROW_COST = 15.0  # The operations that one row's derivatives take.
cdef double LEAST_SHARE = 1e-4  # It keeps the coefficients accurate where the penalty is near zero.


cdef bint holds_gram(Py_ssize_t count, double stored) noexcept nogil:
    """Whether the Hessian of so many columns, with so many entries, is held as a matrix."""
    return count <= LARGEST_MATRIX and count * count <= max(2 * stored, SMALL_MATRIX)


cdef bint may_hold_gram(Design design) noexcept nogil:
    """Whether slow products can justify a matrix: a moderate one, or one that a dense X has."""
    cdef bint is_moderate = design.size <= MODERATE_MATRIX
    return is_moderate or holds_gram(design.size, <double> design.length * design.size)


cdef class Loss(Storage):
    """A subclass must give ``differentiate``. The other methods suit any sum over rows.

    A loss that couples its rows also overrides those that concern its Hessian H. They all refer to
    the fitted values of the last call of ``differentiate``.
    """

    cdef Py_ssize_t length
    cdef double* weight  # The usual size of each entry of the gradient.
    cdef double total_weight
    cdef double* inverse_shares  # The total weight over each row's.
    cdef double* gradient
    cdef double* curvatures
    cdef double* room
    cdef double cost  # Of the derivatives, in operations.
    cdef bint is_accurate  # False if the derivatives were cut to keep them finite.
    cdef bint is_piecewise  # Whether it consists of quadratic and linear pieces.
    cdef bint is_quadratic
    cdef double products_per_model  # A running mean, while the Hessian goes through the columns.

    def __init__(self, weight):
        self.length = len(weight)
        self.weight = self.keep_doubles(weight, self.length)
        self.total_weight = vectors.sum_of(self.length, self.weight)
        self.inverse_shares = self.new_doubles(self.length)
        for i in range(self.length):
            self.inverse_shares[i] = 1 / max(self.weight[i] / self.total_weight, TINY)
        self.gradient = self.new_doubles(self.length)
        self.curvatures = self.new_doubles(self.length)
        self.room = self.new_doubles(self.length)
        self.cost = ROW_COST * self.length
        self.is_accurate = True

    cdef int differentiate(self, const double* f) except -1 nogil:
        """Find the gradient and the curvatures."""

    cdef double gradient_size(self) noexcept nogil:
        """A bound on ``|gradient| @ |x|`` for a column x of unit size, by Cauchy and Schwarz."""
        return sqrt(
            vectors.weighted_dot(self.length, self.inverse_shares, self.gradient, self.gradient)
        )

    cdef double slope(self, const double* start, const double* end, double t) except? -1 nogil:
        """The derivative in t at ``start + t * (end - start)``. It may spoil the derivatives."""
        for i in range(self.length):
            self.room[i] = start[i] + t * (end[i] - start[i])
        self.differentiate(self.room)
        for i in range(self.length):
            self.room[i] = end[i] - start[i]
        return vectors.dot(self.length, self.room, self.gradient)

    cdef double gap_share(self, double error, double penalty) noexcept nogil:
        """A bound on the relative gap, as a share of the KKT error."""
        return 1.0

    cdef void multiply(self, double* move) noexcept nogil:
        """Replace a move of the fitted values by ``H @ move``."""
        rows.scale_entries(self.length, self.curvatures, move)

    cdef void fill_column(
        self, Design design, Py_ssize_t count, const Py_ssize_t* entries, double* out
    ) noexcept nogil:
        """The last column of X'HX on the listed entries."""
        cdef double one = 1.0
        design.combine(1, entries + count - 1, &one, self.room)
        self.multiply(self.room)
        design.dot_each(count, entries, self.room, 1.0, out)

    cdef bint prefers_matrix(self, Design design) noexcept nogil:
        """Whether X'HX should be written out, and not applied through the columns."""
        if may_hold_gram(design) and self.are_products_slow(design):
            return True
        cdef bint is_filled_in = self.entries_for_matrix(design) > BLAS_GAIN * design.stored
        return holds_gram(design.size, design.stored) and not is_filled_in

    cdef double entries_for_matrix(self, Design design) noexcept nogil:
        """The numbers in the table whose cross products are X'HX."""
        return design.stored

    cdef bint are_products_slow(self, Design design) noexcept nogil:
        """Whether the products through the columns cost more for each model than a matrix would."""
        cdef double size = design.size
        entries = self.entries_for_matrix(design)
        upkeep = size * (entries / (2 * BLAS_GAIN) + size * size / 2) / MODELS_PER_MATRIX
        product_cost = 2 * design.stored * design.entry_cost()
        return product_cost * self.products_per_model > MATRIX_MODEL_COST * size**2 + upkeep

    cdef int fill_matrix(
        self, Design design, const double* weights, Py_ssize_t first, Square matrix
    ) except -1 nogil:
        """Write X'HX from the row ``first`` on, with ``weights`` in place of the curvatures.

        Only a piecewise loss is ever asked for a first row other than 0.
        """
        if design.output_count > 1:
            for j in range(design.size):
                begin = first if j < first else 0
                clear(design.size - begin, matrix.entries + j * matrix.stride + begin)
        return design.gram(weights, first, matrix)

    cdef Hessian hessian_by_columns(self, Design design, Py_ssize_t capacity, Py_ssize_t intercept):
        """X'HX as an operator. ``intercept`` is the entry of a single one, or else -1."""
        return ColumnHessian(design, self, capacity, intercept)

    cdef void find_model_errors(
        self, const double* weights, const double* start, const double* end, double* errors
    ) noexcept nogil:
        """For a piecewise loss: what a quadratic with these weights lacks of the rows' gradients
        after a move. That is zero for each row that stays on its piece.
        """

    cdef double curvature_at(self, Py_ssize_t i, double f) noexcept nogil:
        """For a piecewise loss: the curvature of one row."""


@cython.final
cdef class PiecewiseLoss(Loss):
    """The gradient is ``clip(rate * f + shift, low, high)``, as for Huber's loss."""

    cdef rows.ClippedLine line

    def __init__(self, weight, rate, shift, low, high, bint is_quadratic):
        Loss.__init__(self, weight)
        self.line.rate = self.keep_doubles(rate, self.length)
        self.line.shift = self.keep_doubles(shift, self.length)
        self.line.low = self.keep_doubles(low, self.length)
        self.line.high = self.keep_doubles(high, self.length)
        self.is_piecewise = True
        self.is_quadratic = is_quadratic

    cdef int differentiate(self, const double* f) except -1 nogil:
        rows.clipped_derivatives(self.length, self.line, f, self.gradient, self.curvatures)
        return 0

    cdef double slope(self, const double* start, const double* end, double t) except? -1 nogil:
        return rows.clipped_slope(self.length, self.line, start, end, t)

    cdef void find_model_errors(
        self, const double* weights, const double* start, const double* end, double* errors
    ) noexcept nogil:
        rows.clipped_errors(self.length, self.line, weights, start, end, errors)

    cdef double curvature_at(self, Py_ssize_t i, double f) noexcept nogil:
        z = self.line.rate[i] * f + self.line.shift[i]
        return self.line.rate[i] if self.line.low[i] <= z <= self.line.high[i] else 0.0


@cython.final
cdef class SigmoidLoss(Loss):
    """The gradient is a ``Sigmoid``, or a sum of several."""

    cdef rows.SigmoidTerm first_term
    cdef Py_ssize_t term_count

    def __init__(self, weight, sigmoid, double largest_exponent):
        Loss.__init__(self, weight)
        cdef Py_ssize_t count = sigmoid.rate.size
        self.term_count = count // self.length
        self.first_term.rate = self.keep_doubles(sigmoid.rate, count)
        self.first_term.shift = self.keep_doubles(sigmoid.shift, count)
        self.first_term.scale = self.keep_doubles(sigmoid.scale, count)
        self.first_term.offset = self.keep_doubles(sigmoid.offset, count)
        self.first_term.saturation = sigmoid.saturation
        self.first_term.largest_exponent = largest_exponent

    cdef int differentiate(self, const double* f) except -1 nogil:
        cdef rows.SigmoidTerm term = self.first_term
        cdef Py_ssize_t cut = 0
        clear(self.length, self.gradient)
        clear(self.length, self.curvatures)
        for _ in range(self.term_count):
            cut += rows.add_sigmoid(self.length, term, f, self.gradient, self.curvatures)
            term.rate += self.length
            term.shift += self.length
            term.scale += self.length
            term.offset += self.length
        self.is_accurate = cut == 0 or term.saturation > 0
        return 0

    cdef double gap_share(self, double error, double penalty) noexcept nogil:
        """The conjugate of one term is an entropy, so Pearson's chi-square bounds the gap."""
        cdef double pearson, least_loss
        if self.term_count > 1:
            return 1.0
        rows.pearson_sums(
            self.length, self.first_term.rate, self.gradient, self.curvatures, &pearson, &least_loss
        )
        share = (penalty + error * (pearson + 2 * penalty)) / (penalty + least_loss)
        return max(share, LEAST_SHARE) if share < 1 else 1.0


@cython.final
cdef class DispersedLoss(Loss):
    """The negative binomial's loss, at the theta that is likeliest for f.

    The curvatures take theta as fixed. BFGS updates make up for that.
    """

    cdef Dispersion dispersion

    def __init__(self, weight, Dispersion dispersion):
        Loss.__init__(self, weight)
        if dispersion.n != self.length:
            raise ValueError(f"Descent needs {dispersion.n} weights, not {self.length}.")
        self.dispersion = dispersion
        self.cost *= 3

    cdef int differentiate(self, const double* f) except -1 nogil:
        self.is_accurate = self.dispersion.maximize(f)
        self.dispersion.differentiate(self.gradient, self.curvatures)
        return 0


cdef double CALL_COST = 2e5  # A call of NumPy code takes as long as so many operations.


@cython.final
cdef class NumPyLoss(Loss):
    """Any other sum over rows. It takes the GIL to call ``derivatives(f)``."""

    cdef object derivatives
    cdef Deadline deadline

    def __init__(self, weight, derivatives, Deadline deadline):
        Loss.__init__(self, weight)
        self.derivatives = derivatives
        self.deadline = deadline
        self.cost = CALL_COST + 4 * self.cost

    cdef int differentiate(self, const double* f) except -1 nogil:
        return self.call(f)

    cdef int call(self, const double* f) except -1 with gil:
        found = np.array(self.derivatives(array_of(self.length, f)), np.float64)
        both = doubles_of(found, 2 * self.length)
        copy(self.length, both, self.gradient)
        copy(self.length, both + self.length, self.curvatures)
        self.deadline.check()  # No count of operations can tell how long the call took.
        return 0
