"""Making the ties of a solver's points exact, unless that spoils them.

Among columns in very different units, a tiny difference can be a large move of one coefficient.
Under a heavy ridge term, even a tiny move can be costly.
"""

import numpy as np

from lossreg.arrays import Mask, Table, Vector
from lossreg.model.problem import Problem
from lossreg.model.ties import on_kinks, tied
from lossreg.results.multipliers import with_budgets
from lossreg.results.solution import Solution

_ROUNDING = 1e-14  # No smaller move is checked, relative to the size of the coefficients.
_HARMLESS = 1e-10  # A relative rise in the objective, or in the violation of a constraint.


def with_exact_ties(problem: Problem, lambdas: Vector, thetas: Table) -> Table:
    moved = np.array(on_kinks(problem, thetas))
    for k in np.flatnonzero(_has_moved(problem, thetas, moved)):
        moved[k] = _unless_worse(problem, float(lambdas[k]), thetas[k], moved[k])
    return moved


def on_face(problem: Problem, lam: float, theta: Vector, duals: tuple[float, ...] = ()) -> Vector:
    """One point, with the ties of its penalty, and of the limits that have these multipliers."""
    penalty = with_budgets(problem, lam, duals)[0]
    return _unless_worse(problem, lam, theta, tied(problem, penalty, theta))


def _unless_worse(problem: Problem, lam: float, theta: Vector, moved: Vector) -> Vector:
    """The ``moved`` point, or else ``theta``. Meeting the constraints comes first."""
    if not _has_moved(problem, theta, moved):
        return moved
    old, new = Solution(problem, lam, theta, ""), Solution(problem, lam, moved, "")
    if abs(new.violation - old.violation) > _HARMLESS:
        return moved if new.violation < old.violation else theta
    rise = new.value - old.value
    return theta if rise > 0 and rise > _HARMLESS * old.magnitude + old.rounding else moved


def _has_moved(problem: Problem, thetas: Table, moved: Table) -> Mask:
    return np.abs(moved - thetas).max(axis=-1) > _ROUNDING * problem.region.extent.min()
