"""The lasso or the elastic net at a fixed ``lam``, as the target moves along a direction.

With the target ``y + t * d``, the negative gradient of least squares gains ``t * X'Wd``. That is
the same as lowering each coefficient's subdifferential by it, so the event loop needs nothing new.
Its own parameter is ``1 - t``, since columns are screened where that falls.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from lossreg.arrays import Mask, Vector
from lossreg.clock import NO_LIMIT
from lossreg.model.problem import Problem
from lossreg.solvers.homotopy.engine.walk import MINIMIZE, SLOPE, SLOPE_RATE
from lossreg.solvers.homotopy.graphs import ABOVE, AT_ZERO, BELOW, blank, fill
from lossreg.solvers.homotopy.phase import Batch, BreakdownError, Phase, Position, Verdict
from lossreg.solvers.homotopy.spaces import GramSpace
from lossreg.solvers.homotopy.tracer import Tracer
from lossreg.solvers.settings import Settings


def along_directions(
    problem: Problem, lam: float, theta: Vector, directions: Iterable[Vector]
) -> Iterator[tuple[Vector, Mask]]:
    """For each direction, the knots in ``t``, and which edges select the columns of ``theta``.

    ``theta`` is the solution at ``t = 0``. The last knot is 1, unless rounding stops the path
    before that.
    """
    separable = problem.penalty(lam).separable
    graphs = blank(problem.size)
    fill(graphs, separable.within(problem.region.lower, problem.region.upper).pieces)
    segments = np.select([theta > 0, theta < 0], [ABOVE, BELOW], AT_ZERO).astype(np.int16)
    space = GramSpace(problem)
    for direction in directions:
        moving = graphs.copy()
        pull = (space.weight * direction) @ problem.design
        moving[SLOPE] -= pull
        moving[SLOPE_RATE] += pull
        position = Position(theta.copy(), segments.copy())
        tracer = Tracer(space, MINIMIZE, position, Settings().tol, NO_LIMIT)
        selections = _Selections(separable.l1 > 0, theta != 0)
        with suppress(BreakdownError):
            phase = Phase(moving, 0.0, np.ones(problem.size, bool), falls_from=1.0)
            tracer.follow(phase, selections.keep)
        yield np.array(selections.knots), np.array(selections.is_same, bool)


class _Selections:
    """Compares the selected columns on each edge that passes the KKT check with the first ones."""

    def __init__(self, penalized: Mask, selected: Mask) -> None:
        self.penalized = penalized
        self.selected = selected
        self.knots = [0.0]
        self.is_same: list[bool] = []

    def keep(self, batch: Batch) -> Verdict:
        count = int(np.argmax(np.append(batch.excess, np.inf) == np.inf))
        differs = (batch.segments[1:count] != AT_ZERO) != self.selected[batch.columns]
        is_same = ~(differs & self.penalized[batch.columns]).any(axis=1)
        # A column that has left may have left the working set too.
        has_all = np.isin(np.flatnonzero(self.selected & self.penalized), batch.columns).all()
        self.is_same += (is_same & has_all).tolist()
        self.knots += np.maximum.accumulate(1 - batch.t[:count])[1:].tolist()
        return Verdict(count)
