cimport cython


@cython.final
cdef class RiskSums:
    cdef Py_ssize_t n, time_count, node_count, draw_count
    cdef const Py_ssize_t[::1] nodes, left, right, first_draws
    cdef const double[::1] weight, offset, kept
    cdef double[::1] risks, levels, left_ratios, right_ratios, by_node, excesses, denominators
    cdef bint is_wide

    cdef void set_fit(self, const double* f) noexcept nogil
    cdef void set_levels(self) noexcept nogil
    cdef void sum_by_draw(self, const double* x, double* out) noexcept nogil
    cdef void sum_by_row(self, const double* values, double* out) noexcept nogil


@cython.final
cdef class Thresholds:
    cdef Py_ssize_t n, count
    cdef const Py_ssize_t[::1] order, starts
    cdef double[::1] weight, offset, level_weights, f, room
    cdef double[::1] upper_slopes, lower_slopes, upper_curvatures, lower_curvatures
    cdef double[::1] values, step, sizes, pivots, factors

    cdef int minimize(self, const double* f) except -1 nogil
    cdef int start_anew(self) except -1 with gil
    cdef bint expand(self) noexcept nogil
    cdef void solve(self) noexcept nogil
    cdef double advance(self, double length) noexcept nogil
    cdef void differentiate(self, double* gradient, double* curvatures) noexcept nogil
    cdef void sum_by_threshold(self, double* out) noexcept nogil
    cdef void reduce(self, const double* move, double* out) noexcept nogil
    cdef void subtract_expanded(self, double* reduced, double* out) noexcept nogil


@cython.final
cdef class Dispersion:
    cdef Py_ssize_t n
    cdef const double[::1] y, weight, offset, counts, count_weights
    cdef double[::1] mean, slopes, bends
    cdef double theta, most

    cdef bint maximize(self, const double* f) noexcept nogil
    cdef double climb(self, double theta, double high) noexcept nogil
    cdef double best_peak(self, const double* f, double largest) noexcept nogil
    cdef double slope(self, double theta, double* curvature) noexcept nogil
    cdef double log_likelihood(self, const double* f, double theta) noexcept nogil
    cdef double saturated_log_likelihood(self, double theta) noexcept nogil
    cdef void differentiate(self, double* gradient, double* curvatures) noexcept nogil
