# Newton's direction in the span of the edges that hold no term on its kink.

cdef double LEAST_CURVATURE = 1e-14  # Of an edge, relative to the greatest that it could have.


@cython.final
cdef class FreeEdges(Storage):
    """With those edges as the columns of Z, it keeps the Cholesky factor of ``Z' diag(c) Z``."""

    cdef Py_ssize_t size, count
    cdef Py_ssize_t* places
    cdef Cholesky factor
    cdef bint is_current  # The caller clears it when the factor no longer holds.
    cdef double least_curvature
    cdef double* scaled  # The edges times the roots of c.
    cdef double* shares
    cdef double* products

    def __init__(self, Py_ssize_t size):
        self.size = size
        self.places = self.new_indices(size)
        self.factor = Cholesky(size)
        self.scaled = self.new_doubles(size * size)
        self.shares = self.new_doubles(size)
        self.products = self.new_doubles(size)

    cdef void factorize(
        self, const Py_ssize_t* basis, const double* edges, const double* curvature
    ) noexcept nogil:
        cdef int count = 0, size = self.size, stride = self.factor.capacity
        cdef Py_ssize_t j, k
        cdef double one = 1.0, zero = 0.0, greatest = 0
        cdef const double* edge
        for j in range(size):
            greatest = max(greatest, curvature[j])
            self.shares[j] = sqrt(curvature[j])
        for k in range(size):
            if basis[k] == FREE:
                self.places[count] = k
                for j in range(size):
                    self.scaled[count * size + j] = self.shares[j] * edges[k * size + j]
                count += 1
        dsyrk("L", "T", &count, &size, &one, self.scaled, &size, &zero, self.factor.upper, &stride)
        self.least_curvature = LEAST_CURVATURE * (greatest or 1.0)
        for k in range(count):
            edge = edges + self.places[k] * size
            self.shares[k] = self.least_curvature * dot(size, edge, edge)
        self.factor.factorize(count, self.shares)
        self.count = count
        self.is_current = True

    cdef void follow_pivot(
        self, Py_ssize_t place, bint is_freed, const double* edges, const double* multiples,
        const double* curvature,
    ) noexcept nogil:
        """Update the factor, after the edge e in this place was subtracted from all the others.

        With the ``multiples`` a, ``b = Z' diag(c) e`` and ``s = e' diag(c) e``, the matrix gains
        ``b b' / s`` and loses ``(b + s a)(b + s a)' / s``.
        """
        cdef Py_ssize_t j, k
        cdef const double* edge = edges + place * self.size
        cdef double* pull = self.scaled
        cdef double least = self.least_curvature * dot(self.size, edge, edge)
        self.remove(place)
        for j in range(self.size):
            pull[j] = curvature[j] * edge[j]
        cdef double square = max(dot(self.size, pull, edge), least)
        for k in range(self.count):
            self.products[k] = dot(self.size, pull, edges + self.places[k] * self.size)
        copy(self.count, self.products, self.shares)
        self.factor.add_outer_product(1 / square, self.shares)
        for k in range(self.count):
            self.shares[k] = self.products[k] + square * multiples[self.places[k]]
        self.is_current = self.factor.add_outer_product(-1 / square, self.shares) > 0
        if is_freed and self.is_current:
            square = self.factor.project(self.products, square)
            self.factor.append(self.products, max(square, least))
            self.places[self.count] = place
            self.count += 1

    cdef void remove(self, Py_ssize_t place) noexcept nogil:
        cdef Py_ssize_t k, kept = 0
        for k in range(self.count):
            if self.places[k] == place:
                self.factor.delete(k, NULL)
            else:
                self.places[kept] = self.places[k]
                kept += 1
        self.count = kept

    cdef double find_direction(
        self, const double* edges, const double* gradient, double* direction
    ) noexcept nogil:
        """Returns the slope along it, which a product with the gradient could lose to rounding."""
        cdef Py_ssize_t k
        for k in range(self.count):
            self.shares[k] = -dot(self.size, gradient, edges + self.places[k] * self.size)
        self.factor.solve_forward(self.shares)
        cdef double slope = -dot(self.count, self.shares, self.shares)
        self.factor.solve_back(self.shares)
        memset(direction, 0, self.size * sizeof(double))
        for k in range(self.count):
            axpy(self.size, self.shares[k], edges + self.places[k] * self.size, direction)
        return slope

    cdef Py_ssize_t best_place(self, const double* edges, const double* row) noexcept nogil:
        """The place whose edge is most nearly parallel to a row, and so gives it the best pivot."""
        cdef Py_ssize_t k, best = self.places[0]
        cdef double square, greatest = 0
        cdef const double* edge
        for k in range(self.count):
            edge = edges + self.places[k] * self.size
            square = dot(self.size, row, edge) ** 2 / dot(self.size, edge, edge)
            if square > greatest:
                greatest = square
                best = self.places[k]
        return best
