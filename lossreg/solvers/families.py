"""The three kinds of problem, and what serves each. A new solver is added to this table."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from lossreg.model.cardinality import CardinalityProblem
from lossreg.model.dantzig import DantzigProblem
from lossreg.model.problem import ConvexProblem, Problem
from lossreg.results.solution import Resolver, Solution
from lossreg.solvers import by_norm
from lossreg.solvers.conic.compiled import Compiled, compile_convex
from lossreg.solvers.conic.solver import BackendSolver, ConicSolver
from lossreg.solvers.dantzig.solver import DantzigSolver, compile_dantzig
from lossreg.solvers.descent.krylov import Krylov
from lossreg.solvers.descent.solver import Descent
from lossreg.solvers.homotopy.solver import Homotopy
from lossreg.solvers.integer.compiled import compile_cardinality
from lossreg.solvers.integer.solver import IntegerSolver
from lossreg.solvers.interface import Auto, Solver
from lossreg.solvers.interior.solver import InteriorPoint
from lossreg.solvers.lagrangian.dual_ascent import DualAscent
from lossreg.solvers.lagrangian.row_screening import RowScreening
from lossreg.solvers.lagrangian.solver import Lagrangian
from lossreg.solvers.proximal.solver import Proximal
from lossreg.solvers.simplex.solver import Simplex
from lossreg.solvers.subsets.solver import BranchAndBound


class Family(NamedTuple):
    native: tuple[type[Solver], ...]  # In the order of preference.
    refusals: Mapping[str, str]  # Why each other native solver cannot take it.
    backend: type[BackendSolver]
    compile: Callable[[Any, float | None, Auto], Compiled]
    at_norm: Callable[[Resolver, Any, float], Solution]


def _compile_convex(problem: Problem, lam: float | None, auto: Auto) -> Compiled:
    return compile_convex(problem, lam)


_CONVEX = (
    Homotopy,
    Krylov,
    Descent,
    Simplex,
    DualAscent,
    RowScreening,
    Proximal,
    InteriorPoint,
    Lagrangian,
)
_CONVEX_NAMES = [solver.name for solver in _CONVEX]
_NO_L0 = {BranchAndBound.name: "it has no L0 term to branch on"}

FAMILIES = {
    ConvexProblem: Family(_CONVEX, _NO_L0, ConicSolver, _compile_convex, by_norm.of_convex),
    CardinalityProblem: Family(
        (BranchAndBound,),
        dict.fromkeys(_CONVEX_NAMES, "L0 is not convex"),
        IntegerSolver,
        compile_cardinality,
        by_norm.of_cardinality,
    ),
    DantzigProblem: Family(
        (Homotopy,),
        _NO_L0 | dict.fromkeys(_CONVEX_NAMES, "the Dantzig selector does not minimize the loss"),
        DantzigSolver,
        compile_dantzig,
        by_norm.of_dantzig,
    ),
}
NATIVE = {solver.name: solver for family in FAMILIES.values() for solver in family.native}
