"""The point of a path that a criterion prefers."""

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.model.problem import Problem
from lossreg.results.criteria import Criteria
from lossreg.results.curves import Curve, Formula
from lossreg.results.freedom import Freedom
from lossreg.results.vertices import Vertices
from lossreg.roots import with_minima


def best_point(problem: Problem, curve: Curve, criterion: str) -> Vertices:
    """Among the knots or the grid. Ridge has neither, and is searched over every ``lam``."""
    criteria = Criteria(problem)
    criteria.require(criterion)
    freedom, points = Freedom(problem, curve.vertices.support), curve.points

    def measure(points: Vertices) -> Table:
        thetas = map(points.theta, range(len(points.lambdas)))
        pairs = zip(thetas, points.lambdas.tolist(), strict=True)
        return np.array([(problem.loss_value(at), freedom(at, lam)) for at, lam in pairs]).T

    def scores(lambdas: Vector) -> Vector:
        return criteria.scores(criterion, *measure(curve.at(lambdas)))

    if isinstance(curve, Formula):
        freedom = Freedom(problem, np.arange(problem.size))
        points = curve.at(with_minima(scores, curve.scan(problem.fitted)))
    return points.take(np.array([criteria.best(criterion, *measure(points))]))
