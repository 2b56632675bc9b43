"""The mixed-integer program, centred on a known model and scaled by its objective."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lossreg.arrays import Indices, Table, Vector, power_of_two
from lossreg.cvx import Expression, cp, opaque
from lossreg.model.bound_loss import RowSum
from lossreg.model.cardinality import CardinalityProblem
from lossreg.model.restriction import pinned
from lossreg.solvers.conic.formulation import (
    Formulation,
    loss_expression,
    variables_and_constraints,
)
from lossreg.solvers.subsets.candidates import Candidates

_LEAST_UNIT = 1e-9  # The least unit for residuals, relative to y.


@dataclass(frozen=True, eq=False)
class Program:
    form: Formulation
    switches: Expression  # One boolean for each candidate feature.
    cost: Expression  # The L0 terms, which are part of the penalty.
    largest_m: float  # Of the big-M constraints, in the program's units.


def formulate(
    cardinality: CardinalityProblem,
    candidates: Candidates,
    ranges: Table,
    centre: Vector,
    size: float,
    switches: Expression = None,
) -> Program:
    """``size`` is that of the objective near ``centre``, which may be tiny relative to y."""
    problem = pinned(candidates.problem, candidates.all_columns)
    per_row = max(size / problem.n, 0.0)
    residual = np.sqrt(per_row) if problem.loss.is_curved else per_row
    unit = float(power_of_two(np.clip(residual, _LEAST_UNIT, 1)))
    loss = problem.loss
    rescaled = loss.term.in_unit(unit) if isinstance(loss, RowSum) else None
    if rescaled is None:
        unit = factor = 1.0
        centre = np.zeros(problem.size)
        origin = np.zeros(problem.n)
    else:
        assert isinstance(loss, RowSum)
        term, factor = rescaled
        origin = problem.fitted(centre)
        loss = RowSum(term, (loss.y - origin) / unit, loss.weight)
    frame, (X, variable, offset) = variables_and_constraints(
        problem, np.full(problem.size, unit), centre
    )
    near = replace(problem, loss=loss)
    X = X / unit
    offset = (offset - origin) / unit
    if switches is None:
        switches = cp.Variable(max(len(candidates), 1), boolean=True, name="selected")
    cost = _cost(cardinality.fixed_cost, cardinality, candidates, switches)
    penalty = problem.fixed.expr(frame.theta)
    if frame.lam is not None:
        cost += frame.lam * _cost(cardinality.varying_cost, cardinality, candidates, switches)
        penalty += frame.lam * problem.varying.expr(frame.theta)
    links = _links(candidates, ranges / unit, frame.theta / unit, switches)
    form = replace(
        frame,
        loss=factor * loss_expression(near, X, variable, offset),
        penalty=penalty + cost,
        constraints=frame.constraints + links,
    )
    largest_m = np.abs(ranges[:, np.flatnonzero(candidates.feature >= 0)]).max(initial=0.0) / unit
    return Program(form, switches, cost, float(largest_m))


def excluding(candidates: Candidates, switches: Expression, features: Indices) -> Any:
    """A constraint against one subset, and against those of its subsets that cost the same."""
    chosen = np.isin(np.arange(len(candidates)), features)
    signs = np.where(chosen, -np.sign(candidates.costs), 1.0)
    return opaque(signs @ switches) >= 1 + signs[chosen].sum()


def _cost(
    costs: Vector, cardinality: CardinalityProblem, candidates: Candidates, switches: Expression
) -> Expression:
    forced = cp.Constant(costs @ cardinality.used(cardinality.region.projected_zero))
    if not len(candidates):
        return forced
    return forced + costs[cardinality.feature[candidates.firsts]] @ switches


def _links(
    candidates: Candidates, ranges: Table, theta: Expression, switches: Expression
) -> list[Any]:
    """The big-M constraints. A coefficient whose range excludes zero has its switch fixed on."""
    columns = np.flatnonzero(candidates.feature >= 0)
    if not len(columns):
        return [switches == 0]
    low, high = ranges[:, columns]
    own = candidates.feature[columns]
    links = []
    if len(candidates.caps):
        links.append(opaque(candidates.cap_weights @ switches) <= candidates.caps)
    forced = (low > 0) | (high < 0)
    if forced.any():
        links.append(switches[own[forced]] == 1)
    free = np.flatnonzero(~forced)
    if len(free):
        coef = theta[columns[free]]
        on = switches[own[free]]
        links += [coef >= cp.multiply(low[free], on), coef <= cp.multiply(high[free], on)]
    return links
