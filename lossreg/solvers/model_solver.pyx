"""What proximal Newton needs of a penalty that ties the coefficients together."""

import numpy as np


cdef class ModelSolver(Storage):
    """Minimizes ``theta' H theta / 2 + linear @ theta`` plus the penalties, within the region.

    ``theta`` has ``size`` entries. Each minimization starts from the point of the last. If it
    ``includes_loss``, it minimizes the whole objective, and H and the linear term are zero.
    """

    def multipliers(self):
        """Those of the rows of its terms, at the last minimizer. The mapped terms come first."""
        return np.empty(0)

    def subgradients(self):
        """Those of the norms whose multipliers it keeps, by their places in the penalty."""
        return {}

    def start_from(self, theta):
        self.move_to(self.keep_doubles(theta, self.size))

    def set_multiplier(self, double multiplier):
        """That of a limited penalty, which is part of the objective. It is zero at first."""
        raise NotImplementedError

    def minimum(self, double lam, double goal):
        """The minimizer where H and the linear term are zero, and its KKT error."""
        cdef double[::1] linear = np.zeros(self.size), theta = np.zeros(self.size)
        cdef double error
        with nogil:
            self.set_lam(lam)
            error = self.minimize(&linear[0], goal, &theta[0])
        return np.asarray(theta), error

    cdef int move_to(self, const double* theta) except -1 nogil:
        """Start from this point instead."""

    cdef int set_lam(self, double lam) except -1 nogil:
        """Go on to another value of ``lam``."""

    cdef int set_hessian(self, const double* entries, Py_ssize_t stride) except -1 nogil:
        """Row j of H starts at ``entries + j * stride``. One that ``includes_loss`` has no H."""

    cdef void set_row_curvatures(self, const double* curvatures) noexcept nogil:
        """H is ``X' diag(curvatures) X``. One that ``takes_row_curvatures`` gets it in this way."""

    cdef double minimize(self, const double* linear, double goal, double* theta) except -1 nogil:
        """Write the minimizer, and return the greatest entry of its KKT error.

        That is at most ``goal``, unless rounding errors are greater. It is infinite on failure.
        """
