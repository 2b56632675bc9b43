"""The CVXPY problem that users get, in their own units."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, final

import numpy as np

from lossreg.cvx import Expression, cp, opaque
from lossreg.model.problem import Problem
from lossreg.results import duals
from lossreg.results.duals import Duals, ScaledDuals
from lossreg.results.kkt import stationarity
from lossreg.results.multipliers import read_multipliers
from lossreg.solvers.conic.formulation import Formulation, formulate


@final
@dataclass(frozen=True, eq=False)
class Compiled:
    """An objective on given data, for you to solve or extend.

    Attributes:
        problem: A ``cvxpy.Problem``, whose value is the objective's.
        coef: The coefficients, as a CVXPY expression in your units.
        intercept: The intercept, likewise.
        lam: A DPP ``cvxpy.Parameter``, or None if the objective has no ``lam``.
        switches: For an objective with ``L0``, a boolean variable with one entry per column. A
            coefficient is zero where its switch is off. None for a convex objective.
    """

    problem: Any
    coef: Expression
    intercept: Expression
    lam: Any
    switches: Any = None
    _duals: Callable[[], Duals] | None = field(default=None, repr=False)

    @property
    def duals(self) -> Duals:
        """As ``Fit.duals``, from the last solve of any problem with all of these constraints."""
        if self._duals is None:
            raise ValueError("A program with L0() or Dantzig() has no duals of its rows.")
        return self._duals()


def in_user_units(problem: Problem, form: Formulation, lam: float | None) -> Compiled:
    if form.lam is not None:
        form.lam.value = lam
    units, design = problem.region.units, problem.design
    coef = opaque(cp.multiply(units, form.theta[: len(units)]))
    intercept = cp.Constant(np.zeros(problem.outputs))
    if problem.outputs:
        coef = cp.reshape(coef, (len(units) // design.outputs, design.outputs), order="C")
    if design.layout.has_intercept:
        level = form.theta[len(units) :] if problem.outputs else form.theta[len(units)]
        centre = design.centre[:: design.outputs] @ coef
        intercept = opaque(problem.fit_shift + problem.fit_unit * level - centre)
    elif problem.data.has_implied_intercept:
        intercept = opaque(-problem.data.column_means @ coef)
    objective = cp.Minimize(problem.objective_unit * (form.loss + form.penalty) + problem.constant)
    return Compiled(cp.Problem(objective, form.constraints), coef, intercept, form.lam)


def compile_convex(problem: Problem, lam: float | None) -> Compiled:
    form = formulate(problem, lam or 0.0, for_duals=True)
    return replace(in_user_units(problem, form, lam), _duals=partial(_read_duals, problem, form))


def _read_duals(problem: Problem, form: Formulation) -> Duals:
    theta, unit, handles = form.theta.value, problem.objective_unit, form.handles
    if theta is None or any(each.dual_value is None for each in form.constraints):
        raise ValueError(
            "The program has no duals yet. Solve it first, without integer variables, as in "
            "compiled.problem.solve()."
        )
    f = problem.fitted(theta)
    region = problem.region
    rows = problem.loss.gradient(f) if form.fit is None else form.fit.dual_value / unit
    bounds, linear = (back @ each.duals() / unit for each, back in (handles.bounds, handles.linear))
    budgets = tuple(float(np.sum(each.dual_value)) / unit for each in form.budgets)
    is_fixed = region.lower == region.upper
    if is_fixed.any():  # These have no variable.
        lam = 0.0 if form.lam is None else float(form.lam.value)
        guess = read_multipliers(problem, lam, theta, budgets)
        of_penalties = guess.rows[len(f) + len(linear) :]
        guess = replace(guess, rows=np.concatenate([rows, linear, of_penalties]))
        bounds = np.where(is_fixed, stationarity(problem, lam, theta, guess).bounds, bounds)
    functions = [[each.dual_value for each in own] for own in handles.functions]
    return duals.in_user_units(problem, ScaledDuals(rows, linear, bounds, budgets, functions))
