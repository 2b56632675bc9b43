"""The CVXPY program of any problem: for a backend to solve, or for the user."""

from functools import partial

from lossreg.arrays import Vector
from lossreg.clock import NO_LIMIT, Clock
from lossreg.model.counted import CountedProblem
from lossreg.model.problem import Problem
from lossreg.model.selector import SelectorProblem
from lossreg.solvers.conic.compiled import Compiled, in_user_units
from lossreg.solvers.conic.formulation import formulate, only_at
from lossreg.solvers.conic.solver import ConicSolver
from lossreg.solvers.integer.compiled import compile_counted
from lossreg.solvers.integer.solver import IntegerSolver
from lossreg.solvers.proof import prove
from lossreg.solvers.selector import program
from lossreg.solvers.selector.program import Linearization
from lossreg.solvers.selector.solver import LocalSolver, ProgramSolver
from lossreg.solvers.settings import Settings
from lossreg.solvers.subsets.refit import Solve

BackendSolver = ConicSolver | LocalSolver | IntegerSolver


_EXACT = 1e-13


def backend_solver(
    problem: Problem, settings: Settings, clock: Clock, typical_lam: float, solve: Solve
) -> BackendSolver:
    if isinstance(problem, CountedProblem):
        return IntegerSolver(problem, settings, clock, solve)
    if not isinstance(problem, SelectorProblem):
        return ConicSolver(problem, formulate(problem, typical_lam), settings, clock)
    if problem.least_squares:
        return ProgramSolver(problem, Linearization.of_least_squares(problem), settings, clock)
    return LocalSolver(problem, partial(_lasso, problem, solve, clock=clock), settings, clock)


def compile_problem(problem: Problem, lam: float | None, solve: Solve) -> Compiled:
    if isinstance(problem, CountedProblem):
        return compile_counted(problem, lam, solve)
    if not isinstance(problem, SelectorProblem):
        return in_user_units(problem, formulate(problem, lam or 0.0), lam)
    if problem.least_squares:
        near = Linearization.of_least_squares(problem)
    elif problem.has_lam and lam is None:
        raise ValueError(
            f"{problem.label} is not convex, so it compiles only around the L1 solution at one "
            "value of lam: call compile(X, y, lam=...)."
        )
    else:
        near = Linearization.around(problem, _lasso(problem, solve, lam or 0.0), confined=True)
    form = program.formulate(problem, near)[0]
    return in_user_units(problem, form if problem.least_squares else only_at(form, lam), lam)


def _lasso(problem: Problem, solve: Solve, lam: float, clock: Clock = NO_LIMIT) -> Vector:
    """The L1 solution, around which a selector is linearized. It is feasible only if exact."""
    return prove(solve(problem.plain(), lam, clock), _EXACT, clock).theta
