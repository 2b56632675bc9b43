"""A strong feasible model to start a search from: relax, round, then swap.

The relaxation is the convex problem on all the features. It is rounded by dropping the features
that matter least, a few at a time. Single features are then added, dropped or swapped while that
helps. Every subset is judged by solving it, so any convex penalty and constraints will do.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from lossreg.arrays import Indices, Vector
from lossreg.clock import Clock
from lossreg.model.regularizer import Regularizer
from lossreg.model.separable import Separable
from lossreg.solvers.subsets.candidates import Incumbent, Incumbents
from lossreg.solvers.subsets.moves import QuadraticModel
from lossreg.solvers.subsets.refit import Refitter, Trial
from lossreg.solvers.subsets.scope import has_bounds

_DROPPED_SHARE = 0.25  # Of the features that are still too many, in one step of the rounding.
_PATIENCE = 12  # The moves that are tried in vain before a subset counts as a local optimum.
_INFEASIBILITY_WEIGHT = 1e4  # On the squares of the coefficients that should be zero, per row.
_LEAST_PROGRESS = 1e-6  # The relative fall in that sum for which a swap is made.


class Start:
    """It offers every model that it finds to the incumbents."""

    def __init__(self, incumbents: Incumbents, refitter: Refitter, clock: Clock) -> None:
        self.incumbents = incumbents
        self.candidates = incumbents.candidates
        self.refitter = refitter
        self.clock = clock
        self.seen: dict[bytes, Incumbent] = {}

    def find(self) -> None:
        candidates = self.candidates
        earlier = list(self.incumbents.best)
        if has_bounds(candidates) or not candidates.problem.region.is_everywhere:
            self._round_relaxation()
        else:  # The relaxation would fit any target, and so say nothing.
            self._fit(np.empty(0, np.intp), None)
        sizes = range(1, len(earlier)) if self.incumbents.by_size else [len(earlier) - 1]
        for size in sizes:
            for model in [self.incumbents.best[size], earlier[size]]:
                if model.value < np.inf and not self.clock.expired:
                    self._swap(self._fit(model.features, model.theta), size)

    def _fit(self, features: Indices, start: Vector | None) -> Incumbent:
        """The model lists only the features that it uses. If infeasible, its value is infinite."""
        candidates = self.candidates
        key = np.sort(features).tobytes()
        if key not in self.seen:
            trial = self.refitter.fit(candidates.columns(features), start)
            used = candidates.features_of(trial.theta)
            self.seen[key] = Incumbent(trial.value + candidates.cost(used), used, trial.theta)
            self.incumbents.offer(self.seen[key])
        return self.seen[key]

    def _round_relaxation(self) -> None:
        candidates = self.candidates
        model = self._fit(np.arange(len(candidates)), None)
        while model.value < np.inf and len(model.features) and self._may_gain_by_dropping(model):
            ranked = self._by_importance(model)
            smaller = self._without_the_last(ranked, model.theta)
            if smaller is None:
                if not self.incumbents.has_feasible:
                    self._restore_feasibility(self._leading(ranked), model.theta)
                return
            model = smaller

    def _may_gain_by_dropping(self, model: Incumbent) -> bool:
        """Dropping features never lowers the convex part, so that part bounds what it can give."""
        candidates = self.candidates
        if not candidates.allows(model.features):
            return True
        if self.clock.expired:
            return False
        convex_part = model.value - candidates.costs[model.features].sum()
        return self.incumbents.by_size or convex_part < self.incumbents.cutoffs[-1]

    def _by_importance(self, model: Incumbent) -> Indices:
        assert model.theta is not None
        costs = QuadraticModel(self.candidates, model.theta).dropping_costs()
        return self.candidates.ranked(model.features, costs)

    def _leading(self, ranked: Indices) -> Indices:
        """As many of the first features as the caps allow."""
        chosen = np.empty(0, np.intp)
        for feature in ranked[:, None]:
            if self.candidates.fitting(chosen, feature)[0]:
                chosen = np.append(chosen, feature)
        return chosen

    def _without_the_last(self, ranked: Indices, start: Vector | None) -> Incumbent | None:
        """A feasible model on fewer features: without several of the last, or else without one."""
        surplus = len(ranked) - len(self._leading(ranked))
        count = surplus if self.clock.expired else int(_DROPPED_SHARE * (surplus or len(ranked)))
        subsets = []
        while count > 1:
            subsets.append(ranked[:-count])
            count //= 2
        subsets += [np.delete(ranked, k) for k in reversed(range(len(ranked)))][:_PATIENCE]
        for subset in subsets:
            model = self._fit(subset, start)
            if model.value < np.inf:
                return model
            if self.refitter.clock.expired:
                break
        return None

    def _restore_feasibility(self, features: Indices, start: Vector | None) -> None:
        """Swap features while that lowers the least size that the other coefficients can have."""
        trial = self._nearest_feasible(features, start)
        while self._fit(features, trial.theta).value == np.inf:
            for swapped in islice(self._swaps_by_size(features, trial.theta), _PATIENCE**2):
                if self.refitter.clock.expired:
                    return
                nearer = self._nearest_feasible(swapped, trial.theta)
                if nearer.value < (1 - _LEAST_PROGRESS) * trial.value:
                    break
            else:
                return
            features, trial = swapped, nearer

    def _nearest_feasible(self, features: Indices, start: Vector | None) -> Trial:
        """The fit on all the columns, with a heavy ridge on those outside the subset."""
        candidates = self.candidates
        problem = candidates.problem
        is_outside = problem.layout.padded(~candidates.columns(features))
        ridge = Separable(np.zeros(problem.size), _INFEASIBILITY_WEIGHT * problem.n * is_outside)
        elastic = replace(problem, fixed=problem.fixed + Regularizer(ridge))
        return replace(self.refitter, problem=elastic).fit(candidates.all_columns, start)

    def _swaps_by_size(self, features: Indices, theta: Vector) -> Iterator[Indices]:
        """The largest coefficients outside the subset replace the smallest inside it."""
        candidates = self.candidates
        outside = np.setdiff1d(candidates.features_of(theta), features)
        inside = candidates.ranked(features, theta**2)[::-1]
        for entering in candidates.ranked(outside, theta**2):
            for leaving in inside:
                swapped = np.append(features[features != leaving], entering)
                if candidates.allows(swapped):
                    yield swapped

    def _swap(self, model: Incumbent, most: int) -> None:
        """Make the first move that helps, for as long as one of the likeliest does."""
        while model.value < np.inf:
            for features in islice(self._likely_moves(model, most), _PATIENCE):
                if self.clock.expired:
                    return
                moved = self._fit(features, model.theta)
                if moved.value < model.value - self.incumbents.tol * abs(model.value):
                    break
            else:
                return
            model = moved

    def _likely_moves(self, model: Incumbent, most: int) -> Iterator[Indices]:
        """The subsets that are one move away, the most promising first."""
        assert model.theta is not None
        candidates = self.candidates
        used, changes = QuadraticModel(candidates, model.theta).swapping_costs()
        # The owner of each entry of theta, and last that of no entry. -1 stands for no feature.
        owner = np.full(len(model.theta) + 1, -1)
        owner[: len(candidates.feature)] = candidates.feature
        leaving = owner[np.append(used, -1)]
        costs = np.append(candidates.costs, 0.0)
        changes += costs[owner] - costs[leaving][:, None]
        changes[np.flatnonzero(leaving[:-1] < 0)] = np.inf
        changes[:, np.flatnonzero((owner[:-1] < 0) | np.isin(owner[:-1], model.features))] = np.inf
        changes[-1, -1] = np.inf
        if len(model.features) >= most:
            changes[-1] = np.inf
        if not candidates.costs.any():  # Dropping alone then saves nothing.
            changes[:, -1] = np.inf
        for place in np.argsort(changes, axis=None)[: np.count_nonzero(changes < np.inf)]:
            i, j = np.unravel_index(place, changes.shape)
            features = np.append(model.features[model.features != leaving[i]], owner[j])
            features = features[features >= 0]
            if candidates.allows(features):
                yield features
