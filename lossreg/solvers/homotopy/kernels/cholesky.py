"""The linear algebra for least squares: an updated Cholesky factor of the active Gram matrix.

A column that depends on the active ones cannot join the factor. It stays the driving element while
the path jumps along the dependence, until some coefficient leaves and makes room for it.
"""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.homotopy.kernels.elements import INPUT, ON_INPUT, OUTPUT, RATE, Elements, line
from lossreg.solvers.homotopy.kernels.ratio import approach
from lossreg.solvers.homotopy.kernels.state import DRIVER, HEADING, NOISE, State
from lossreg.solvers.kernels.blas import add_rows, dot, dot_rows, integer
from lossreg.solvers.kernels.compiler import kernel
from lossreg.solvers.kernels.triangular import delete_column, solve_back, solve_forward

_DEPENDENT = 3e-14  # A squared pivot this small, relative to the column's square, is zero.
_SUSPECT = 1e-6  # Below this, the rate that brought the column in may be rounding error.
_UNINVOLVED = 1e-7  # A column with a smaller share in a dependence is not part of it.


class Cholesky(NamedTuple):
    gram: Table
    upper: Table  # R, with R'R the Gram matrix of the columns ``order``, plus their ridge terms.
    order: Indices
    used: Indices  # One entry: how many columns are in the factor.
    forward: Vector  # R^-T (the free slopes' rates), which is half of the solve for a direction.
    work: Vector
    listed: Indices  # Room for a list of elements.


@kernel
def _project(system: Cholesky, e: int, count: int) -> None:
    """Put R^-T (the Gram column of ``e``) in ``work``."""
    for i in range(count):
        system.work[i] = system.gram[e, system.order[i]]
    solve_forward(system.upper, count, system.work)


@kernel
def direction(system: Cholesky, elements: Elements, state: State) -> tuple[float, float]:
    """Fill in the speeds. Returns the rate of ``t`` (NaN if the factor is full) and a size."""
    count, driver, work = system.used[0], integer(state.drive[DRIVER]), system.work
    moves, neg_gradients = state.speed[INPUT], state.speed[OUTPUT]
    if count + 1 >= len(work):
        return np.nan, 0.0
    if driver >= 0:
        _project(system, driver, count)
    else:
        for i in range(count):
            work[i] = system.forward[i]
    solve_back(system.upper, count, system.work)
    size = 1.0 if driver >= 0 else 0.0
    for i in range(count):
        size += abs(work[i])
    for e in range(len(moves)):
        moves[e] = neg_gradients[e] = 0.0
    for i in range(count):
        if driver < 0:
            moves[system.order[i]] = work[i]
        elif abs(work[i]) > _UNINVOLVED * size:
            moves[system.order[i]] = -state.drive[HEADING] * work[i]
    if driver >= 0:
        moves[driver] = state.drive[HEADING]
    dt = 0.0 if driver >= 0 else -1.0
    if driver < 0 and 2 * count < len(moves):  # Read whichever rows of the matrix are fewer.
        add_rows(system.gram, system.order[:count], moves, dt, neg_gradients)
    elif driver < 0:
        pinned = 0
        for e in range(len(moves)):
            system.listed[pinned] = e
            pinned += elements.segment[e] & 1
        dot_rows(system.gram, system.listed[:pinned], moves, dt, neg_gradients)
    for i in range(count + (driver >= 0)):
        e = system.order[i] if i < count else driver
        neg_gradients[e] = elements.shape[RATE, e] * dt - elements.shape[ON_INPUT, e] * moves[e]
    return dt, size


@kernel
def pivot(system: Cholesky, elements: Elements, state: State, e: int, side: int, to: int) -> bool:
    """Update the factor for the move of ``e`` to a segment, unless its rate is rounding error."""
    driver, count = integer(state.drive[DRIVER]), system.used[0]
    if to % 2 == 1:
        if e != driver:
            _remove(system, e)
        if e == driver or (
            driver >= 0
            and _append(system, elements, driver, integer(elements.segment[driver])) > _DEPENDENT
        ):
            state.drive[DRIVER], state.drive[HEADING] = -1.0, -1.0
        return True
    share = _append(system, elements, e, to)
    if share < _SUSPECT:
        solve_back(system.upper, count, system.work)
        spread, size = 1.0, 0.0
        for i in range(count):
            spread += abs(system.work[i])
            size += abs(state.speed[INPUT, system.order[i]])
        rate = approach(elements, state, e, side, -1.0)[1]
        if rate <= state.scalars[NOISE] * spread * size * system.gram[e, e]:
            system.used[0] = count
            return False
    if not share > _DEPENDENT:
        state.drive[DRIVER], state.drive[HEADING] = e, 2 * side - 1
    return True


@kernel
def _append(system: Cholesky, elements: Elements, e: int, segment: int) -> float:
    """Add a column if it is independent. Returns the share of its square that is new."""
    count, work = system.used[0], system.work
    minus_ridge, _, rate, _ = line(elements, e, segment)
    _project(system, e, count)
    square = system.gram[e, e] - minus_ridge
    remainder = square - dot(work[:count], work)
    if not remainder > _DEPENDENT * square:
        return 0.0
    for i in range(count):
        system.upper[i, count] = work[i]
    system.upper[count, count] = np.sqrt(remainder)
    system.forward[count] = (rate - dot(work[:count], system.forward)) / np.sqrt(remainder)
    system.order[count] = e
    system.used[0] = count + 1
    return remainder / square


@kernel
def _remove(system: Cholesky, e: int) -> None:
    count, gone = system.used[0], integer(0)
    while system.order[gone] != e:
        gone += 1
    delete_column(system.upper, count, gone, system.forward)
    for i in range(gone, count - 1):
        system.order[i] = system.order[i + 1]
    system.used[0] = count - 1
