"""A problem whose loss has a parameter that is estimated with the coefficients.

At each value of it the problem is convex. All those problems share their units and points.
"""

from dataclasses import replace
from typing import TypeVar

from lossreg.arrays import Vector
from lossreg.model.bound_loss import RowSum
from lossreg.model.losses import RowLoss
from lossreg.model.problem import Problem
from lossreg.model.profile import ProfileLikelihood

AnyProblem = TypeVar("AnyProblem", bound=Problem)


def estimated_at(problem: AnyProblem, theta: Vector) -> AnyProblem:
    """The problem with the parameter that is likeliest at this point, if it has one."""
    if not problem.user_loss.is_estimated:
        return problem
    best = ProfileLikelihood.of(problem).likeliest(problem.fitted(theta))
    return with_loss(problem, problem.user_loss.with_theta(best, is_estimated=True))


def with_loss(problem: AnyProblem, loss: RowLoss) -> AnyProblem:
    """``loss`` differs from the problem's own only in that parameter."""
    assert isinstance(problem.loss, RowSum)
    term = loss.normalized(problem.data.y, problem.data.weight, problem.scaling).loss
    return replace(problem, user_loss=loss, loss=replace(problem.loss, term=term))


def require_given(problem: Problem, what: str) -> None:
    """For what cannot alternate with estimating the parameter."""
    if problem.user_loss.is_estimated:
        raise ValueError(
            f"{problem.label} estimates theta, but {what} a fixed one. Take it from a fit with "
            "all columns, as in NegativeBinomial(theta=fit.theta)."
        )
