"""A loss with a kink on many rows, as a small problem on the rows that are near a kink.

A row that stays on one linear piece adds only a linear term. So the others are solved for, and then
every row's piece is checked. If some have left theirs, the working set grows. The idea is that of
Portnoy and Koenker (1997).
"""

from dataclasses import replace
from functools import reduce

import numpy as np

from lossreg.arrays import EPS, Mask, Vector
from lossreg.clock import Clock
from lossreg.model.pieces import Pieces
from lossreg.model.problem import Problem
from lossreg.results.multipliers import Multipliers
from lossreg.results.solution import Solution
from lossreg.solvers.lagrangian.augmented import Augmented, SomeRows
from lossreg.solvers.lagrangian.piecewise import approach
from lossreg.solvers.lagrangian.polish import NARROW, certified

_FEWEST, _PER_COLUMN = 600, 15  # The rows of a working set.
_SAMPLE_PER_COLUMN, _SAMPLE_SHARE = 200, 1 / 50
_SAMPLE_WIDTHS, _SMOOTHED_STEPS = [0.3, 0.03], 3
_WIDEST, _SETTLED = 0.1, 1e-11
_TOUCHING = 1e-11  # A row this little beyond the end of its piece is still on it.


def least_rows(problem: Problem) -> int:
    return max(_FEWEST, _PER_COLUMN * problem.size, int(np.sqrt(problem.n * problem.size)))


def applies(problem: Problem) -> bool:
    return not problem.loss.is_differentiable and problem.n > 4 * least_rows(problem)


def rough_start(problem: Problem, lam: float, theta: Vector, clock: Clock) -> Vector:
    """Fit a sample of the rows. Then correct its gradient to that of all rows, a few times."""
    pieces, n = problem.loss.pieces, problem.n
    assert pieces is not None
    count = min(max(_SAMPLE_PER_COLUMN * problem.size, int(_SAMPLE_SHARE * n)), n // 2)
    rows = np.sort(np.random.default_rng(0).choice(n, count, replace=False))
    matrix, weight = problem.design.matrix[rows], problem.loss.weight[rows]
    sample = SomeRows(pieces.take(rows).times(n / count), matrix, weight * n / count, 0 * theta)

    def smoothed_minimizer(rows: SomeRows, width: float) -> Vector:
        augmented = Augmented(problem, lam, theta, rows)
        if approach(augmented, [width], clock):
            augmented.minimize(width, clock)
        return augmented.theta

    for width in _SAMPLE_WIDTHS:
        theta = smoothed_minimizer(sample, width)
    for _ in range(_SMOOTHED_STEPS):
        if clock.expired:
            break
        f = problem.fitted(theta)
        whole = pieces.derivatives(f)[0] @ problem.design
        own = sample.pieces.envelope(f[rows], np.zeros(count), 2 * width / sample.weight).slope
        corrected = smoothed_minimizer(sample._replace(linear=whole - own @ matrix), 2 * width)
        if np.abs(corrected - theta).sum() > 1:  # The sample lacks some rare column.
            break
        theta = corrected
    return np.clip(theta, problem.region.lower, problem.region.upper)


def solve(point: Solution, guess: Multipliers | None, clock: Clock) -> Solution:
    problem, lam, theta = point.problem, point.lam, point.theta
    pieces, count, kept = problem.loss.pieces, least_rows(problem), np.zeros(problem.n, bool)
    assert pieces is not None
    f = problem.fitted(theta)
    while True:
        slopes, curvatures = pieces.derivatives(f)
        distances = reduce(np.minimum, (np.abs(f - each) for each in pieces.breaks))
        distances /= problem.design.row_lengths
        rank = min(count + int(np.count_nonzero(distances <= _TOUCHING)), problem.n - 1)
        reach = np.partition(distances, rank)[rank]
        kept |= (distances <= reach) | (curvatures > 0)
        rows = np.flatnonzero(kept)
        slopes[rows] = 0.0
        some = SomeRows(
            pieces.take(rows),
            problem.design.matrix[rows],
            problem.loss.weight[rows],
            slopes @ problem.design,
        )
        augmented = Augmented(problem, lam, theta, some)
        augmented.resume(
            guess and replace(guess, rows=np.append(guess.rows[rows], guess.rows[problem.n :]))
        )
        for width in approach(augmented, _widths(np.clip(reach, 1 / problem.n, _WIDEST)), clock):
            distance = augmented.minimize(width, clock)
            if distance <= _SETTLED or clock.expired or augmented.has_run_away:
                break
        found, own = augmented.snapped(), augmented.multipliers()
        moved = problem.fitted(found)
        slopes[rows] = own.rows[: len(rows)]
        guess = replace(own, rows=np.append(slopes, own.rows[len(rows) :]))
        if len(own.rows) == len(rows):
            guess = replace(guess, neg_gradient=-(some.linear + own.rows @ some.matrix))
        has_left = _has_left(pieces, f, moved) & ~kept
        if not (has_left.any() or augmented.has_run_away) or kept.all():
            return certified(point, found, guess)
        if clock.expired:
            return certified(
                point, np.clip(theta, problem.region.lower, problem.region.upper), guess
            )
        if np.count_nonzero(has_left) <= count and not augmented.has_run_away:
            theta, f, kept = found, moved, kept | has_left
        else:
            share = _best_share(problem, lam, theta, found, f, moved)
            theta, f = theta + share * (found - theta), f + share * (moved - f)
            count, guess = min(2 * count, problem.n - 1), None
            kept |= count == problem.n - 1


def _widths(reach: float) -> list[float]:
    """From a share of the working set's own width, down to the narrowest."""
    wide = [reach / 5 * 0.3**k for k in range(5)]
    return [*wide, *(width for width in NARROW if width < wide[-1] / 3)]


def _has_left(pieces: Pieces, f: Vector, moved: Vector) -> Mask:
    crossings = (
        ((f > x) & (moved < x - _TOUCHING)) | ((f <= x) & (moved > x + _TOUCHING))
        for x in pieces.breaks
    )
    return reduce(np.logical_or, crossings)


def _best_share(
    problem: Problem, lam: float, start: Vector, end: Vector, f: Vector, moved: Vector
) -> float:
    """Of the way from the start to the end, by halving while the whole objective falls."""
    share, least = 2.0, np.inf
    while share > EPS:
        half = share / 2
        value = problem.loss.value(f + half * (moved - f))
        value += problem.penalty(lam).value(start + half * (end - start))
        if value >= least:
            break
        share, least = half, value
    return share
