"""The vectorized loops of rows.h, which gives their formulas."""

cdef extern from "lossreg/solvers/descent/rows.h" nogil:
    ctypedef struct SigmoidTerm:
        const double* rate
        const double* shift
        const double* scale
        const double* offset
        double saturation, largest_exponent

    ctypedef struct ClippedLine:
        const double* rate
        const double* shift
        const double* low
        const double* high

    void multiply_entries(Py_ssize_t n, const double* a, const double* b, double* out)
    void scale_entries(Py_ssize_t n, const double* factors, double* x)
    void square_roots(Py_ssize_t n, const double* x, double* out)
    double largest_size(Py_ssize_t n, const double* x)
    double dot_with_margin(
        Py_ssize_t n, const double* x, const double* u, const double* distances, double* margin
    )
    double sparse_dot(Py_ssize_t n, const int* rows, const double* values, const double* u)
    void sparse_axpy(Py_ssize_t n, double factor, const int* rows, const double* values, double* f)
    void sparse_weighted_axpy(
        Py_ssize_t n, double factor, const double* weights, const int* rows, const double* values,
        double* f,
    )
    void exponentiate(Py_ssize_t n, double* x)
    Py_ssize_t add_sigmoid(
        Py_ssize_t n, SigmoidTerm term, const double* f, double* gradient, double* curvatures
    )
    void pearson_sums(
        Py_ssize_t n, const double* rate, const double* u, const double* h, double* pearson,
        double* least_loss,
    )
    void clipped_derivatives(
        Py_ssize_t n, ClippedLine line, const double* f, double* gradient, double* curvatures
    )
    double clipped_slope(
        Py_ssize_t n, ClippedLine line, const double* start, const double* end, double t
    )
    void clipped_errors(
        Py_ssize_t n, ClippedLine line, const double* weights, const double* start,
        const double* end, double* errors,
    )
    void softmax_derivatives(
        Py_ssize_t n, Py_ssize_t classes, const Py_ssize_t* labels, const double* weight,
        const double* root_weight, const double* offset, const double* f, double* gradient,
        double* curvatures, double* roots,
    )
    void softmax_multiply(
        Py_ssize_t n, Py_ssize_t classes, const double* weights, const double* roots, double* x
    )
    void update_mean(
        Py_ssize_t n, double share, double root, const double* x, double* mean, double* deviation
    )
    void add_two_outer_products(
        Py_ssize_t n, double p, const double* a, double q, const double* b, double* matrix,
        Py_ssize_t stride,
    )
    void widen_distances(
        Py_ssize_t n, const double* u, double share, const double* start, const double* end,
        double* distances,
    )
