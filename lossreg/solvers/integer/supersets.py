"""Valid inequalities from the fits of subsets.

No subset of a set T of features fits better than T does. With ``v`` for the least value of the
convex part, every model therefore has

    convex part >= v(T) - (v(T) - v(all)) * (the number of its switches that are on outside T).
"""

from typing import Any

import numpy as np

from lossreg.arrays import Indices, Mask, Vector
from lossreg.cvx import Expression, opaque
from lossreg.solvers.subsets.refit import Trial
from lossreg.solvers.subsets.search import Searcher

# A bound this many objectives above the least rules out as much as any higher one.
_HIGHEST_RISE = 10.0


class Supersets:
    def __init__(self, searcher: Searcher) -> None:
        self.searcher = searcher
        self.trials: dict[bytes, Trial] = {}
        self.everything = np.ones(len(searcher.candidates), bool)
        self.whole = self._fit(self.everything, None)

    def leave_each_out(self) -> list[Vector]:
        """Fit without each feature in turn. Returns the points."""
        sets = ~np.eye(len(self.everything), dtype=bool)
        clock = self.searcher.clock
        return [self._fit(chosen, self.whole.theta).theta for chosen in sets if not clock.expired]

    def grow(self, features: Indices, theta: Vector) -> list[Vector]:
        """Add features, the least useful first, while the set still cannot beat the best model."""
        searcher = self.searcher
        candidates = self.searcher.candidates
        points = []
        chosen = np.isin(np.arange(len(candidates)), features)
        needed = searcher.incumbents.cutoffs[-1] - candidates.cost(features)
        problem = candidates.problem
        gradient = np.abs(problem.loss.gradient(problem.fitted(theta)) @ problem.design)
        for feature in np.argsort(gradient[candidates.firsts]).tolist():
            if not (chosen[feature] or searcher.clock.expired):
                chosen[feature] = True
                trial = self._fit(chosen, theta)
                chosen[feature] = trial.bound >= needed
                points.append(trial.theta)
        return points

    def cuts(self, convex_part: Expression, switches: Expression, size: float) -> list[Any]:
        """``size`` is that of the objective, which also caps the bound of an infeasible set."""
        if not np.isfinite(self.whole.bound):
            return []
        outside = ~np.array([np.frombuffer(key, bool) for key in self.trials])
        bounds = np.array([trial.bound for trial in self.trials.values()])
        rises = np.clip((bounds - self.whole.bound) / size, 0.0, _HIGHEST_RISE)
        height = (convex_part - self.whole.bound) / size
        return [height >= rises - opaque(rises[:, None] * outside @ switches)]

    def _fit(self, chosen: Mask, start: Vector | None) -> Trial:
        key = chosen.tobytes()
        if key not in self.trials:
            used = self.searcher.candidates.columns(np.flatnonzero(chosen))
            self.trials[key] = self.searcher.refitter.fit(used, start)
        return self.trials[key]
