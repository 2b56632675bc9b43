"""Equal columns with equal penalties, solved as one column whose coefficient is their sum t.

With an L2 term, k such columns share t equally, so their penalty is ``l1 |t| + l2 t**2 / k``.
Without one, any division of t is optimal, and the first column takes it all.
"""

import numpy as np

from lossreg.arrays import Indices, Matrix, Table, Vector
from lossreg.data.repeats import first_equal_columns, have_equal_weights
from lossreg.model.region import Region
from lossreg.solvers.descent.engine import UNSCREENED

_L2, _GROUP = 1, 2  # Rows of a table of weights.


class Merging:
    """Entry j of ``theta`` is column ``columns[j]`` of X, for the output ``outputs[j]``.

    ``weights`` has a table for the fixed penalty and one for that of ``lam``.
    """

    def __init__(
        self, X: Matrix, columns: Indices, outputs: Indices, weights: Table, region: Region
    ) -> None:
        every = np.arange(len(columns))
        self._firsts = every  # For each entry, the one that stands in for it.
        if len(columns) > UNSCREENED:
            self._firsts = _first_equal_entries(X, columns, outputs, weights, region)
        is_first = self._firsts == every
        self.kept = every[is_first]
        self._has_repeats = len(self.kept) < len(every)
        counts = np.bincount(self._firsts)[self._firsts]
        self._shares = np.where(weights[:, _L2].any(axis=0), 1 / counts, is_first)

    def weights(self, weights: Table) -> Table:
        merged = weights.copy()
        merged[:, _L2] *= self._shares
        return merged

    def merged_point(self, theta: Vector) -> Vector:
        return np.bincount(self._firsts, theta, len(theta))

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


def _first_equal_entries(
    X: Matrix, columns: Indices, outputs: Indices, weights: Table, region: Region
) -> Indices:
    """Only penalized entries outside groups are merged, and only if a sum keeps their bounds."""
    bounds = np.stack([region.lower, region.upper])
    may_merge = weights.any(axis=(0, 1)) & ~weights[:, _GROUP].any(axis=0)
    may_merge &= (np.isinf(bounds) | (bounds == 0)).all(axis=0)
    firsts = np.arange(len(columns))
    candidates = firsts[may_merge]
    if len(candidates) == 0:
        return firsts
    kinds = first_equal_columns(X)[columns[candidates]] * (outputs.max() + 1) + outputs[candidates]
    first_of_kind = np.full(kinds.max() + 1, len(columns))
    np.minimum.at(first_of_kind, kinds, candidates)
    is_later = first_of_kind[kinds] != candidates
    later = candidates[is_later]
    first = first_of_kind[kinds[is_later]]
    is_alike = have_equal_weights(weights[..., later], weights[..., first]).all(axis=(0, 1))
    is_alike &= (bounds[:, later] == bounds[:, first]).all(axis=0)
    firsts[later[is_alike]] = first[is_alike]
    return firsts
