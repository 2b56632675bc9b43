"""Columns that are multiples of each other, with penalties to match, solved as one column.

Take them at the size of the first, and let t be the sum of their coefficients. With an L2 term, k
such columns share t equally, so their penalty is ``l1 |t| + l2 t**2 / k``. Without one, any
division of t is optimal, and the first column takes it all.
"""

import numpy as np

from lossreg.arrays import Indices, Matrix, Table, Vector
from lossreg.data.repeats import first_like_columns, have_equal_weights
from lossreg.model.problem import Problem
from lossreg.solvers.descent.engine import UNSCREENED

_L2, _GROUP = 1, 2  # Rows of a table of weights.


class Merging:
    """Entry j of ``theta`` is column ``columns[j]`` of X, for the output ``outputs[j]``.

    ``weights`` has a table for the fixed penalty, one for that of ``lam``, and one for any limit.
    """

    def __init__(
        self, problem: Problem, X: Matrix, columns: Indices, outputs: Indices, weights: Table
    ) -> None:
        every = np.arange(problem.size)
        sizes = problem.design.column_sizes()
        self._firsts = every  # For each entry, the one that stands in for it.
        if problem.size > UNSCREENED:
            column_sizes = np.ones(X.shape[1])
            column_sizes[columns] = sizes
            kinds = first_like_columns(X, column_sizes)[columns] * problem.design.outputs + outputs
            self._firsts = _first_like_entries(problem, kinds, sizes, weights)
        is_first = self._firsts == every
        self._has_repeats = not is_first.all()
        self._multiples = sizes / sizes[self._firsts]
        counts = np.bincount(self._firsts)[self._firsts]
        self._shares = np.where(weights[:, _L2].any(axis=0), 1 / counts, is_first) / self._multiples

    def kept(self) -> Indices:
        """The entries that stand in for all."""
        return np.flatnonzero(self._firsts == np.arange(len(self._firsts)))

    def weights(self, weights: Table) -> Table:
        merged = weights.copy()
        merged[:, _L2] *= self._shares
        return merged

    def merged_point(self, theta: Vector) -> Vector:
        return np.bincount(self._firsts, self._multiples * theta, len(theta)).astype(np.float64)

    def split_point(self, merged: Vector) -> Vector:
        return merged[self._firsts] * self._shares + 0.0  # Adding zero turns -0.0 into 0.0.

    def split(self, support: Indices, values: Table) -> tuple[Indices, Table]:
        """The same for several points, which have these values on the entries ``support``."""
        if not self._has_repeats:
            return support, values
        places = np.full(len(self._firsts), -1)
        places[support] = np.arange(len(support))
        places = places[self._firsts]
        used = np.flatnonzero((places >= 0) & (self._shares > 0))
        return used, values[:, places[used]] * self._shares[used]


def _first_like_entries(problem: Problem, kinds: Indices, sizes: Vector, weights: Table) -> Indices:
    """Entries of one kind have like columns and the same output.

    Only penalized entries outside groups are merged, and only if a sum keeps their bounds.
    """
    bounds = np.stack([problem.region.lower, problem.region.upper])
    may_merge = weights.any(axis=(0, 1)) & ~weights[:, _GROUP].any(axis=0)
    may_merge &= (np.isinf(bounds) | (bounds == 0)).all(axis=0)
    firsts = np.arange(problem.size)
    candidates = firsts[may_merge]
    first_of_kind = np.full(kinds.max() + 1, problem.size)
    np.minimum.at(first_of_kind, kinds[candidates], candidates)
    later = candidates[first_of_kind[kinds[candidates]] != candidates]
    first = first_of_kind[kinds[later]]
    multiples = sizes[later] / sizes[first]
    matching = weights[..., first] * np.stack([multiples, multiples**2, multiples])
    is_alike = have_equal_weights(weights[..., later], matching).all(axis=(0, 1))
    is_alike &= (bounds[:, later] == bounds[:, first]).all(axis=0)
    firsts[later[is_alike]] = first[is_alike]
    return firsts
