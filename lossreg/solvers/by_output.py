"""The path of several quantiles, as one path for each, and the proof of its points.

A penalty of single coefficients ties no output to another. The simplex method and the homotopy,
which take only one output, can then solve them apart.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from lossreg.arrays import Vector
from lossreg.clock import Clock
from lossreg.data.design import Design
from lossreg.data.outputs import columns_of, row_weights
from lossreg.model.bound_loss import RowSum
from lossreg.model.problem import Problem
from lossreg.model.region import Region
from lossreg.results.certificate import dual_point
from lossreg.results.curves import Curve
from lossreg.results.multipliers import Multipliers
from lossreg.results.path import Path
from lossreg.results.solution import Solution
from lossreg.results.vertices import Stretch
from lossreg.solvers.fallback import Fallback
from lossreg.solvers.grid import grid_path
from lossreg.solvers.interface import Solver
from lossreg.solvers.settings import Extent

SolversFor = Callable[[Problem, Clock, Extent], Iterator[Solver]]


def splits_by_output(problem: Problem) -> bool:
    if not (problem.outputs and problem.loss.has_kinked_pieces):
        return False
    if problem.is_combinatorial or problem.bounds_gradient:
        return False
    return problem.all_penalties.is_separable and problem.region.is_box


def certified_by_output(point: Solution, certify: Callable[[Solution], Solution]) -> Solution:
    """The same point, with the bound that the multipliers of all its outputs give."""
    problem, outputs = point.problem, point.problem.design.outputs
    rows = []
    for k in range(outputs):
        own = Solution(_one_output(problem, k), point.lam, point.theta[k::outputs], point.solver)
        multipliers = certify(own).multipliers
        rows.append(np.zeros(own.problem.n) if multipliers is None else multipliers.rows)
    norms = tuple(np.zeros(problem.size) for _ in problem.penalty(point.lam).norms)
    guess = Multipliers(np.concatenate(rows), (), norms)
    bound, found = dual_point(problem, point.lam, point.theta, guess)
    return replace(point, bound=bound, multipliers=found)


def path_by_output(problem: Problem, extent: Extent, solvers_for: SolversFor, clock: Clock) -> Path:
    """``max_size`` counts the columns of all outputs, so it cuts the grid only afterwards."""
    together = Fallback(solvers_for(problem, clock, extent))
    solver = together.first
    first = None if extent.lambdas is not None else solver.first_point(together.solve)
    names: dict[str, None] = {}
    along = partial(_along, problem, extent, solvers_for, clock, names)
    vertices = grid_path(problem, along, extent, solver.tol, clock, first)
    source = " and ".join(names) or together.name
    return Path(Curve(vertices), problem, source, solver.context.resolver)


def _along(
    problem: Problem,
    extent: Extent,
    solvers_for: SolversFor,
    clock: Clock,
    names: dict[str, None],
    lambdas: Vector,
) -> Iterator[Stretch]:
    """The values that every output reaches in its share of the time. Solvers join the ``names``."""
    if not len(lambdas):
        return
    outputs = problem.design.outputs
    supports, tables = [], []
    for k in range(outputs):
        start = None if extent.start is None else extent.start[k::outputs]
        own = replace(extent, lambdas=lambdas, max_size=np.inf, start=start, progress=False)
        share = Clock(clock.left / (outputs - k)) if clock.is_limited else clock
        path = Fallback(solvers_for(_one_output(problem, k), share, own)).path(own)
        names.update(dict.fromkeys(path._source.split(" and ")))
        points = path._curve.vertices
        lambdas = lambdas[: len(points.lambdas)]
        supports.append(outputs * points.support + k)
        tables.append(points.values)
    support = np.concatenate(supports)
    order = np.argsort(support)
    values = np.hstack([table[: len(lambdas)] for table in tables])
    yield Stretch(lambdas, support[order], values[:, order])


def _one_output(problem: Problem, k: int) -> Problem:
    """Its ``theta`` is every K-th entry of the whole one, from entry k on.

    The ``outliers`` stay those of the whole, which alone is checked for reaching them.
    """
    design, region, loss = problem.design, problem.region, problem.loss
    assert isinstance(loss, RowSum)
    X, own = columns_of(design)[0], slice(k, None, design.outputs)
    entries = np.arange(problem.size)[own]
    data = replace(
        problem.data,
        design=Design(
            X, design.centre[own], design.scale[own], design.rms[own], row_weights(design)
        ),
        columns=problem.data.columns.base,
        penalty_scale=problem.data.penalty_scale[own],
    )
    box = Region.everywhere(region.units[own], len(entries))
    return replace(
        problem,
        data=data,
        loss=loss.take(slice(k * X.shape[0], (k + 1) * X.shape[0])),
        fixed=problem.fixed.take(entries),
        varying=problem.varying.take(entries),
        region=replace(box, lower=region.lower[own], upper=region.upper[own]),
    )
