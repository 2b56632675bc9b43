from lossreg.solvers.lagrangian.envelopes cimport Piece
from lossreg.solvers.linalg.storage cimport Storage


cdef struct Limit:
    # The inequality  factors[0] * x[entries[0]] + factors[1] * x[entries[1]] <= level.
    Py_ssize_t entries[2]
    double factors[2]
    double level


cdef class Operator(Storage):
    cdef readonly Py_ssize_t size
    cdef Py_ssize_t length  # The pieces of each entry's function.
    cdef const Piece* fixed
    cdef const Piece* varying
    cdef const Piece* limited
    cdef double lam, multiplier
    cdef Piece* pieces
    cdef const double* lower
    cdef const double* upper
    cdef double* metric
    cdef double* stiffness
    cdef double* rates  # The derivative of each entry by its own pull. It is zero on a kink.

    # Column k of the Jacobian's factor has ``values`` in ``entries``, from starts[k] to the next.
    cdef Py_ssize_t rank
    cdef Py_ssize_t* starts
    cdef Py_ssize_t* entries
    cdef double* values

    # The face of a point is where it can move along those columns without passing these limits.
    cdef bint has_flat_faces  # Whether g is quadratic on each.
    cdef Py_ssize_t limit_count
    cdef Limit* limits

    cdef void set_lam(self, double lam) noexcept nogil
    cdef void set_multiplier(self, double multiplier) noexcept nogil
    cdef void set_stiffness(self, double stiffness) noexcept nogil
    cdef void apply(self, const double* pull, double* x) noexcept nogil
    cdef void renew_rates(self, const double* x) noexcept nogil
    cdef double curvature_at(self, Py_ssize_t j, double x) noexcept nogil
    cdef void differentiate(self, const double* x) noexcept nogil
    cdef void find_limits(self, const double* x) noexcept nogil
    cdef void add_product(self, const double* move, double* out) noexcept nogil
    cdef double curvature_along(self, const double* move) noexcept nogil


cdef inline const Piece* piece_at(Operator operator, Py_ssize_t j, double x) noexcept nogil:
    """At a break, it is the piece that ends there."""
    cdef const Piece* piece = operator.pieces + j * operator.length
    while piece.end < x:
        piece += 1
    return piece


cdef inline double column_dot(Operator operator, Py_ssize_t k, const double* x) noexcept nogil:
    """With column k of the Jacobian's factor."""
    cdef Py_ssize_t place
    cdef double total = 0
    for place in range(operator.starts[k], operator.starts[k + 1]):
        total += operator.values[place] * x[operator.entries[place]]
    return total


cdef inline void add_column(
    Operator operator, Py_ssize_t k, double multiple, double* out
) noexcept nogil:
    cdef Py_ssize_t place
    for place in range(operator.starts[k], operator.starts[k + 1]):
        out[operator.entries[place]] += multiple * operator.values[place]
