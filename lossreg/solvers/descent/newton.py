"""Proximal Newton: minimize a quadratic model with the penalty, then search along that move."""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import EPS, Vector
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.results.certificate import dual_point
from lossreg.results.multipliers import Multipliers, shares_of
from lossreg.results.solution import Evaluation, Solution
from lossreg.solvers.descent.blocks import Blocks, most_strained
from lossreg.solvers.descent.forecast import Forecast, Visit
from lossreg.solvers.descent.kernels.sweeps import combine
from lossreg.solvers.descent.kernels.terms import Terms
from lossreg.solvers.descent.quadratic import Quadratic
from lossreg.solvers.kernels.lines import lines_of

NAME = "descent"
MAX_ITER = 200
VANISHED = 1e-20  # An objective this small, per row, is taken to be falling to zero.
_HOPELESS = 1e3  # Per row. The null model has a value of order 1.
# Blocks join the working set in batches, since each batch costs a pass over it.
_SOON_NEEDED, _EARLY, _EARLY_SHARE = 0.7, 30, 0.15
_FEWEST_NEW = 30
_SLOW = 0.1  # A Hessian is renewed when a step leaves more than this share of the gap.
_INEXACT = 4e-2  # How well the model is minimized, where it is only a model.
_SUFFICIENT = 0.1
_HALVINGS = 40
_NEARLY_LEVEL = 1e-3
_LEAST_DAMPING, _FIRST_DAMPING, _MOST_DAMPING, _RELIEF = 1e-12, 3e-2, 1e3, 8.0
_STALLS, _PROGRESS = 6, 1e-6  # Steps that neither halve the gap nor lower the value by this share.


class Descended(NamedTuple):
    solution: Solution
    visit: Visit
    dual: Vector  # The rows' multipliers that give its bound.
    exhausted: bool  # Whether the iterations ran out.
    is_polished: bool = False


class _Point(NamedTuple):
    theta: Vector
    f: Vector
    value: float
    slopes: Vector  # The gradient of the loss in ``f``.
    curvatures: Vector  # The diagonal of its Hessian.


class Newton:
    """For one problem at any ``lam``. The Hessian is kept for as long as it gives good steps."""

    def __init__(self, problem: Problem, clock: Clock, max_iter: int = MAX_ITER) -> None:
        self.problem, self.loss, self.clock, self.max_iter = problem, problem.loss, clock, max_iter
        self.blocks, self.columns = Blocks(problem), lines_of(problem.design.matrix.T)
        self.model: Quadratic | None = None
        self.damping = _LEAST_DAMPING

    def minimize(
        self, lam: float, start: Vector, tol: float, ahead: Forecast | None = None
    ) -> Descended:
        problem, penalty = self.problem, self.problem.penalty(lam)
        terms, exact = self.blocks.terms(penalty), problem.loss.least_squares is not None
        start = start if ahead is None else self._foreseen(terms, start, ahead)
        here = self._point(penalty, start, self._image(start))
        if here.value > _HOPELESS * problem.n:  # A warm start can overflow an exponential.
            rest = self._point(penalty, problem.region.rest, self._image(problem.region.rest))
            here = min(here, rest, key=lambda point: point.value)
        aim, last, best, stalls, step = tol, np.inf, np.inf, 0, 0
        while True:
            pull = -(here.slopes @ problem.design)
            gap, strains = self.blocks.measure(terms, here.theta, pull)
            gap += np.abs(pull[problem.width :]).sum() / problem.size
            stalls = 0 if gap < best / 2 else stalls + 1
            best, exhausted = min(best, gap), step == self.max_iter
            size = abs(here.value)
            vanished = here.value - problem.floor <= VANISHED * problem.n
            over = exhausted or stalls > _STALLS or vanished or self.clock.expired
            if over or gap <= aim * size:
                found = self._certified(lam, penalty, here, pull, exhausted)
                if over or found.solution.is_within(tol):
                    return found
                aim = min(aim, gap / size) / 10
            if self.model is None or (gap > _SLOW * last and not exact):
                self.model = self._model(here.curvatures)
            wanted = min(aim * size / (gap + 1e-300) / 10, _INEXACT)
            reduction = max(wanted, 1e-6) if exact else _INEXACT
            before, last, step = here.value, gap, step + 1
            target = self._target(terms, here.theta, pull, strains, reduction)
            here = self._search(penalty, here, pull, target)
            stalls *= here.value > before - size * min(tol, _PROGRESS)

    def _foreseen(self, terms: Terms, last: Vector, ahead: Forecast) -> Vector:
        """A step from the forecast needs no pass over X, if there is a Hessian to take it with."""
        if self.model is not None:
            strains = self.blocks.measure(terms, *ahead)[1]
            return self._target(terms, *ahead, strains, _INEXACT)
        kept = (ahead.theta * last > 0) | (np.arange(len(last)) >= self.problem.width)
        return np.clip(kept * ahead.theta, terms.lower, terms.upper)

    def _image(self, theta: Vector) -> Vector:
        f = np.zeros(self.problem.n)
        combine(self.columns, theta.nonzero()[0], theta, f)
        return f

    def _point(self, penalty: Regularizer, theta: Vector, f: Vector) -> _Point:
        """An intercept that is nearly optimal takes its last Newton step at once.

        The loss's gradient then sums to zero, so it can serve as the dual point as it is.
        """
        slopes, curvatures = self.loss.derivatives(f)
        total, mass = slopes.sum(), curvatures.sum()
        if self.problem.layout.has_intercept and abs(total) < _NEARLY_LEVEL * mass:
            theta, f, slopes = theta.copy(), f - total / mass, slopes - total / mass * curvatures
            theta[-1] -= total / mass
        return _Point(theta, f, self.loss.value(f) + penalty.value(theta), slopes, curvatures)

    def _model(self, curvatures: Vector) -> Quadratic:
        """Damping gives some curvature to rows that have none, as Huber's outliers."""
        weight = self.loss.weight
        weights = curvatures + self.damping * ((curvatures / weight).mean() or 1.0) * weight
        return Quadratic(self.problem, self.columns, self.blocks, weights)

    def _target(
        self, terms: Terms, start: Vector, pull: Vector, strains: Vector, reduction: float
    ) -> Vector:
        model, p = self.model, self.problem.width
        assert model is not None
        held = int(np.count_nonzero(model.held | (strains == np.inf)))
        strains[model.held] = 0.0
        if (needed := strains > 1).any():
            entering = int(np.count_nonzero(strains[needed] < np.inf))
            count = min(entering + _EARLY + int(_EARLY_SHARE * held), max(_FEWEST_NEW, held))
            model.include(np.flatnonzero(most_strained(strains, _SOON_NEEDED, count)))
        level = pull[p:].sum() / model.root_mass
        theta = model.minimize(terms, start, pull - level * model.means, reduction, self.clock)
        theta[p:] += (level - model.means @ (theta - start)) / model.root_mass
        return theta

    def _search(self, penalty: Regularizer, here: _Point, pull: Vector, target: Vector) -> _Point:
        move = target - here.theta
        image = self._image(move)
        promise = penalty.value(target) - penalty.value(here.theta) - pull @ move
        noise = 64 * EPS * (abs(here.value) + np.abs(pull) @ np.abs(here.theta))
        for length in 0.5 ** np.arange(_HALVINGS):
            theta = target if length == 1 else here.theta + length * move
            there = self._point(penalty, theta, here.f + length * image)
            if there.value <= here.value + _SUFFICIENT * length * promise + noise:
                break
        else:
            there = here
        if length < 1:
            wanted = max(4 * self.damping / length, _FIRST_DAMPING)
            self.model, self.damping = None, min(wanted, max(30 * self.damping, 1.0), _MOST_DAMPING)
        else:
            self.damping = max(self.damping / _RELIEF, _LEAST_DAMPING)
        return there

    def _certified(
        self,
        lam: float,
        penalty: Regularizer,
        here: _Point,
        pull: Vector,
        exhausted: bool,
    ) -> Descended:
        problem, theta, slopes = self.problem, here.theta, here.slopes
        guess = Multipliers(slopes, (), shares_of(problem, penalty, theta, pull), pull)
        bound, dual = dual_point(problem, lam, theta, guess)
        known = Evaluation(lam, theta, here.value)
        solution = Solution(
            problem, lam, theta, NAME, bound, timed_out=self.clock.expired, evaluation=known
        )
        return Descended(solution, Visit(lam, theta, slopes, pull), dual, exhausted)
