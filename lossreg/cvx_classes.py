"""Our two subclasses of CVXPY classes. Importing this loads CVXPY."""

from collections.abc import Callable
from typing import Any

import cvxpy
from cvxpy.atoms.affine.wraps import Wrap


class Opaque(Wrap):
    """The identity, at which CVXPY's inference of bounds stops."""

    def _supports_diffengine(self) -> bool:
        """From CVXPY 1.10, the default canonicalizer fails on atoms that it does not know."""
        return False


class Program(cvxpy.Problem):
    """A problem that keeps the backend's own result, and leaves the verdict on it to lossreg.

    CVXPY would warn of an inaccurate answer that the polish then mends. Filtering that warning
    would change the filters of the whole process, so it is never issued.
    """

    result: Any = None
    was_interrupted: Callable[[Any], bool] | None = None

    def unpack_results(self, result: Any, chain: Any, inverse_data: Any) -> None:
        if self.was_interrupted and self.was_interrupted(result):
            raise KeyboardInterrupt
        self.result = result
        solution = chain.invert(result, inverse_data)
        if solution.status not in cvxpy.settings.SOLUTION_PRESENT + cvxpy.settings.INF_OR_UNB:
            raise cvxpy.SolverError(f"its status is {solution.status}")
        self.unpack(solution)
