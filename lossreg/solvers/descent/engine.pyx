# cython: infer_types=True
"""The compiled part of descent: proximal Newton along a grid, without the GIL.

Each included file has one job, and uses only those above it, except that a loss chooses among the
Hessians. To follow the algorithm, start with grid.pxi and newton.pxi. docs/descent.md has the
mathematics.
"""

import numpy as np

cimport cython
from cpython.mem cimport PyMem_RawFree
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, copysign, fabs, isfinite, log, sqrt
from libc.string cimport memcpy
from scipy.linalg.cython_blas cimport dgemm, dsyrk

from lossreg.model.coupled cimport Dispersion, RiskSums, Thresholds
from lossreg.solvers.deadline cimport Deadline
from lossreg.solvers.descent cimport rows
from lossreg.solvers.descent.kkt cimport KKT, EntryTerms, check_entries, kkt_allowance, kkt_residual
from lossreg.solvers.linalg cimport vectors
from lossreg.solvers.linalg.cholesky cimport Cholesky
from lossreg.solvers.linalg.columns cimport Columns, DenseColumns, SparseColumns
from lossreg.solvers.linalg.selection cimport select
from lossreg.solvers.linalg.storage cimport (
    Storage, allocate, array_of, doubles_of, reallocate, widen,
)
from lossreg.solvers.linalg.vectors cimport clear, copy
from lossreg.solvers.line_search cimport Line, Search
from lossreg.solvers.model_solver cimport ModelSolver

cdef double LEAST_PIVOT = 1e-13  # The least curvature of a coefficient, as a share of its column's.
cdef double TINY = 1e-200  # The curvature of a column of zeros.

include "helpers.pxi"
include "design.pxi"
include "dense.pxi"
include "sparse.pxi"
include "sparse_products.pxi"
include "penalty.pxi"
include "loss.pxi"
include "hessian.pxi"
include "softmax.pxi"
include "coupled.pxi"
include "cox.pxi"
include "low_rank.pxi"
include "active_set.pxi"
include "model.pxi"
include "block_model.pxi"
include "tied.pxi"
include "unpenalized.pxi"
include "history.pxi"
include "line_search.pxi"
include "point.pxi"
include "newton.pxi"
include "screen.pxi"
include "solutions.pxi"
include "grid.pxi"
