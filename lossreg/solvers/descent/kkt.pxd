"""The KKT conditions of single coefficients, from kkt.h."""

cdef extern from "lossreg/solvers/descent/kkt.h" nogil:
    ctypedef struct KKT:
        double error
        bint is_bound
        double value, worst, first_order, second_order, violation

    ctypedef struct EntryTerms:
        const double* l1
        const double* l2
        const double* lower
        const double* upper

    double kkt_residual(EntryTerms terms, Py_ssize_t j, double x, double neg_gradient)
    double kkt_allowance(double l1, double x, double rounding)
    void check_entries(
        Py_ssize_t begin, Py_ssize_t end, EntryTerms terms, const double* theta,
        const double* neg_gradient, double rounding, double least_size, double* ratios, KKT* kkt,
    )
