cimport cython

from lossreg.solvers.lagrangian.envelopes cimport Envelope, Envelopes, GroupEnvelopes
from lossreg.solvers.linalg.storage cimport Storage


cdef struct Size:
    # That of an element is ``base + offset``. The sum would round away a tiny offset.
    Py_ssize_t element
    double sign
    double base
    double offset


cdef struct Pool:
    # The ranks from ``first`` to the next pool's. The sums are over those.
    Py_ssize_t first
    double depth  # Of their sizes below the first's.
    double slope  # Of the norm's slopes at those ranks.


cdef struct FormulaRow:
    # Its function is a weight times ``h(z)``, where h is this row of a ``Univariate``.
    void* formula
    Py_ssize_t row
    double inside  # A point of the domain of h.


@cython.final
cdef class SortedEnvelopes(Storage):
    cdef Envelopes elements
    cdef Py_ssize_t count
    cdef const Py_ssize_t* starts
    cdef const double* weight
    cdef const double* sequence
    cdef Size* ranked
    cdef Pool* pools
    cdef double* trial_slopes
    cdef double* trial_curvatures
    # Tie k has the elements ``tied[tie_starts[k] : tie_starts[k + 1]]``, with those signs.
    cdef Py_ssize_t tie_count
    cdef Py_ssize_t* tie_starts
    cdef Size* tied
    cdef double* labels  # Each element's sign times 1 plus the least element of its tie, or else 0.
    cdef bint has_new_ties  # The caller resets it.

    cdef void differentiate(
        self, const double* z, double* slopes, double* curvatures
    ) noexcept nogil
    cdef Envelope along(self, const double* z, const double* move, double length) noexcept nogil
    cdef Py_ssize_t solve(
        self, Py_ssize_t norm, const double* z, const double* move, double length, double* slopes,
        double* curvatures,
    ) noexcept nogil
    cdef void rank(
        self, Py_ssize_t norm, const double* z, const double* move, double length
    ) noexcept nogil
    cdef Py_ssize_t pool(self, Py_ssize_t norm) noexcept nogil
    cdef void note_tie(self, Py_ssize_t first, Py_ssize_t end) noexcept nogil


@cython.final
cdef class FormulaEnvelopes(Storage):
    cdef Envelopes elements
    cdef list formulas
    cdef Py_ssize_t first, count
    cdef const double* weight
    cdef FormulaRow* rows

    cdef Envelope at(self, Py_ssize_t k, double z) noexcept nogil


@cython.final
cdef class WithoutPieces(Storage):
    cdef Envelopes elements
    cdef GroupEnvelopes groups
    cdef SortedEnvelopes sorted_norms
    cdef FormulaEnvelopes formulas
    cdef Py_ssize_t first, end
    cdef Py_ssize_t weight_count
    cdef double* weight
    cdef const double* shifts  # Of the elements from the first to the end.
    cdef bint is_curved  # Whether some envelope is not piecewise quadratic.

    cdef void differentiate(
        self, const double* z, double* slopes, double* curvatures
    ) noexcept nogil
    cdef Envelope along(self, const double* z, const double* move, double length) noexcept nogil
    cdef double weighted_sum(self, const double* values) noexcept nogil
    cdef void share_steps(self) noexcept nogil
