"""The point of a path that a criterion prefers."""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.model.estimation import estimated_at
from lossreg.model.problem import Problem
from lossreg.results.criteria import Criteria
from lossreg.results.curves import ClosedForm, Curve
from lossreg.results.extension import recent_fall
from lossreg.results.freedom import DegreesOfFreedom
from lossreg.results.vertices import Vertices
from lossreg.roots import with_minima

FLAT_CRITERION = 0.1  # A fall of this much in the deviance decides nothing.
_AIC_CHARGE = 2.0


class Choice(NamedTuple):
    """The candidates of a criterion, with their losses and degrees of freedom."""

    criteria: Criteria
    criterion: str
    points: Vertices
    losses: Vector
    freedoms: Vector

    def point(self) -> Vertices:
        best = self.criteria.best(self.criterion, self.losses, self.freedoms)
        return self.points.take(np.array([best]))

    @property
    def fall(self) -> float:
        return recent_fall(self._deviances())

    @property
    def is_cut_off(self) -> bool:
        """Whether the last point wins by more than the AIC's charge for one coefficient."""
        return recent_fall(self._deviances(), 1) > _AIC_CHARGE

    def _deviances(self) -> Vector:
        """The scores. AIC stands in for the two criteria that are on another scale."""
        name = "aic" if self.criterion in ("cp", "adjusted_r2") else self.criterion
        return np.nan_to_num(self.criteria.scores(name, self.losses, self.freedoms))


def choose(problem: Problem, curve: Curve, criterion: str, weights: str | None) -> Choice:
    """Choose among the knots or the grid. Ridge has neither, and is searched over every ``lam``."""
    criteria = Criteria(problem, weights)
    criteria.require(criterion)
    freedom = DegreesOfFreedom(problem, curve.vertices.support)
    points = curve.points

    def measure(points: Vertices) -> Table:
        thetas = map(points.theta, range(len(points.lambdas)))
        pairs = zip(thetas, points.lambdas.tolist(), strict=True)
        return np.array([_loss_and_freedom(freedom, *each) for each in pairs]).T

    def scores(lambdas: Vector) -> Vector:
        return criteria.scores(criterion, *measure(curve.at(lambdas)))

    if isinstance(curve, ClosedForm):
        freedom = DegreesOfFreedom(problem, np.arange(problem.size))
        points = curve.at(with_minima(scores, curve.scan(problem.fitted)))
    return Choice(criteria, criterion, points, *measure(points))


def _loss_and_freedom(freedom: DegreesOfFreedom, theta: Vector, lam: float) -> tuple[float, float]:
    """Where each point has its own estimate of a parameter, the loss is the full likelihood's."""
    problem = freedom.problem
    if not problem.user_loss.is_estimated:
        return problem.loss_value(theta), freedom(theta, lam)
    problem = estimated_at(problem, theta)
    saturated = problem.data.weight @ problem.user_loss.saturated(problem.data.y)
    loss = problem.loss_value(theta) + problem.loss_factor * saturated / problem.value_unit
    return loss, DegreesOfFreedom(problem, np.flatnonzero(theta))(theta, lam)
