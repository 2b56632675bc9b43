"""The mixed-integer program, centred on a known model and scaled by its objective."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lossreg.arrays import Indices, Table, Vector, power_of_two
from lossreg.cvx import Expression, cp, opaque
from lossreg.model.bound_loss import RowSum
from lossreg.model.counted import CountedProblem
from lossreg.model.problem import Problem
from lossreg.model.restriction import pinned
from lossreg.solvers.conic.formulation import Formulation, loss_expression, scaffold
from lossreg.solvers.subsets.menu import Menu

_FINEST = 1e-9  # The least unit for residuals, beside y.


@dataclass(frozen=True, eq=False)
class Program:
    """The loss is ``factor`` times that of ``near``, whose fit is ``(f - origin) / unit``."""

    form: Formulation
    switches: Expression  # One boolean for each item of the menu.
    price: Expression  # The L0 terms, which are part of the penalty.
    near: Problem
    fit: Expression
    origin: Vector
    unit: float
    factor: float


def formulate(
    counted: CountedProblem, menu: Menu, ranges: Table, centre: Vector, size: float
) -> Program:
    """``size`` is that of the objective near ``centre``. It may be tiny beside the size of y."""
    problem = pinned(menu.problem, menu.columns(np.arange(len(menu))))
    per_row = max(size / problem.n, 0.0)
    unit = float(
        power_of_two(np.clip(per_row ** (0.5 if problem.loss.is_curved else 1), _FINEST, 1))
    )
    loss = problem.loss
    assert isinstance(loss, RowSum)
    rescaled = loss.term.in_unit(unit)
    if rescaled is None:
        rescaled, unit, centre = (loss.term, 1.0), 1.0, np.zeros(problem.size)
    frame, (X, variable, offset) = scaffold(problem, np.full(problem.size, unit), centre)
    origin = problem.fitted(centre)
    near = replace(problem, loss=RowSum(rescaled[0], (loss.y - origin) / unit, loss.weight))
    X, offset = X / unit, (offset - origin) / unit
    switches = cp.Variable(max(len(menu), 1), boolean=True, name="selected")
    price = _price(counted.fixed_price, counted, menu, switches)
    penalty = problem.fixed.expr(frame.theta)
    if frame.lam is not None:
        price += frame.lam * _price(counted.varying_price, counted, menu, switches)
        penalty += frame.lam * problem.varying.expr(frame.theta)
    form = replace(
        frame,
        loss=rescaled[1] * loss_expression(near, X, variable, offset),
        penalty=penalty + price,
        constraints=frame.constraints + _links(menu, ranges / unit, frame.theta / unit, switches),
    )
    fit = opaque(X @ variable + offset)
    return Program(form, switches, price, near, fit, origin, unit, rescaled[1])


def excluding(menu: Menu, switches: Expression, items: Indices) -> Any:
    """A constraint against one subset, and against those of its subsets that cost the same."""
    chosen = np.isin(np.arange(len(menu)), items)
    signs = np.where(chosen, -1.0 * (menu.prices > 0), 1.0)
    return opaque(signs @ switches) >= 1 + signs[chosen].sum()


def _price(prices: Vector, counted: CountedProblem, menu: Menu, switches: Expression) -> Expression:
    forced = prices @ counted.used(counted.region.rest)
    return cp.Constant(forced) + (prices[counted.item[menu.firsts]] @ switches if len(menu) else 0)


def _links(menu: Menu, ranges: Table, theta: Expression, switches: Expression) -> list[Any]:
    """A coefficient whose range does not reach zero leaves its switch no choice."""
    columns = np.flatnonzero(menu.item >= 0)
    if not len(columns):
        return [switches == 0]
    (low, high), own = ranges[:, columns], menu.item[columns]
    links = [opaque(menu.loads @ switches) <= menu.caps] if len(menu.caps) else []
    forced = (low > 0) | (high < 0)
    if forced.any():
        links.append(switches[own[forced]] == 1)
    if len(free := np.flatnonzero(~forced)):
        coef, on = theta[columns[free]], switches[own[free]]
        links += [coef >= cp.multiply(low[free], on), coef <= cp.multiply(high[free], on)]
    return links
