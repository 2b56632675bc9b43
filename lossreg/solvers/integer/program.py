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

_FINEST = 1e-9  # The least unit for residuals, relative to y.


@dataclass(frozen=True, eq=False)
class Program:
    form: Formulation
    switches: Expression  # One boolean for each candidate feature.
    cost: Expression  # The L0 terms, which are part of the penalty.


def formulate(
    cardinality: CardinalityProblem,
    candidates: Candidates,
    ranges: Table,
    centre: Vector,
    size: float,
    switches: Expression = None,
) -> Program:
    """Build the program. ``size`` is the objective's near ``centre``, which may be tiny relative to
    y.
    """
    problem = pinned(candidates.problem, candidates.columns(np.arange(len(candidates))))
    per_row = max(size / problem.n, 0.0)
    unit = float(
        power_of_two(np.clip(per_row ** (0.5 if problem.loss.is_curved else 1), _FINEST, 1))
    )
    loss = problem.loss
    factor, origin = 1.0, np.zeros(problem.n)
    if isinstance(loss, RowSum) and (rescaled := loss.term.in_unit(unit)) is not None:
        origin, factor = problem.fitted(centre), rescaled[1]
        loss = RowSum(rescaled[0], (loss.y - origin) / unit, loss.weight)
    else:
        unit, centre = 1.0, np.zeros(problem.size)
    frame, (X, variable, offset) = variables_and_constraints(
        problem, np.full(problem.size, unit), centre
    )
    near = replace(problem, loss=loss)
    X, offset = X / unit, (offset - origin) / unit
    if switches is None:
        switches = cp.Variable(max(len(candidates), 1), boolean=True, name="selected")
    cost = _cost(cardinality.fixed_cost, cardinality, candidates, switches)
    penalty = problem.fixed.expr(frame.theta)
    if frame.lam is not None:
        cost += frame.lam * _cost(cardinality.varying_cost, cardinality, candidates, switches)
        penalty += frame.lam * problem.varying.expr(frame.theta)
    form = replace(
        frame,
        loss=factor * loss_expression(near, X, variable, offset),
        penalty=penalty + cost,
        constraints=frame.constraints
        + _links(candidates, ranges / unit, frame.theta / unit, switches),
    )
    return Program(form, switches, cost)


def excluding(candidates: Candidates, switches: Expression, features: Indices) -> Any:
    """A constraint against one subset, and against those of its subsets that cost the same."""
    chosen = np.isin(np.arange(len(candidates)), features)
    signs = np.where(chosen, -1.0 * (candidates.costs > 0), 1.0)
    return opaque(signs @ switches) >= 1 + signs[chosen].sum()


def _cost(
    costs: Vector, cardinality: CardinalityProblem, candidates: Candidates, switches: Expression
) -> Expression:
    forced = costs @ cardinality.used(cardinality.region.projected_zero)
    return cp.Constant(forced) + (
        costs[cardinality.feature[candidates.firsts]] @ switches if len(candidates) else 0
    )


def _links(
    candidates: Candidates, ranges: Table, theta: Expression, switches: Expression
) -> list[Any]:
    """The big-M constraints. A coefficient whose range excludes zero has its switch fixed on."""
    columns = np.flatnonzero(candidates.feature >= 0)
    if not len(columns):
        return [switches == 0]
    (low, high), own = ranges[:, columns], candidates.feature[columns]
    links = (
        [opaque(candidates.cap_weights @ switches) <= candidates.caps]
        if len(candidates.caps)
        else []
    )
    forced = (low > 0) | (high < 0)
    if forced.any():
        links.append(switches[own[forced]] == 1)
    if len(free := np.flatnonzero(~forced)):
        coef, on = theta[columns[free]], switches[own[free]]
        links += [coef >= cp.multiply(low[free], on), coef <= cp.multiply(high[free], on)]
    return links
