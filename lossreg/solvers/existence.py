"""Whether a minimizer exists. Backends cannot tell: they stop at some large, arbitrary point."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import scale_rows
from lossreg.errors import NoMinimizerError
from lossreg.model.losses import KnownLoss
from lossreg.model.problem import Problem


def require_minimizer(problem: Problem, lam: float) -> None:
    """Raise if some allowed, unpenalized direction lowers a row's loss for ever and raises none.

    A linear program looks for one. Its optimum is 0 if there is none, and otherwise at least 1.
    """
    from scipy.optimize import milp

    region = problem.region
    if not problem.is_known:
        return
    assert isinstance(problem.loss, KnownLoss)
    escapes = problem.loss.escapes(problem.y)
    held = problem.penalty(lam).covered | (np.isfinite(region.lower) & np.isfinite(region.upper))
    for budget in region.budgets:
        held |= budget.penalty.covered
    free = np.flatnonzero(~held)
    p = len(region.units)
    if not escapes.any() or not (free < p).any():
        return

    def recession(limit: np.ndarray) -> np.ndarray:
        return np.where(np.isfinite(limit), 0.0, limit)

    gains = sp.csr_array(scale_rows(np.where(escapes == 0, 1.0, escapes), problem.X[:, free]))
    rows, gaining = region.rows, np.abs(escapes)
    constraints: list[tuple[Any, Any, Any]] = [(gains, 0.0, gaining)]
    if len(rows.matrix):
        constraints.append((rows.matrix[:, free], recession(rows.lower), recession(rows.upper)))
    bounds = recession(region.lower[free]), recession(region.upper[free])
    found = milp(-gaining @ gains, constraints=constraints, bounds=bounds)
    if found.x is None or found.fun > -0.5:
        return
    used = free[(np.abs(found.x) > 1e-9 * np.abs(found.x).max()) & (free < p)].tolist()
    names = ", ".join(repr(problem.data.columns.names[j]) for j in used[:8])
    cause = "the classes are" if problem.data.classes is not None else "some rows where y is 0 are"
    where = " at lam = 0" if problem.has_lam and lam == 0 else ""
    raise NoMinimizerError(
        f"{problem.label} has no minimizer{where}: {cause} "
        f"separable by unpenalized columns ({names}{', ...' * (len(used) > 8)}), so the loss keeps "
        "falling as their coefficients grow. Penalize or bound them."
    )
