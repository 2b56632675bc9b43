"""The CVXPY program of any problem: for a backend to solve, or for the user."""

from collections.abc import Callable

from lossreg.arrays import Vector
from lossreg.model.problem import Problem
from lossreg.model.selector import SelectorProblem
from lossreg.solvers.conic.compiled import Compiled, in_user_units
from lossreg.solvers.conic.formulation import formulate
from lossreg.solvers.conic.solver import ConicSolver
from lossreg.solvers.selector import program
from lossreg.solvers.selector.program import Linearization
from lossreg.solvers.selector.solver import LocalSolver, ProgramSolver
from lossreg.solvers.settings import Clock, Settings

SolveLasso = Callable[[float], Vector]  # The L1 solution, around which a selector is linearized.


def backend_solver(
    problem: Problem, settings: Settings, clock: Clock, typical_lam: float, solve_lasso: SolveLasso
) -> ConicSolver | LocalSolver:
    if not isinstance(problem, SelectorProblem):
        return ConicSolver(problem, formulate(problem, typical_lam), settings, clock)
    if problem.least_squares:
        return ProgramSolver(problem, Linearization.of_least_squares(problem), settings, clock)
    return LocalSolver(problem, solve_lasso, settings, clock)


def compile_problem(problem: Problem, lam: float | None, solve_lasso: SolveLasso) -> Compiled:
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
        near = Linearization.around(problem, solve_lasso(lam or 0.0), confined=True)
    return in_user_units(problem, program.formulate(problem, near)[0], lam)
