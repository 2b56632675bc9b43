"""The path of several quantiles, as one path for each, and the proof of its points.

Most penalties and constraints tie no output to another. The simplex method and the homotopy, which
take only one output, can then solve them apart.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lossreg.arrays import Indices, Vector
from lossreg.clock import Clock
from lossreg.data.design import Design
from lossreg.data.outputs import columns_of, row_weights
from lossreg.model.bound_loss import RowSum
from lossreg.model.composite import Composite
from lossreg.model.mapped import Piecewise
from lossreg.model.problem import Problem
from lossreg.model.region import Region, linear_constraints
from lossreg.model.regularizer import Regularizer
from lossreg.model.restriction import on_rows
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
    """Whether the loss has kinks, and each row of every other term belongs to one output."""
    if not (problem.outputs and problem.is_known and problem.loss.has_kinked_pieces):
        return False
    if problem.is_combinatorial or problem.bounds_gradient or problem.region.budgets:
        return False
    outputs, penalty = problem.design.outputs, problem.all_penalties
    if problem.size < outputs * columns_of(problem.design)[0].shape[1]:
        return False  # Some column has been left out for only some outputs.
    if any(norm.covered.any() for norm in penalty.norms):
        return False
    if not all(isinstance(term.function, Piecewise) for term in penalty.composites):
        return False
    owners = (_owners(term, outputs) for term in problem.mapped_terms(penalty)[1:])
    return all(np.array_equal(np.unique(each), np.arange(outputs)) for each in owners)


def _owners(term: Composite[Any], outputs: int) -> Indices:
    """The output to whose coefficients each row belongs, or -1 if it is not exactly one."""
    is_used = np.array([abs(term.matrix[:, k::outputs]).sum(axis=1) > 0 for k in range(outputs)])
    return np.where(is_used.sum(axis=0) == 1, is_used.argmax(axis=0), -1)


def certified_by_output(point: Solution, certify: Callable[[Solution], Solution]) -> Solution:
    """The same point, with the bound that the multipliers of all its outputs give."""
    problem, outputs = point.problem, point.problem.design.outputs
    penalty = problem.penalty(point.lam)
    of_loss = np.repeat(np.arange(outputs), problem.n // outputs)
    others = (_owners(term, outputs) for term in problem.mapped_terms(penalty)[1:])
    owners = np.concatenate([of_loss, *others])
    rows = np.zeros(len(owners))
    for k in range(outputs):
        own = Solution(_one_output(problem, k), point.lam, point.theta[k::outputs], point.solver)
        if (multipliers := certify(own).multipliers) is not None:
            rows[owners == k] = multipliers.rows
    guess = Multipliers(rows, (), tuple(np.zeros(problem.size) for _ in penalty.norms))
    bound, found = dual_point(problem, point.lam, point.theta, guess)
    return replace(point, bound=bound, multipliers=found)


def path_by_output(problem: Problem, extent: Extent, solvers_for: SolversFor, clock: Clock) -> Path:
    """The first point of a default grid is found for all the outputs together."""
    together = Fallback(solvers_for(problem, clock, extent))
    solver = together.first
    first = None if extent.lambdas is not None else solver.first_point(together.solve)
    outputs = _Outputs(problem, extent, solvers_for, clock)
    vertices = grid_path(problem, outputs.along, extent, solver.tol, clock, first)
    source = " and ".join(dict.fromkeys(outputs.solver_names)) or together.name
    return Path(Curve(vertices), problem, source, solver.context.resolver)


@dataclass
class _Outputs:
    """Solves a grid for each output in turn."""

    problem: Problem
    extent: Extent
    solvers_for: SolversFor
    clock: Clock
    solver_names: list[str] = field(default_factory=list)  # Of those that have answered.

    def along(self, lambdas: Vector) -> Iterator[Stretch]:
        """The values that every output reaches."""
        if not len(lambdas):
            return
        count = self.problem.design.outputs
        supports, tables = [], []
        for k in range(count):
            path = self._path(k, lambdas)
            self.solver_names += path._source.split(" and ")
            points = path._curve.vertices
            lambdas = lambdas[: len(points.lambdas)]
            supports.append(count * points.support + k)
            tables.append(points.values)
        support = np.concatenate(supports)
        order = np.argsort(support)
        values = np.hstack([table[: len(lambdas)] for table in tables])
        yield Stretch(lambdas, support[order], values[:, order])

    def _path(self, k: int, lambdas: Vector) -> Path:
        """That of output k, in its share of the time that is left."""
        count, extent, clock = self.problem.design.outputs, self.extent, self.clock
        start = None if extent.start is None else extent.start[k::count]
        own = replace(extent, lambdas=lambdas, start=start, progress=False)
        share = Clock(clock.left / (count - k)) if clock.is_limited else clock
        return Fallback(self.solvers_for(_one_output(self.problem, k), share, own)).path(own)


def _one_output(problem: Problem, k: int) -> Problem:
    """Its ``theta`` is every K-th entry of the whole one, from entry k on.

    The ``outliers`` stay those of the whole, which alone is checked for reaching them.
    """
    design, loss = problem.design, problem.loss
    assert isinstance(loss, RowSum)
    X, own = columns_of(design)[0], slice(k, None, design.outputs)
    facts = design.centre[own], design.scale[own], design.rms[own], row_weights(design)
    data = replace(
        problem.data,
        design=Design(X, *facts),
        columns=problem.data.columns.base,
        penalty_scale=problem.data.penalty_scale[own],
    )
    return replace(
        problem,
        data=data,
        loss=loss.take(slice(k * X.shape[0], (k + 1) * X.shape[0])),
        fixed=_own_penalty(problem.fixed, k, design.outputs),
        varying=_own_penalty(problem.varying, k, design.outputs),
        region=_own_region(problem.region, k, design.outputs),
    )


def _own_penalty(penalty: Regularizer, k: int, outputs: int) -> Regularizer:
    terms = tuple(on_rows(term, _owners(term, outputs) == k) for term in penalty.composites)
    entries = np.arange(k, len(penalty.separable.l1), outputs)
    return replace(penalty, composites=terms).take(entries)


def _own_region(region: Region, k: int, outputs: int) -> Region:
    own, rows = slice(k, None, outputs), np.flatnonzero(_owners(region.rows, outputs) == k)
    limits = region.rows.function
    constraints = linear_constraints(
        region.rows.matrix[rows][:, own], limits.lower[rows], limits.upper[rows]
    )
    bounds = region.lower[own], region.upper[own]
    return Region(region.units[own], *bounds, constraints, region.row_units[rows])
