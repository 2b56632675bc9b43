"""The homotopy for ``minimize L(X theta) + lam * R(theta)``, for piecewise quadratic L and R.

With ``u`` a subgradient of L at ``X theta``, the KKT conditions say that ``-X'u`` is a subgradient
of ``lam * R`` at ``theta``. While each row and each coefficient stays on one linear segment of its
subdifferential, these are linear equations, so the solution is piecewise linear in the path's
parameter. The method is parametric active-set programming, of which LARS is the case of the lasso.
See docs/homotopy.md.
"""

from functools import cache
from types import ModuleType

from lossreg.arrays import Vector
from lossreg.clock import paused
from lossreg.results.path import Path
from lossreg.results.solution import Solution
from lossreg.solvers.grid import Points
from lossreg.solvers.homotopy.scope import NAME, as_path, kind_of
from lossreg.solvers.interface import Solver
from lossreg.solvers.settings import Extent


class Homotopy(Solver):
    name = NAME

    def declines(self, lam: float | None) -> str | None:
        kind = kind_of(self.problem if lam is None else as_path(self.problem, lam)[0])
        return kind if isinstance(kind, str) else None

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        return _paths().end_point(self.problem, self.context, lam)

    def path(self, extent: Extent, points: Points) -> Path:
        curve, limit = _paths().exact_path(self.problem, extent, self.context)
        return Path(curve, self.problem, NAME, self.context.resolver, limit)


@cache
def _paths() -> ModuleType:
    with paused():  # Importing the kernels loads Numba.
        from lossreg.solvers.homotopy import paths
    return paths
