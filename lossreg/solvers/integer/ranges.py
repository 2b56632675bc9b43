"""Proven limits on the coefficients: the M of a mixed-integer program.

Let ``v(t)`` be the least value of the convex part with one coefficient held at ``t``. It is convex
in ``t``. So one feasible point, and a dual bound on ``v`` farther out, give a line that ``v`` stays
above from there on. No optimum lies where that line is above a known model's objective.
"""

from dataclasses import replace

import numpy as np

from lossreg.arrays import Table
from lossreg.clock import Clock
from lossreg.errors import InfeasibleError
from lossreg.solvers.subsets.candidates import Candidates
from lossreg.solvers.subsets.refit import Refitter, Trial

# The largest M, relative to y. A backend's integers are too inexact for a greater one.
_LARGEST_M = 1e6
_STEP_GROWTH = 5.0
_ENOUGH_RISE = 0.4  # A line is drawn once ``v`` has risen by this share of the way.
_FLAT_RISE = 1e-5  # Where it has risen by less than this share, the step grows faster.
_ACCURACY = 1e-2  # The accuracy of ``v``, relative to its rise.
_MARGIN = 1e-6  # Limits are widened by this share, for the inexactness of the fits.
_LEAST_RISE = 1e-20


class UnboundedError(ValueError):
    """The data and the objective put no limit on a coefficient."""


def proven_ranges(
    candidates: Candidates, refitter: Refitter, ceiling: float, clock: Clock
) -> Table:
    """The lowest and the highest value of each coefficient, where the convex part is below a value.

    Only those of the candidate features are narrowed, and only until the time is up.
    """
    problem, region = candidates.problem, candidates.problem.region
    ranges = np.array([region.lower, region.upper])
    relaxed = refitter.fit(candidates.all_columns)
    if relaxed.bound == np.inf:
        raise InfeasibleError.of(problem.label)
    rise = max(ceiling - relaxed.value, 0.0) + _MARGIN * abs(relaxed.value) + _LEAST_RISE
    step = min(2 * np.sqrt(rise / problem.n), 1.0)
    tol = _ACCURACY * rise / (rise + abs(relaxed.value))
    refitter = replace(refitter, tol=max(refitter.tol, tol))
    for j in np.flatnonzero(candidates.feature >= 0).tolist():
        if clock.expired:
            break
        for side, sign in enumerate([-1, 1]):
            room = abs(ranges[side, j] - relaxed.theta[j])
            reach = _reach(candidates, refitter, relaxed, j, sign * step, rise, room)
            if reach == np.inf:
                raise UnboundedError(
                    f"A mixed-integer program for {problem.label} needs a limit on each "
                    "coefficient, and none can be proven for column "
                    f"{problem.data.columns.names[j]!r}: it depends on other columns, or the "
                    "classes are separable. Add Bounds or an L2 term, or use "
                    "solver='branch_and_bound', which needs no limit."
                )
            if reach < room:
                ranges[side, j] = relaxed.theta[j] + sign * reach
    return ranges


def _reach(
    candidates: Candidates,
    refitter: Refitter,
    relaxed: Trial,
    j: int,
    step: float,
    rise: float,
    room: float,
) -> float:
    """How far coefficient ``j`` can go in the direction of ``step`` while ``v`` rises this much."""
    problem = candidates.problem
    start = relaxed.theta
    while abs(step) < min(room, _LARGEST_M):
        lower, upper = problem.region.lower.copy(), problem.region.upper.copy()
        lower[j] = upper[j] = relaxed.theta[j] + step
        held = problem.within(replace(problem.region, lower=lower, upper=upper))
        trial = replace(refitter, problem=held).fit(candidates.all_columns, start)
        risen = trial.bound - relaxed.value
        if risen >= _ENOUGH_RISE * rise:
            stretch = 1.0 if risen >= rise else rise / risen
            return min(room, abs(step) * stretch * (1 + _MARGIN))
        is_flat = trial.value - relaxed.value < _FLAT_RISE * rise
        growth = _STEP_GROWTH**3 if is_flat else _STEP_GROWTH
        step *= growth
        start = relaxed.theta + growth * (trial.theta - relaxed.theta)
    return room
