"""What happens at the knots of an exact path, read off its vertices.

At each vertex, a coefficient or a row is either fixed at a special value (zero, a bound or a break
of the loss) or free. It is fixed along an edge if it has the same such value at both ends. An event
is an arrival at such a value, or a release from it.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Table
from lossreg.model.norms import MaxNorm
from lossreg.model.pieces import ON_KINK
from lossreg.model.problem import Problem
from lossreg.model.ties import TIED
from lossreg.results.curves import PiecewiseLinear
from lossreg.results.tables import label

_FREE, _ZERO, _LOWER, _UPPER, _TOP, _BOTTOM = range(6)
_MAXIMUM = ("joins the maximum", "leaves the maximum")
_COLUMN_KINDS = {
    _ZERO: ("leaves", "enters"),
    _LOWER: ("meets its lower bound", "leaves its lower bound"),
    _UPPER: ("meets its upper bound", "leaves its upper bound"),
    _TOP: _MAXIMUM,
    _BOTTOM: _MAXIMUM,
}
_ROW_KINDS = ("reaches a knot of the loss", "leaves a knot of the loss")
_CONSTRAINT_KINDS = ("has its gradient reach the bound", "has its gradient leave the bound")
_TIE_KINDS = ("fuse", "split")
_LINEAR_KINDS = ("meet a linear constraint", "leave a linear constraint")
_PENALTY_KINDS = ("reaches a knot of the penalty", "leaves a knot of the penalty")
_MOST_NAMED = 4
_BLOCK_ENTRIES = 2**22


@dataclass(frozen=True)
class Event:
    """At ``lambdas[knot]``, which is ``lam``, a ``column`` or a ``row`` does what ``kind`` says."""

    knot: int
    lam: float
    kind: str
    column: Hashable | None = None
    row: int | None = None
    columns: tuple[Hashable, ...] = ()  # Those that a row of D or of ``Linear`` ties together.

    def __str__(self) -> str:
        return f"lam = {self.lam:.6g}: {describe(self)}"


def describe(event: Event) -> str:
    subject = label(event.column) if event.row is None else f"row {event.row}"
    if event.columns:
        subject = " and ".join(map(label, event.columns[:_MOST_NAMED]))
        if len(event.columns) > _MOST_NAMED:
            subject += f" and {len(event.columns) - _MOST_NAMED} more"
    return f"{subject} {event.kind}"


def read_events(problem: Problem, curve: PiecewiseLinear) -> tuple[Event, ...]:
    names = problem.data.columns.names
    lambdas = curve.vertices.lambdas
    hidden = int(curve.reciprocal)
    found = [
        Event(k - hidden, float(lambdas[k]), kind, column=names[j])
        for k, j, kind in sorted(
            [*_column_changes(problem, curve), *_constraint_changes(problem, curve)]
        )
    ]
    found += [
        Event(k - hidden, float(lambdas[k]), kind, row=int(problem.data.rows[i]))
        for k, i, kind in _row_changes(problem, curve)
    ]
    found += [
        Event(k, float(lambdas[k]), kind, columns=tuple(names[j] for j in columns))
        for k, columns, kind in _tie_changes(problem, curve)
    ]
    return tuple(
        sorted((event for event in found if event.knot >= 0), key=lambda event: event.knot)
    )


def _changes(state: Any) -> tuple[Any, Any]:
    """Masks of the arrivals and the releases, with one row for each vertex."""
    moved = state[1:] != state[:-1]
    held = state != _FREE
    nothing = np.zeros((1, state.shape[1]), dtype=bool)
    return np.vstack([nothing, moved]) & held, np.vstack([moved, nothing]) & held


def _column_changes(problem: Problem, curve: PiecewiseLinear) -> Iterator[tuple[int, int, str]]:
    region, vertices = problem.region, curve.vertices
    columns = vertices.support[vertices.support < len(region.units)]
    values = vertices.values[:, : len(columns)]
    top: Any = np.zeros(values.shape, dtype=bool)
    for norm in problem.varying.norms:
        top |= MaxNorm(norm.weights[columns]).at_top(values)
    held = [values == 0, values == region.lower[columns], values == region.upper[columns]]
    state = np.select([*held, top & (values > 0), top], list(_COLUMN_KINDS), _FREE)
    # A value that only passes through is no event.
    state[1:-1][(state[1:-1] == _ZERO) & (values[:-2] * values[2:] < 0)] = _FREE
    arrivals, releases = _changes(state)
    arrivals[1:] &= (state[1:] < _TOP) | (state[:-1] != _ZERO)  # It has only just entered.
    for side, mask in enumerate([arrivals, releases]):
        for k, j in np.argwhere(mask).tolist():
            yield k, int(columns[j]), _COLUMN_KINDS[state[k, j]][side]


def _constraint_changes(problem: Problem, curve: PiecewiseLinear) -> Iterator[tuple[int, int, str]]:
    """The Dantzig selector also has a knot where a column's gradient meets or leaves its bound."""
    if not problem.bounds_gradient:
        return
    vertices, rate = curve.vertices, problem.varying.separable.l1
    state = np.zeros((len(vertices.lambdas), problem.size), dtype=np.int8)
    for k, lam in enumerate(vertices.lambdas):
        gradient = problem.loss.gradient(problem.fitted(vertices.theta(k))) @ problem.design
        tight = (np.abs(gradient) >= lam * rate - ON_KINK * problem.n) & (rate > 0)
        state[k] = tight * np.sign(gradient) if lam > 0 else state[k - 1]
    for kind, mask in zip(_CONSTRAINT_KINDS, _changes(state), strict=True):
        yield from ((k, j, kind) for k, j in np.argwhere(mask).tolist())


def _row_changes(problem: Problem, curve: PiecewiseLinear) -> Iterator[tuple[int, int, str]]:
    assert problem.loss.pieces is not None
    vertices = curve.vertices
    breaks = problem.loss.pieces.breaks
    if not breaks:
        return
    X = problem.design.columns(vertices.support)
    height = max(1, _BLOCK_ENTRIES // len(vertices.lambdas))
    for start in range(0, problem.n, height):
        rows = slice(start, start + height)
        fitted: Table = vertices.values @ X[rows].T
        touching = [np.abs(fitted - point[rows]) <= ON_KINK for point in breaks]
        arrivals, releases = _changes(np.select(touching, list(range(1, len(breaks) + 1)), _FREE))
        for k, i in np.argwhere(arrivals | releases).tolist():
            if arrivals[k, i] and releases[k, i]:
                yield k, start + i, "crosses a knot of the loss"
            else:
                yield k, start + i, _ROW_KINDS[int(releases[k, i])]


def _tie_changes(problem: Problem, curve: PiecewiseLinear) -> Iterator[tuple[int, list[int], str]]:
    """Where a row of D reaches or leaves a kink, and a linear constraint one of its sides."""
    vertices = curve.vertices
    composites = [*problem.fixed.composites, *problem.varying.composites]
    terms: list[Any] = [each for each in composites if each.function.pieces is not None]
    reach = TIED * np.abs(vertices.values).max(axis=1, keepdims=True, initial=1.0)
    if len(problem.region.rows):
        terms.append(problem.region.rows)
    for term in terms:
        function: Any = term.function
        matrix = sp.csr_array(term.matrix)
        is_linear = term is problem.region.rows
        breaks = [function.lower, function.upper] if is_linear else function.pieces.breaks
        z = vertices.values @ matrix[:, vertices.support].T
        touching = [np.abs(z - point) <= reach for point in breaks]
        state = np.select(touching, range(1, len(breaks) + 1), _FREE) if breaks else 0 * z
        for side, mask in enumerate(_changes(state)):
            for k, i in np.argwhere(mask).tolist():
                columns = sorted(matrix.indices[matrix.indptr[i] : matrix.indptr[i + 1]].tolist())
                kinds = _TIE_KINDS if len(columns) > 1 else _PENALTY_KINDS
                yield k, columns, (_LINEAR_KINDS if is_linear else kinds)[side]
