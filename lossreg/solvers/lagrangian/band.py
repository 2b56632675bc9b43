"""Newton's equations on wide data, split into a few long rows and a band for all the others."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Mask, Matrix, Table

COLUMNS_PER_ROW = 2.5  # With fewer for each long row, one dense factor is as quick.
_LONGEST = 40  # A row or a column with more entries stays out of the band.
_SLOWDOWN = 10  # Of an operation in the band, against one in a dense factor.


class Band(NamedTuple):
    """For the rows of A, and those of X if the loss has a quadratic model."""

    order: Indices  # Of the movable entries. The band's rows and columns follow it.
    firsts: Indices  # The first column of each row of the band.
    short_rows: Matrix  # A, with the long rows set to zero.
    long_rows: Indices
    X: Table
    long_entries: Table  # X and then the long rows, on the entries in that order.
    operations: float  # Of one factorization.


def band_of(A: Matrix, group_starts: Indices, movable: Mask, X: Table) -> Band | None:
    """None unless that is quicker than a dense factor. The groups are runs of the rows of A."""
    A = sp.csr_array(A)
    is_long = np.diff(A.indptr) > _LONGEST
    count, size = len(X) + np.count_nonzero(is_long), np.count_nonzero(movable)
    if size <= COLUMNS_PER_ROW * count or is_long[group_starts[0] : group_starts[-1]].any():
        return None
    short_rows = sp.csr_array(sp.diags_array(1.0 * ~is_long) @ A)
    cliques = _cliques(short_rows, group_starts)[:, np.flatnonzero(movable)]
    if np.diff(cliques.indptr).max(initial=0) > _LONGEST:
        return None
    places = _narrow_order(cliques)
    firsts = _firsts(cliques[:, places])
    heights = 1.0 + np.arange(size) - firsts
    in_band = heights @ heights + 2 * count * heights.sum()
    if _SLOWDOWN * in_band > size**3 / 3:
        return None
    order = np.flatnonzero(movable)[places]
    long_rows = np.flatnonzero(is_long)
    entries = np.zeros((count, A.shape[1]), order="F")
    entries[: len(X), : X.shape[1]] = X
    entries[len(X) :] = A[long_rows].toarray()
    operations = in_band + size * count**2
    return Band(order, firsts, short_rows, long_rows, X, entries[:, order], operations)


def _cliques(rows: Matrix, group_starts: Indices) -> Matrix:
    """Each of its rows marks entries that the equations couple: a row's, or a whole group's."""
    count = rows.shape[0]
    ends = np.concatenate(
        [np.arange(group_starts[0]), group_starts, np.arange(group_starts[-1], count) + 1]
    )
    marks = np.ones(rows.nnz), rows.indices.copy(), rows.indptr[ends]
    cliques = sp.csr_array(marks, (len(ends) - 1, rows.shape[1]))
    cliques.sum_duplicates()
    return cliques


def _narrow_order(cliques: Matrix) -> Indices:
    """That of Cuthill and McKee. Entries in many cliques, such as a max norm's level, go last."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    is_full = np.bincount(cliques.indices, minlength=cliques.shape[1]) > _LONGEST
    others = np.flatnonzero(~is_full)
    if not len(others):
        return np.flatnonzero(is_full)
    thin = cliques[:, others]
    places = reverse_cuthill_mckee(sp.csr_array(thin.T @ thin), symmetric_mode=True)
    return np.append(others[places], np.flatnonzero(is_full))


def _firsts(cliques: Matrix) -> Indices:
    """For each entry, the first one that shares a clique with it."""
    counts = np.diff(cliques.indptr)
    lowest = np.minimum.reduceat(cliques.indices, cliques.indptr[:-1][counts > 0])
    firsts = np.arange(cliques.shape[1])
    np.minimum.at(firsts, cliques.indices, np.repeat(lowest, counts[counts > 0]))
    return firsts
