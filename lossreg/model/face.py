"""What a penalty has selected at a point: its zeros, and the equations of its other kinks.

For the lasso those are the zeros alone. A fused lasso also holds neighbours equal, a trend filter
holds them on a line, and SLOPE holds the members of a cluster at one size.
"""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Mask, Matrix, Vector
from lossreg.memory import require_memory
from lossreg.model.pieces import ON_KINK
from lossreg.model.problem import Problem
from lossreg.model.restriction import relaxed
from lossreg.model.ties import Ties


@dataclass(frozen=True, eq=False)
class Face:
    """The points that are zero outside ``used``, and have ``rows @ theta = levels``."""

    problem: Problem
    used: Mask  # For each coefficient.
    rows: Matrix
    levels: Vector

    @classmethod
    def at(cls, problem: Problem, theta: Vector, lam: float) -> "Face":
        """The face of the penalties at ``lam``, and of those that a limit is set on."""
        region = problem.region
        used = theta[: problem.width] != 0
        penalty = reduce(add, [budget.penalty for budget in region.budgets], problem.penalty(lam))
        if penalty.is_separable:
            return cls(problem, used, sp.csr_array((0, problem.size)), np.empty(0))
        rows, levels = penalty.face(theta, ON_KINK * region.extent.min())
        rows = sp.csr_array(rows @ sp.diags_array(problem.layout.padded(used.astype(np.float64))))
        rows.eliminate_zeros()
        kept = np.flatnonzero(np.diff(rows.indptr))
        return cls(problem, used, rows[kept], levels[kept])

    @property
    def has_equations(self) -> bool:
        return len(self.levels) > 0

    @property
    def key(self) -> tuple[bytes, ...]:
        """Faces with equal keys have the same refit."""
        parts = np.flatnonzero(self.used), self.rows.indices, self.rows.data, self.levels
        return tuple(part.tobytes() for part in parts)

    def refit_problem(self) -> Problem:
        """The loss alone on the face, keeping the bounds and the linear constraints."""
        alone = relaxed(self.problem, self.used)
        if not self.has_equations:
            return alone
        require_memory(
            8.0 * len(self.levels) * alone.size,
            f"A refit that keeps {len(self.levels):,} ties among {alone.width:,} coefficients",
            "Merge the tied columns of X, and fit the loss to those.",
        )
        matrix = self.rows[:, : alone.width].toarray() / alone.region.units
        return replace(alone, region=alone.region.with_rows(matrix, self.levels, self.levels))

    def with_exact_ties(self, theta: Vector) -> Vector:
        """A solver meets the equations only up to rounding."""
        return Ties(self.problem, self.rows).imposed(theta[None, :], (self.levels == 0)[None, :])[0]
