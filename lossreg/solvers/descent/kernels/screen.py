"""The KKT conditions of the blocks outside the strong set, at several points in one pass over X.

Let u(lam) be the loss's multipliers, c(lam) the chord between their two ends, and d the greatest
distance between the two in each row. Then ``|x @ u - x @ c| <= |x| @ d`` for each column x. Both
``x @ c`` and the penalty's weights are linear in ``lam``. So a block that has this much slack at
both ends meets its KKT condition at every point, and only the others are checked at each.
"""

from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import Indices, Mask, Table, Vector
from lossreg.solvers.descent.kernels.terms import projected
from lossreg.solvers.kernels.compiler import entry, inlined
from lossreg.solvers.kernels.lines import Lines, dot_line, dot_line_and_sizes


class Candidates(NamedTuple):
    """All entries of ``theta``, with their penalty as ``Blocks`` holds it."""

    columns: Lines
    places: Indices  # Each entry's line, and where its fitted values begin.
    fixed: Table
    varying: Table
    lower: Vector
    upper: Vector
    members: Indices
    starts: Indices


@entry
def find_violators(
    candidates: Candidates,
    in_strong_set: Mask,
    lambdas: Vector,
    duals: Table,
    distances: Vector,
    neg_gradient: Vector,
    first_violations: Indices,
) -> None:
    """Lower each block's entry of ``first_violations`` to the first point where it cannot be zero.

    ``lambdas`` begins with the point before those of ``duals``. ``neg_gradient`` is that at this
    point, and becomes that at the last one.
    """
    columns, places, starts = candidates.columns, candidates.places, candidates.starts
    for b in range(len(in_strong_set)):
        before = after = 0.0
        for k in range(starts[b], starts[b + 1]):
            j = np.uintp(candidates.members[k])
            own, spread = duals[-1, places[1, j] :], distances[places[1, j] :]
            gradient, margin = dot_line_and_sizes(columns, places[0, j], own, spread)
            before += _excess(candidates, j, lambdas[0], abs(neg_gradient[j]) + margin)
            after += _excess(candidates, j, lambdas[-1], abs(gradient) + margin)
            neg_gradient[j] = -gradient
        if not (in_strong_set[b] or (before <= 1 and after <= 1)):
            for point in range(len(duals)):
                if _violates(candidates, b, lambdas[point + 1], duals[point]):
                    first_violations[b] = point
                    break


@inlined
def _violates(candidates: Candidates, b: int, lam: float, dual: Vector) -> bool:
    total, places = 0.0, candidates.places
    for k in range(candidates.starts[b], candidates.starts[b + 1]):
        j = np.uintp(candidates.members[k])
        gradient = dot_line(candidates.columns, places[0, j], dual[places[1, j] :])
        allowed = projected(0.0, candidates.lower[j], candidates.upper[j], -gradient)
        total += _excess(candidates, j, lam, abs(allowed))
    return total > 1


@inlined
def _excess(candidates: Candidates, j: Any, lam: float, size: float) -> float:
    """The part that a gradient of this size has in its block's sum. Above 1, the sum violates."""
    excess = size - candidates.fixed[0, j] - lam * candidates.varying[0, j]
    if excess <= 0:
        return 0.0
    return (excess / (candidates.fixed[2, j] + lam * candidates.varying[2, j])) ** 2
