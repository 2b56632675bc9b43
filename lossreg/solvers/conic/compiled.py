"""The CVXPY problem that users get, in their own units."""

from dataclasses import dataclass
from typing import Any, final

from lossreg.cvx import Expression, cp, opaque
from lossreg.model.problem import Problem
from lossreg.solvers.conic.formulation import Formulation


@final
@dataclass(frozen=True, eq=False)
class Compiled:
    """An objective on given data, for you to solve or extend.

    Attributes:
        problem: A ``cvxpy.Problem``, whose value is the objective's.
        coef: The coefficients, as a CVXPY expression in your units.
        intercept: The intercept, likewise.
        lam: A DPP ``cvxpy.Parameter``, or None if the objective has no ``lam``.
    """

    problem: Any
    coef: Expression
    intercept: Expression
    lam: Any


def in_user_units(problem: Problem, form: Formulation, lam: float | None) -> Compiled:
    if form.lam is not None:
        form.lam.value = lam
    units, design = problem.region.units, problem.design
    coef = opaque(cp.multiply(units, form.theta[: len(units)]))
    intercept = cp.Constant(0.0)
    if design.layout.has_intercept:
        level = problem.fit_shift + problem.fit_unit * form.theta[len(units)]
        intercept = opaque(level - design.centre @ coef)
    objective = cp.Minimize(problem.objective_unit * (form.loss + form.penalty) + problem.constant)
    return Compiled(cp.Problem(objective, form.constraints), coef, intercept, form.lam)
