"""Making coefficients exactly equal where a penalty has tied them up to rounding error."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Indices, Mask, Matrix, Table, Vector, clip
from lossreg.model.pieces import ON_KINK
from lossreg.model.problem import Problem
from lossreg.model.region import Region
from lossreg.model.regularizer import Regularizer

TIED = 1e-11  # A difference this small, relative to the size of the coefficients, is zero.
_OF_KINKS: "WeakKeyDictionary[Problem, Ties]" = WeakKeyDictionary()  # A grid asks for them often.


def tied(problem: Problem, penalty: Regularizer, theta: Vector) -> Vector:
    if not (penalty.composites or penalty.norms):
        return theta
    rows, levels = penalty.face(theta, ON_KINK * problem.region.extent.min())
    return Ties(problem, rows).imposed(theta[None, :], (levels == 0)[None, :])[0]


def on_kinks(problem: Problem, thetas: Table) -> Table:
    """The points, with what is zero or tied up to rounding error made exactly so."""
    region = problem.region
    reach = TIED * region.extent.min()
    penalty = problem.all_penalties
    for budget in region.budgets:
        thetas = np.where(budget.penalty.covered & (np.abs(thetas) <= reach), 0.0, thetas)
    if len(region.rows):
        # A violation is relative to the point, so noise alone would be a large one.
        is_noise = np.abs(thetas[:, : problem.width]).max(axis=1, keepdims=True) <= reach
        thetas = np.where(is_noise & (penalty.separable.l1 > 0), 0.0, thetas)
    for norm in penalty.norms:
        thetas = norm.with_exact_ties(thetas)
    thetas = clip(thetas, region.lower, region.upper)
    if not (penalty.composites or penalty.norms):
        return thetas
    return Ties.of_kinks(problem).within(thetas, reach)


class _Pairs(NamedTuple):
    """The ``rows`` that tie two entries of ``scale * theta``. A zero pairs an entry with itself."""

    scale: Vector
    rows: Indices
    first: Indices
    second: Indices


class Ties:
    """Those of the equations ``rows @ theta = 0`` that are zeros or ties.

    A tie makes two coefficients equal in size: as they are penalized, or in the user's units, as
    for the levels of a categorical.
    """

    def __init__(self, problem: Problem, rows: Matrix) -> None:
        self._region = problem.region
        self._rows = sp.csr_array(rows)
        self._rows.eliminate_zeros()
        units, scale = problem.region.units, problem.data.penalty_scale
        both = [units * scale, units] if np.any(scale != 1) else [units]
        self._pairs = [_tied_pairs(self._rows, problem.layout.padded(each, 1.0)) for each in both]

    @classmethod
    def of_kinks(cls, problem: Problem) -> "Ties":
        """The rows of the penalties' linear maps at whose zero there is a kink."""
        if problem not in _OF_KINKS:
            rows = problem.all_penalties.face(np.zeros(problem.size), 0.0)[0]
            _OF_KINKS[problem] = cls(problem, rows)
        return _OF_KINKS[problem]

    def within(self, thetas: Table, reach: Table | float) -> Table:
        """The points, with each tie imposed that is off by no more than ``reach``."""
        return self.imposed(thetas, reach >= np.abs(self._rows @ thetas.T).T)

    def imposed(self, thetas: Table, holds: Mask) -> Table:
        """The points, with the tie of row i imposed on point k where ``holds[k, i]``."""
        for pairs in self._pairs:
            thetas = _with_equal_sizes(self._region, pairs, thetas, holds)
        return thetas


def _with_equal_sizes(region: Region, pairs: _Pairs, thetas: Table, holds: Mask) -> Table:
    """Each tied set takes the size of a member at zero or at a bound, or else of its first."""
    from scipy.sparse.csgraph import connected_components

    scale = pairs.scale
    is_used = np.count_nonzero(thetas, axis=0) > 0
    among = np.flatnonzero(is_used[pairs.first] | is_used[pairs.second])  # Two zeros are tied.
    point, pair = np.nonzero(holds[:, pairs.rows[among]])
    first = point * len(scale) + pairs.first[among][pair]  # A place in the flattened table.
    second = point * len(scale) + pairs.second[among][pair]
    magnitudes = np.abs(thetas * scale).ravel()
    if np.array_equal(magnitudes[first], np.where(first == second, 0.0, magnitudes[second])):
        return thetas
    graph = sp.coo_array((np.ones(len(first)), (first, second)), shape=(thetas.size, thetas.size))
    count, component = connected_components(graph, directed=False)
    magnitudes[first[first == second]] = 0.0
    is_at_bound = ((thetas == region.lower) | (thetas == region.upper)).ravel()
    is_held = (magnitudes == 0) | is_at_bound
    entries = np.arange(thetas.size)
    leader = np.empty(count, np.intp)
    leader[component[::-1]] = entries[::-1]
    leader[component[is_held]] = entries[is_held]
    sizes = magnitudes[leader[component]].reshape(thetas.shape) / scale
    shared = np.copysign(sizes, thetas) + 0.0
    is_kept = ((leader[component] == entries) & (magnitudes > 0)).reshape(thetas.shape)
    return np.clip(np.where(is_kept, thetas, shared), region.lower, region.upper)


def _tied_pairs(rows: Matrix, scale: Vector) -> _Pairs:
    counts = np.diff(rows.indptr)
    simple = np.flatnonzero((counts == 1) | (counts == 2))
    ends = np.array([rows.indptr[simple], rows.indptr[simple + 1] - 1])
    columns = rows.indices[ends]
    sizes = np.abs(rows.data[ends]) / scale[columns]
    is_tie = np.abs(sizes[0] - sizes[1]) <= 8 * EPS * sizes[0]
    return _Pairs(scale, simple[is_tie], *columns[:, is_tie])
