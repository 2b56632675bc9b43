"""Proximal Newton: minimize a quadratic model with the penalty, then search along that move."""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import EPS, Vector
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.results.certificate import dual_point
from lossreg.results.multipliers import Multipliers, norm_subgradients
from lossreg.results.solution import Evaluation, Solution
from lossreg.solvers.descent.blocks import Blocks, most_violating
from lossreg.solvers.descent.extrapolation import Extrapolation, Iterate
from lossreg.solvers.descent.kernels.sweeps import combine
from lossreg.solvers.descent.kernels.terms import Terms
from lossreg.solvers.descent.quadratic import Quadratic
from lossreg.solvers.kernels.lines import lines_of

NAME = "descent"
MAX_ITER = 200
VANISHED = 1e-20  # An objective this small, per row, is taken to be falling to zero.
_DIVERGED = 1e3  # Per row. The null model has a value of order 1.
# Blocks join the working set in batches, since each batch costs a pass over it.
_SOON_NEEDED, _EARLY, _EARLY_SHARE = 0.7, 30, 0.15
_FEWEST_NEW = 30
_SLOW = 0.1  # A Hessian is renewed when a step leaves more than this share of the gap.
# The relative accuracy to which the quadratic model of a nonquadratic loss is minimized.
_INEXACT = 4e-2
_SUFFICIENT = 0.1
_STEP_LENGTHS = [0.5**k for k in range(40)]
_NEARLY_CENTRED = 1e-3
_LEAST_DAMPING, _FIRST_DAMPING, _MOST_DAMPING, _DAMPING_DECAY = 1e-12, 3e-2, 1e3, 8.0
# Give up after so many steps that neither halve the gap nor lower the value by this share.
_STALLS, _PROGRESS = 6, 1e-6


class NewtonResult(NamedTuple):
    solution: Solution
    iterate: Iterate
    dual: Vector  # The rows' multipliers that give its bound.
    exhausted: bool  # Whether the iterations ran out.
    is_polished: bool = False


class _Point(NamedTuple):
    theta: Vector
    f: Vector
    value: float
    row_gradient: Vector  # The gradient of the loss in ``f``.
    curvatures: Vector  # The diagonal of its Hessian.


class Newton:
    """Solves one problem at any ``lam``. The Hessian is kept for as long as it gives good steps."""

    def __init__(self, problem: Problem, clock: Clock, max_iter: int = MAX_ITER) -> None:
        self.problem, self.loss, self.clock, self.max_iter = problem, problem.loss, clock, max_iter
        self.blocks, self.columns = Blocks(problem), lines_of(problem.design.matrix.T)
        self.model: Quadratic | None = None
        self.damping = _LEAST_DAMPING

    def minimize(
        self, lam: float, start: Vector, tol: float, ahead: Extrapolation | None = None
    ) -> NewtonResult:
        problem, penalty = self.problem, self.problem.penalty(lam)
        terms, exact = self.blocks.terms(penalty), problem.loss.least_squares is not None
        start = start if ahead is None else self._from_extrapolation(terms, start, ahead)
        here = self._point(penalty, start, self._image(start))
        if here.value > _DIVERGED * problem.n:  # A warm start can overflow an exponential.
            origin = problem.region.projected_zero
            at_origin = self._point(penalty, origin, self._image(origin))
            here = min(here, at_origin, key=lambda point: point.value)
        aim, last, best, stalls, step = tol, np.inf, np.inf, 0, 0
        while True:
            neg_gradient = -(here.row_gradient @ problem.design)
            gap, violations = self.blocks.kkt_violations(terms, here.theta, neg_gradient)
            gap += sum(map(abs, neg_gradient[problem.width :].tolist())) / problem.size
            stalls = 0 if gap < best / 2 else stalls + 1
            best, exhausted = min(best, gap), step == self.max_iter
            size = abs(here.value)
            vanished = here.value - problem.floor <= VANISHED * problem.n
            over = exhausted or stalls > _STALLS or vanished or self.clock.expired
            if over or gap <= aim * size:
                found = self._certified(lam, penalty, here, neg_gradient, exhausted)
                if over or found.solution.is_within(tol):
                    return found
                aim = min(aim, gap / size) / 10
            if self.model is None or (gap > _SLOW * last and not exact):
                self.model = self._model(here.curvatures)
            wanted = min(aim * size / (gap + 1e-300) / 10, _INEXACT)
            reduction = max(wanted, 1e-6) if exact else _INEXACT
            before, last, step = here.value, gap, step + 1
            target = self._target(terms, here.theta, neg_gradient, violations, reduction)
            here = self._search(penalty, here, neg_gradient, target)
            stalls *= here.value > before - size * min(tol, _PROGRESS)

    def _from_extrapolation(self, terms: Terms, last: Vector, ahead: Extrapolation) -> Vector:
        """Step from the extrapolated point with the last Hessian, which needs no pass over X."""
        if self.model is not None:
            violations = self.blocks.kkt_violations(terms, *ahead)[1]
            return self._target(terms, *ahead, violations, _INEXACT)
        kept = (ahead.theta * last > 0) | (np.arange(len(last)) >= self.problem.width)
        return np.clip(kept * ahead.theta, terms.lower, terms.upper)

    def _image(self, theta: Vector) -> Vector:
        f = np.zeros(self.problem.n)
        combine(self.columns, theta.nonzero()[0], theta, f)
        return f

    def _point(self, penalty: Regularizer, theta: Vector, f: Vector) -> _Point:
        """Evaluate the loss at a point, after a last Newton step on a nearly optimal intercept.

        The loss's gradient then sums to zero, so it can serve as the dual point as it is.
        """
        row_gradient, curvatures = self.loss.derivatives(f)
        total, mass = row_gradient.sum(), curvatures.sum()
        if self.problem.layout.has_intercept and abs(total) < _NEARLY_CENTRED * mass:
            theta = theta.copy()
            f = f - total / mass
            row_gradient = row_gradient - total / mass * curvatures
            theta[-1] -= total / mass
        return _Point(theta, f, self.loss.value(f) + penalty.value(theta), row_gradient, curvatures)

    def _model(self, curvatures: Vector) -> Quadratic:
        """The quadratic model. Damping gives curvature to rows that have none."""
        weight = self.loss.weight
        weights = curvatures + self.damping * ((curvatures / weight).mean() or 1.0) * weight
        return Quadratic(self.problem, self.columns, self.blocks, weights)

    def _target(
        self,
        terms: Terms,
        start: Vector,
        neg_gradient: Vector,
        violations: Vector,
        reduction: float,
    ) -> Vector:
        model, p = self.model, self.problem.width
        assert model is not None
        held = int(np.count_nonzero(model.held | (violations == np.inf)))
        violations[model.held] = 0.0
        if np.count_nonzero(needed := violations > 1):
            entering = int(np.count_nonzero(violations[needed] < np.inf))
            count = min(entering + _EARLY + int(_EARLY_SHARE * held), max(_FEWEST_NEW, held))
            model.include(np.flatnonzero(most_violating(violations, _SOON_NEEDED, count)))
        level = sum(neg_gradient[p:].tolist()) / model.root_mass
        theta = model.minimize(
            terms, start, neg_gradient - level * model.means, reduction, self.clock
        )
        theta[p:] += (level - model.means @ (theta - start)) / model.root_mass
        return theta

    def _search(
        self, penalty: Regularizer, here: _Point, neg_gradient: Vector, target: Vector
    ) -> _Point:
        move = target - here.theta
        image = self._image(move)
        predicted = penalty.value(target) - penalty.value(here.theta) - neg_gradient @ move
        noise = 64 * EPS * (abs(here.value) + np.abs(neg_gradient) @ np.abs(here.theta))
        for length in _STEP_LENGTHS:
            theta = target if length == 1 else here.theta + length * move
            there = self._point(penalty, theta, here.f + length * image)
            if there.value <= here.value + _SUFFICIENT * length * predicted + noise:
                break
        else:
            there = here
        if length < 1:
            wanted = max(4 * self.damping / length, _FIRST_DAMPING)
            self.model, self.damping = None, min(wanted, max(30 * self.damping, 1.0), _MOST_DAMPING)
        else:
            self.damping = max(self.damping / _DAMPING_DECAY, _LEAST_DAMPING)
        return there

    def _certified(
        self, lam: float, penalty: Regularizer, here: _Point, neg_gradient: Vector, exhausted: bool
    ) -> NewtonResult:
        problem, theta, row_gradient = self.problem, here.theta, here.row_gradient
        guess = Multipliers(
            row_gradient, (), norm_subgradients(problem, penalty, theta, neg_gradient), neg_gradient
        )
        bound, dual = dual_point(problem, lam, theta, guess)
        known = Evaluation(lam, theta, here.value)
        solution = Solution(
            problem, lam, theta, NAME, bound, timed_out=self.clock.expired, evaluation=known
        )
        return NewtonResult(
            solution, Iterate(lam, theta, row_gradient, neg_gradient), dual, exhausted
        )
