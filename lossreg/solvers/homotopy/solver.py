"""The homotopy for ``minimize L(X theta) + lam * R(theta)``, for piecewise quadratic L and R.

With ``u`` a subgradient of L at ``X theta``, the KKT conditions say that ``-X'u`` is a subgradient
of ``lam * R`` at ``theta``. While each row and each coefficient stays on one linear segment of its
subdifferential, these are linear equations, so the solution is piecewise linear in the path's
parameter. The method is parametric active-set programming, of which LARS is the case of the lasso.
See docs/homotopy.md.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from lossreg.arrays import Vector
from lossreg.clock import NO_LIMIT, OutOfTimeError
from lossreg.errors import InfeasibleError, PathError, warn
from lossreg.model.problem import Problem
from lossreg.results.curves import ClosedForm, Curve
from lossreg.results.path import Path
from lossreg.results.solution import Solution
from lossreg.results.spectrum import Spectrum
from lossreg.results.vertices import Stretch, Vertices
from lossreg.solvers import grid, proof, ridge
from lossreg.solvers.first_point import estimate, first_lam, net_gradient
from lossreg.solvers.homotopy.proven import trace_path
from lossreg.solvers.homotopy.refinement import refined
from lossreg.solvers.homotopy.scope import NAME, Kind, as_path, kind_of
from lossreg.solvers.homotopy.trace import Goal
from lossreg.solvers.interface import Solver
from lossreg.solvers.settings import Extent


class Homotopy(Solver):
    name = NAME
    _curve: Curve | None = None  # The path, once it has been traced for a grid.

    def declines(self, lam: float | None) -> str | None:
        kind = kind_of(self.problem if lam is None else as_path(self.problem, lam)[0])
        return kind if isinstance(kind, str) else None

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        """The end of a path that leads to the solution, or the last point that it reached."""
        problem = self.problem
        origin = problem.region.projected_zero
        traced, limit = as_path(problem, lam)
        is_least_at_origin = not traced.varying.composites
        if limit is not None and is_least_at_origin and traced.varying_value(origin) > limit:
            raise InfeasibleError.of(problem.label)
        curve = self._curve_through(traced, limit)
        solution = Solution(problem, lam, origin, NAME)
        if curve is not None:
            point = curve.vertices.take(slice(-1, None))
            if limit is not None:
                point = curve.at_norm(traced.varying_value, limit) or point
                solution = replace(solution, budget_duals=(float(point.lambdas[0]),))
            solution = replace(solution, theta=point.theta(0))
        solution = proof.certify(solution, self.clock)
        if self.clock.expired and not solution.is_within(self.tol):
            return replace(solution, timed_out=True)
        is_worth_refining = solution.is_within(self.tol) and not self.clock.expired
        return refined(solution) if is_worth_refining else solution

    def polish(self, answer: Solution) -> Solution | None:
        return proof.polished(answer, self.tol, self.clock)

    def along(
        self, lambdas: Vector, start: Vector | None = None
    ) -> Iterator[Stretch | Solution] | None:
        """The values that the path has reached. The others are left to the next solver."""
        if self._curve is None:
            return None
        covered = lambdas[self._curve.covers(lambdas)]
        return iter([self._curve.at(covered).stretch] if len(covered) else [])

    def path(self, extent: Extent, points: grid.Points) -> Path:
        """Raises ``PathError`` if not even the first knot can be proven."""
        problem = self.problem
        kind = kind_of(problem)
        if kind is Kind.RIDGE:
            return self._ridge_path(extent, points)
        wanted = extent.lambdas
        goal = Goal(extent if wanted is None else replace(extent, lam_min=float(wanted[-1])))
        traced = trace_path(problem, kind, goal, self.context)
        if traced.curve is None:
            if traced.timed_out:
                return self._path_out_of_time(extent)
            if traced.trouble is None:
                raise InfeasibleError.of(problem.label)
            raise PathError(traced.trouble)
        # A grid goes on with other solvers, and cv warns only if its choice is affected.
        if traced.trouble and (not extent.will_grid_do or traced.timed_out):
            warn(f"{traced.trouble} Below that, at() solves by other means.")
        if wanted is None:
            return self._as_path(traced.curve, "rounding" if traced.trouble else None)

        self._curve = traced.curve
        reached = int(np.count_nonzero(traced.curve.covers(wanted)))
        if traced.timed_out or (extent.max_size < np.inf and not traced.trouble):
            wanted = wanted[: max(reached, 1)]  # A path has at least one point.
        progress = extent.progress if reached < len(wanted) else False
        return super().path(replace(extent, lambdas=wanted, progress=progress), points)

    def _as_path(self, curve: Curve, limit: str | None = None) -> Path:
        return Path(curve, self.problem, NAME, self.context.resolver, limit)

    def _curve_through(self, problem: Problem, limit: float | None) -> Curve | None:
        """The end of the path down to ``lam = 1``, or else to a norm."""
        if kind_of(problem) is Kind.RIDGE:
            if ridge.applies(problem) or limit is not None:
                return self._ridge_curve(problem)
            # The first phase of this problem ends at the solution.
            problem = replace(problem.without_lam(), fixed=problem.varying)
        if limit is None:
            goal = Goal(Extent(lam_min=1.0, progress=None), whole=False)
        else:
            goal = Goal(Extent(lam_min=0.0, progress=None), max_norm=limit, whole=False)
        traced = trace_path(problem, kind_of(problem), goal, self.context)
        if traced.blocked and not traced.trouble:
            raise InfeasibleError.of(problem.label)
        return traced.curve

    def _path_out_of_time(self, extent: Extent) -> Path:
        """The path of the starting point alone, at the first ``lam``. A path is never empty."""
        problem = self.problem
        origin = problem.region.projected_zero
        if extent.lambdas is None:
            lam, _ = estimate(problem, net_gradient(problem, origin))
        else:
            lam = extent.lambdas[0]
        warn(f"The time limit ended the path of {problem.label} before its first point was proven.")
        return self._as_path(Curve(Vertices.of_points([(lam, origin)])))

    def _spectrum(self, problem: Problem) -> Spectrum | None:
        """None under bounds, where ridge has no closed form. Raises ``OutOfTimeError``."""
        if not ridge.applies(problem):
            return None
        return self.clock.call(partial(ridge.decompose, problem), ridge.operations(problem))

    def _ridge_curve(self, problem: Problem) -> Curve | None:
        """Its points are unchecked."""
        try:
            spectrum = self._spectrum(problem)
        except OutOfTimeError:
            return None
        evaluate = partial(_each_traced, Homotopy(problem, self.context))
        if spectrum is not None:
            evaluate = partial(ridge.solutions, spectrum)
        return ClosedForm(evaluate(np.ones(1)), evaluate)

    def _ridge_path(self, extent: Extent, points: grid.Points) -> Path:
        problem = self.problem
        resolver = self.context.resolver
        try:
            spectrum = self._spectrum(problem)
        except OutOfTimeError:
            return self._path_out_of_time(extent)
        lambdas = extent.lambdas
        if lambdas is None and spectrum is not None and extent.exact_paths == 0:
            lambdas = np.empty(0)  # A fold of cv reads only the formula.
        elif lambdas is None:
            first = first_lam(problem, self.solve_related)
            lambdas = grid.default_grid(problem, first, extent.lam_min)
        if spectrum is None:
            unhurried = Homotopy(problem, replace(self.context, clock=NO_LIMIT))
            formula = ridge.Checked(problem, partial(_each_traced, unhurried), resolver)
            path = super().path(replace(extent, lambdas=lambdas), points)
            vertices = path._curve.vertices
        else:
            formula = ridge.Checked(problem, partial(ridge.solutions, spectrum), resolver, spectrum)
            vertices = grid.within_size(problem, formula(lambdas), extent)
            path = replace(self._as_path(Curve(vertices)), _origins=formula.origins)
        is_cut_short = self.clock.expired and len(vertices.lambdas) < len(lambdas)
        if extent.lambdas is not None or is_cut_short:
            return replace(path, _curve=Curve(vertices, spectrum=spectrum))
        formula.origins.update(path._origins)
        curve = ClosedForm(vertices, formula, extent.lam_min or 0.0, spectrum=spectrum)
        return replace(path, _curve=curve, _origins=formula.origins)


def _each_traced(solver: Homotopy, lambdas: Vector) -> Vertices:
    thetas = np.array([solver.solve(lam).theta for lam in lambdas.tolist()])
    size = solver.problem.size
    return Vertices(lambdas, np.arange(size), thetas.reshape(-1, size), size)
