"""Which edges of a batch are optimal. Nothing here moves a point towards the optimum.

Most edges are proven by the KKT check of the event loop. The duality gap decides the others, and
every point at ``lam = 0``, where rounding can hide a better optimum far away.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.clock import Clock
from lossreg.results.vertices import Stretch
from lossreg.solvers.homotopy.parametrizations import Parametrization
from lossreg.solvers.homotopy.phase import Batch

# Whether ``theta`` is optimal at ``lam``, given the tracer's multipliers if it has them, and
# whether tracing is careful already, so that a failure would not get a more accurate point.
IsOptimal = Callable[[float, Vector, Vector | None, bool], bool]

_STEEP_FALL = 1e-4  # A knot at this share of the last is zero, if the edge ends in an exact fit.
_EXACT_FIT = 1e-7  # A fit is exact if its loss is this share of the objective at the last knot.
_SHARES_LEFT = (1e-8, 1e-6, 1e-4, 1e-2)  # Where a failed edge may be cut, from its far end.
_MOST_DOUBTS = 8  # With more in one batch, careful tracing costs less than the duality gaps.


class Checks(NamedTuple):
    is_optimal: IsOptimal
    tol: float
    clock: Clock


class Edges:
    """Edge ``k`` leads to vertex ``k``."""

    def __init__(self, parametrization: Parametrization, batch: Batch, checks: Checks) -> None:
        self.parametrization = parametrization
        self.problem = parametrization.problem
        self.batch = batch
        self.checks = checks
        traced = parametrization.lambdas(batch)
        self.lambdas = np.minimum.accumulate(traced)
        # Rounding can turn the path back. The KKT check then holds only at the greater lam.
        # Lowering lam by some share adds at most that share to the relative gap, and the KKT check
        # leaves half of the tolerance for that.
        self.has_turned_back = traced > (1 + checks.tol / 2) * self.lambdas

    def count_proven(self, lam_min: float, is_start_proven: bool) -> int:
        """How many of the vertices are proven, up to the first that reaches ``lam_min``."""
        count = self._count_wanted(lam_min)
        doubtful = self._doubtful(count)
        if doubtful[:1] == [1] and not is_start_proven and not self._holds_along(1, 0.0):
            return 1
        for seen, k in enumerate(doubtful):
            if seen == _MOST_DOUBTS and not self.batch.is_careful:
                return k
            if not self._edge_holds(k):
                return k
        last = count - 1
        if self.lambdas[last] == 0 and last not in doubtful:
            return count if self._holds_along(last, 1.0) else last
        if self.batch.ends_in_ray and self.lambdas[last] > lam_min:
            return count if self.holds(0.0, self.batch.coefs[last]) else last
        return count

    def proven_part(self, k: int) -> Stretch | None:
        """A proven point far along an edge that fails, if that edge spans decades of ``lam``."""
        batch = self.batch
        high, low = self.lambdas[k - 1 : k + 1]
        is_ray = batch.ends_in_ray and k == len(batch.t) - 1
        is_long = low < _SHARES_LEFT[-1] * high and not self.parametrization.reciprocal
        for left in _SHARES_LEFT:
            if is_ray and self.holds(left * high, batch.coefs[k - 1]):
                return Stretch(np.array([left * high]), batch.columns, batch.coefs[None, k - 1])
            if is_long and self._holds_along(k, 1 - left) and self._holds_along(k, 0.5):
                lam, coefs = self._along(k, 1 - left)
                return Stretch(np.array([lam]), batch.columns, coefs[None, :])
        return None

    def holds(self, lam: float, coefs: Vector, multipliers: Vector | None = None) -> bool:
        self.checks.clock.require_time()
        theta = self.parametrization.theta(self.batch.columns, coefs)
        if lam == np.inf:
            return True
        if multipliers is not None:
            multipliers = self.parametrization.own_multipliers(multipliers, theta)
        return self.checks.is_optimal(lam, theta, multipliers, self.batch.is_careful)

    def _count_wanted(self, lam_min: float) -> int:
        lambdas = self.lambdas
        reached = (lambdas[1:] <= lam_min).nonzero()[0]
        count = int(reached[0]) + 2 if len(reached) else len(lambdas)
        if lam_min == 0 and not self.parametrization.reciprocal:
            is_steep = lambdas[1:count] <= _STEEP_FALL * lambdas[: count - 1]
            for k in (1 + is_steep.nonzero()[0]).tolist():
                if lambdas[k] > 0 and self._extend_to_exact_fit(k):
                    return k + 1
        return count

    def _extend_to_exact_fit(self, k: int) -> bool:
        """Carry an edge on to ``lam = 0``, if it is proven to end there in an exact fit.

        Rounding can turn the many ties of an exact fit into knots just above zero.
        """
        batch = self.batch
        high, low = self.lambdas[k - 1 : k + 1]
        beyond = low / (high - low)
        start = batch.coefs[k - 1]
        end = batch.coefs[k] + beyond * (batch.coefs[k] - start)
        value = self.problem.convex().value
        theta = self.parametrization.theta
        before = value(theta(batch.columns, start), high)
        if value(theta(batch.columns, end), 0.0) > _EXACT_FIT * before or not self.holds(0.0, end):
            return False
        self.lambdas = np.append(self.lambdas[:k], 0.0)
        self.batch = batch._replace(coefs=np.vstack([batch.coefs[:k], end]))
        return True

    def _doubtful(self, count: int) -> list[int]:
        """The edges that the KKT check does not prove.

        The least objective rises with ``lam``, and no faster than that does. So its value at one
        vertex decides most of those before. Under a bound on the gradient, it falls instead.
        """
        batch = self.batch
        doubtful = set(self.has_turned_back[:count].nonzero()[0].tolist())
        least = 0.0
        rate = np.inf  # The objective is at most this multiple of lam.
        for k in batch.excess[:count].nonzero()[0][::-1].tolist():
            lam = self.lambdas[k]
            if batch.excess[k] == np.inf:
                doubtful.add(k)
            elif 0 < lam < np.inf:
                factor = self.checks.tol * self.parametrization.objective_factor(batch.t[k])
                needed = batch.excess[k] / factor
                if self.problem.bounds_gradient or least < needed <= rate * lam:
                    least = self._objective(k)
                    rate = least / lam
                if needed > least:
                    doubtful.add(k)
        return sorted(doubtful)

    def _objective(self, k: int) -> float:
        """The part of it that the fit can change."""
        theta = self.parametrization.theta(self.batch.columns, self.batch.coefs[k])
        return self.problem.magnitude(self.problem.value(theta, self.lambdas[k]), theta)

    def _edge_holds(self, k: int) -> bool:
        """An edge that has turned back is stored as a jump, which its ends prove by convexity.

        Its traced multipliers are those of a greater ``lam``, so its end may need others.
        """
        if self.has_turned_back[k]:
            return self._holds_along(k, 1.0) or self.holds(self.lambdas[k], self.batch.coefs[k])
        return self._holds_along(k, 1.0) and self._holds_along(k, 0.5)

    def _holds_along(self, k: int, share: float) -> bool:
        """Whether the point a share of the way along an edge is optimal.

        The gap is quadratic along an edge, so its ends and its middle bound it.
        """
        lam, coefs = self._along(k, share)
        batch = self.batch
        if batch.multipliers is None or lam == np.inf:
            return self.holds(lam, coefs)
        factor = self.parametrization.objective_factor(_between(batch.t, k, share))
        return self.holds(lam, coefs, _between(batch.multipliers, k, share) / factor)

    def _along(self, k: int, share: float) -> tuple[float, Vector]:
        coefs = _between(self.batch.coefs, k, share)
        if not self.parametrization.reciprocal:
            return float(_between(self.lambdas, k, share)), coefs
        with np.errstate(divide="ignore"):
            return float(1 / _between(1 / self.lambdas, k, share)), coefs


def _between(values: Table, k: int, share: float) -> Any:
    """The ends of the edge, and entries that are the same at both, are not rounded."""
    if share == 1:
        return values[k]
    return values[k - 1] + share * (values[k] - values[k - 1])
