"""Held-out squared error between the knots of exact paths, and where it is least."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.data.sample import Sample
from lossreg.model.problem import Problem
from lossreg.results.cross_validation import Estimate
from lossreg.results.curves import PiecewiseLinear
from lossreg.results.path import Path
from lossreg.results.scores import sum_over_rows
from lossreg.roots import with_minima
from lossreg.solvers.grid import GRID_SIZE
from lossreg.validation.depth import MARGIN, usual_grid

Errors = Callable[[Vector], Vector]  # One fold's errors at any values of lam.
Estimator = Callable[[Vector], Estimate]

_ROUNDING = 1e-12
_FAR_ABOVE = 1e8  # A path that is linear in 1 / lam is constant this far above its first knot.
_AT_KNOT = 1e-9  # A choice this near a knot, as a share of its edge, is that knot.
# An edge is cut into so many parts so many times, which gives _AT_KNOT.
_PARTS = 180
_SECTIONS = 4


@dataclass(frozen=True, eq=False)
class Parabolas:
    """Along an edge, predictions are linear, so their squared error is a parabola.

    At the share ``t`` of the way from ``a`` to ``b`` it is ``(1 - t) a + t b - t (1 - t) sag``,
    where ``sag`` is the mean square of the change in the predictions.
    """

    edges: PiecewiseLinear  # Without its coefficients.
    errors: Vector  # At each vertex.
    sags: Vector  # The sag of the edge that leads to each vertex.
    is_cut_by_rounding: bool = False  # Whether the path ended before the lam that was asked for.

    @classmethod
    def of(cls, problem: Problem, curve: PiecewiseLinear, test: Sample) -> "Parabolas":
        def terms(y: Vector, f: Table) -> Table:
            return np.stack([y - f, np.diff(f, axis=0, prepend=f[:1])]) ** 2

        vertices = curve.vertices
        bare = replace(vertices, support=np.empty(0, np.intp), values=vertices.values[:, :0].copy())
        return cls(replace(curve, vertices=bare), *sum_over_rows(terms, problem, vertices, test))

    def __call__(self, lambdas: Vector) -> Vector:
        after, before, t = self.edges.locate(lambdas)
        chord = self.errors[after] + t * (self.errors[before] - self.errors[after])
        return np.maximum(chord - t * (1 - t) * self.sags[after], 0.0)


def over_folds(folds: Sequence[Errors], lambdas: Vector) -> Estimate:
    return Estimate.of(np.array([fold(lambdas) for fold in folds]))


def turning_points(folds: Sequence[Parabolas], end: float) -> Vector:
    """Decreasing values of ``lam``, with the mean error monotone from each to the next.

    Between the knots of all folds, the mean is one parabola. Three points inside give its vertex.
    """
    knots = np.concatenate([fold.edges.points.lambdas for fold in folds])
    knots = np.unique(np.append(knots[knots > end], end))
    power = 1.0
    if folds[0].edges.reciprocal:
        knots = np.append(knots[knots > 0], _FAR_ABOVE * (knots[-1] or 1.0))
        power = -1.0

    def inside(share: Vector | float) -> Vector:
        low = knots[:-1] ** power
        high = knots[1:] ** power
        return np.clip((low + share * (high - low)) ** power, knots[:-1], knots[1:])

    quarters = np.concatenate([inside(t) for t in (0.25, 0.5, 0.75)])
    left, middle, right = np.split(over_folds(folds, quarters).mean, 3)
    second_difference = left - 2 * middle + right
    shift = np.divide(
        left - right,
        8 * second_difference,
        out=np.zeros(len(second_difference)),
        where=second_difference > 0,
    )
    below_jumps = (1 - _ROUNDING) * knots[1:]
    vertices = inside(0.5 + np.where(np.abs(shift) < 0.5 - _AT_KNOT, shift, 0.0))
    found = np.concatenate([knots, below_jumps, vertices, [end]])
    return np.unique(found[found >= end])[::-1]


def choices(estimate: Estimator, candidates: Vector) -> tuple[float, float]:
    """The ``lam`` of the least mean error, and the greatest within a standard error of that."""
    mean, se, _ = estimate(candidates)
    best = int(np.argmax(mean <= mean.min() * (1 + _ROUNDING)))
    limit = (mean[best] + np.nan_to_num(se[best])) * (1 - _ROUNDING)
    k = int(np.argmax(mean <= max(limit, mean[best])))
    low, high = candidates[k], candidates[max(k - 1, 0)]
    if k == 0 or not mean[k] < limit:
        return float(candidates[best]), float(low)
    for _ in range(_SECTIONS):
        inside = np.linspace(high, low, _PARTS + 1)
        is_within = np.append(estimate(inside[1:-1]).mean <= limit, True)
        high, low = inside[int(np.argmax(is_within)) :][:2]
    return float(candidates[best]), float(low)


def around_choices(path: Path, estimate: Estimator, scan: Vector) -> Vector:
    """For a closed form: both choices, and a grid that reaches past them."""
    chosen = choices(estimate, with_minima(lambda at: estimate(at).mean, scan))
    grid = usual_grid(path)
    low = max(min(grid[grid > 0][-1], min(chosen) / MARGIN), scan[scan > 0][-1])
    grid = np.geomspace(max(grid[0], max(chosen)), low, GRID_SIZE)
    return np.unique([*grid, *chosen])[::-1]


def with_choices(path: Path, folds: list[Errors]) -> Vector:
    """For a path with knots: its grid as far as all folds reach, and both choices."""
    pieces = [fold for fold in folds if isinstance(fold, Parabolas)]
    grid = usual_grid(path)
    end = max(path._curve.end, *(fold.edges.end for fold in pieces))
    chosen = choices(partial(over_folds, folds), turning_points(pieces, end))
    return np.unique([*grid[grid >= end], *chosen])[::-1]
