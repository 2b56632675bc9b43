"""Whether a loss's formula keeps its rows apart, and whether what was derived agrees with it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.cvx import Expression, cp
from lossreg.model.formula.expressions import LARGEST_VALUE, UnderivedError, refusal, value_of
from lossreg.model.formula.functions import STEEP, Formula
from lossreg.model.formula.nodes import Node, have_same_atoms, have_same_numbers
from lossreg.model.losses import centre_of

# From targets to the formula's expression, and the variable f in it.
Build = Callable[[Vector], tuple[Expression, Expression]]

_CHECKED_ROWS = 200
_PROBES = np.array([[-2.7], [-0.6], [0.0], [0.4], [3.1]])  # In spreads of the targets.
# Two ways of computing a number may differ by this share of the terms that it is made of.
_AGREEMENT = 1e-11
_UNDERFLOW = 1e-300
_MIXES_TARGETS = "a row's value depends on other rows of y, as it does with y.mean()"


def require_separate_targets(
    term: object,
    build: Build,
    y: Vector,
    read: Callable[[Vector], Node] | None = None,
    tree: Node | None = None,
) -> None:
    """Raise unless each row's term is the same among other rows, and in another place.

    The distinct targets are read again in three sets: the least, the greatest, and the rest. Trees
    of the same atoms are compared by their numbers, and anything else by its values.
    """
    targets, place = np.unique(y, return_inverse=True)

    def is_alike(part: Indices) -> bool:
        rows = np.flatnonzero((part[0] <= place) & (place <= part[-1]))
        within = place[rows] - part[0]
        if len(part) == 1:  # CVXPY would broadcast a single row as it does a scalar.
            part = np.repeat(part, 2)
        if read is not None and tree is not None:
            among_all = tree.take(rows)
            alone = read(targets[part]).take(within)
            if have_same_atoms(among_all, alone):
                return have_same_numbers(among_all, alone, among_all, _AGREEMENT)
        f = _fitted_probes(targets)
        whole = _values(*build(y), f[:, place])[:, rows]
        own = _values(*build(targets[part]), f[:, part])[:, within]
        return np.allclose(whole, own, _AGREEMENT, 0.0, equal_nan=True)

    parts = np.split(np.arange(len(targets)), [1, max(len(targets) - 1, 1)])
    try:
        is_separate = all(is_alike(part) for part in parts if len(part))
    except (ValueError, IndexError, ArithmeticError) as error:
        raise refusal(term, f"{_MIXES_TARGETS}, so it fails on some of the rows alone") from error
    if not is_separate:
        raise refusal(term, _MIXES_TARGETS)


def mixes_fitted_values(build: Build, y: Vector) -> bool:
    """Whether moving half of f changes the other rows. Any two rows differ in a binary digit."""
    expression, variable = build(y)
    f = _fitted_probes(y)
    before = _values(expression, variable, f)
    for digit in range((len(y) - 1).bit_length()):
        has_digit = (np.arange(len(y)) >> digit) % 2 == 1
        for moves in (has_digit, ~has_digit):
            after = _values(expression, variable, np.where(moves, f[::-1], f))
            if not np.allclose(before[:, ~moves], after[:, ~moves], _AGREEMENT, 0.0, True):
                return True
    return False


def require_agreement(formula: Any, y: Vector, loss: Formula, targets: Vector, least: Any) -> None:
    """Compare ``least + loss(f - targets)`` and its slopes with CVXPY's values, on some rows."""
    f = centre_of(targets) + _spread(targets) * _PROBES
    rows = slice(None, None, 1 + len(y) // _CHECKED_ROWS)
    least = np.broadcast_to(least, y.shape)[rows]
    loss = loss.take(rows)
    y, targets = y[rows], targets[rows]
    f = f + np.zeros(len(y))
    with np.errstate(all="ignore"):
        theirs = value_of(formula(np.tile(y, len(f)), cp.Constant(f.ravel()))).reshape(f.shape)
        ours = loss.row_values(targets, f) + least
        slopes = np.array([loss.derivative(targets, each) for each in f])
        slopes = np.where(np.abs(slopes) < STEEP, slopes, np.nan)
        sizes = np.abs(f) + np.abs(targets) + np.abs(y)
        room = _AGREEMENT * (loss.node.magnitude(f - targets, sizes) + np.abs(least)) + _UNDERFLOW
        differs = (ours + room < LARGEST_VALUE) & ~(np.abs(ours - theirs) <= room)
        # A convex function's chord has a slope between those at its ends.
        rise = np.diff(ours, axis=0)
        run = np.diff(f, axis=0)
        slack = room[1:] + room[:-1]
        is_off = (rise < slopes[:-1] * run - slack) | (rise > slopes[1:] * run + slack)
    if differs.any() or is_off.any():
        raise UnderivedError.by_disagreement()


def _fitted_probes(y: Vector) -> Table:
    """Some rows of fitted values near y, and some near zero."""
    return np.vstack([y + _spread(y) * _PROBES, _PROBES + np.zeros(len(y))])


def _spread(y: Vector) -> float:
    sizes = np.abs(y - centre_of(y))
    return centre_of(sizes) or float(sizes.max()) or 1.0


def _values(expression: Expression, variable: Expression, f: Table) -> Table:
    found = []
    for each in f:
        variable.value = each
        found.append(value_of(expression))
    return np.array(found)
