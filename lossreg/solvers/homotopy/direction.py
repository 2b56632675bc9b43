"""The lasso or the elastic net at a fixed ``lam``, as the target moves along a direction.

With the target ``y + t * d``, the negative gradient of least squares gains ``t * X'Wd``. That is
the same as lowering each coefficient's subdifferential by it, so the event loop needs nothing new.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from lossreg.arrays import Mask, Vector
from lossreg.clock import NO_LIMIT
from lossreg.model.problem import Problem
from lossreg.solvers.homotopy.engine.walk import MINIMIZE, RAY, SLOPE_RATE
from lossreg.solvers.homotopy.graphs import ABOVE, AT_ZERO, BELOW, blank, fill
from lossreg.solvers.homotopy.phase import Batch, BreakdownError, Phase, Position, Verdict
from lossreg.solvers.homotopy.spaces import GramSpace
from lossreg.solvers.homotopy.tracer import Tracer
from lossreg.solvers.settings import Settings


def along_directions(
    problem: Problem, lam: float, theta: Vector, directions: Iterable[Vector]
) -> Iterator[tuple[Vector, Mask]]:
    """For each direction, the knots in ``t``, and which edges select the columns of ``theta``.

    ``theta`` is the solution at ``t = 0``. The last knot is infinite, unless rounding stops the
    path before that.
    """
    separable = problem.penalty(lam).separable
    graphs = blank(problem.size)
    fill(graphs, separable.within(problem.region.lower, problem.region.upper).pieces)
    segments = np.select([theta > 0, theta < 0], [ABOVE, BELOW], AT_ZERO).astype(np.int16)
    space = GramSpace(problem)
    for direction in directions:
        moving = graphs.copy()
        moving[SLOPE_RATE] -= (space.weight * direction) @ problem.design
        position = Position(theta.copy(), segments.copy())
        tracer = Tracer(space, MINIMIZE, position, Settings().tol, NO_LIMIT)
        selections = _Selections(separable.l1 > 0, theta != 0)
        with suppress(BreakdownError):
            tracer.follow(Phase(moving, np.inf, np.ones(problem.size, bool), 0.0), selections.keep)
            if tracer.outcome == RAY:
                selections.knots[-1] = np.inf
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
        self.is_same += (~(differs & self.penalized[batch.columns]).any(axis=1)).tolist()
        self.knots += np.maximum.accumulate(batch.t[:count])[1:].tolist()
        return Verdict(count)
