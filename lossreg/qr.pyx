"""LAPACK's blocked QR decomposition without the GIL, which SciPy's own wrapper would hold."""

import numpy as np

from scipy.linalg.cython_lapack cimport dgeqrt

cdef int PANEL = 16  # The columns in each block.


def upper_factor(table):
    """R, with no more rows than columns."""
    cdef double[::1, :] entries = np.array(table, np.float64, order="F")
    cdef int status, height = entries.shape[0], width = entries.shape[1]
    cdef int panel = min(PANEL, height, width)
    cdef double[:, ::1] room = np.empty((2, panel * width))
    if panel > 0:
        with nogil:
            dgeqrt(
                &height, &width, &panel, &entries[0, 0], &height, &room[0, 0], &panel, &room[1, 0],
                &status,
            )
    return np.triu(entries[:width])
