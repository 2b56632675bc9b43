"""Whether an objective without a floor is unbounded below.

It is if its recession function, the slope far out along a direction, is negative in some allowed
direction. That function is the support function of the conjugate's domain.
"""

from typing import Any

import numpy as np

from lossreg.clock import NO_LIMIT, Clock
from lossreg.cvx import Expression, cp, opaque
from lossreg.errors import NoMinimizerError
from lossreg.model.mapped import ShiftedNorm
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.solvers.conic import backends

_FALLS = 1e-7  # Per row, along a direction whose largest entry is 1.


def require_bounded(problem: Problem, lam: float, clock: Clock = NO_LIMIT) -> None:
    region = problem.region
    direction = cp.Variable(problem.size)
    constraints = [cp.abs(direction) <= 1]

    def slope(function: Any, z: Expression) -> Expression:
        if isinstance(function, ShiftedNorm):
            return function.norm.expr(z)
        low, high = function.dual_bounds
        for sign, side in [(-1, low), (1, high)]:
            steep = np.flatnonzero(np.isinf(side))
            if len(steep):
                constraints.append(sign * z[steep] <= 0)
        inner = np.clip(0.0, low, high)
        low, high = (np.where(np.isfinite(side), side, inner) for side in (low, high))
        return cp.sum(cp.maximum(cp.multiply(low, z), cp.multiply(high, z)))

    def of_penalty(penalty: Regularizer) -> Expression:
        total = slope(penalty.separable.within(region.lower, region.upper), direction)
        total += sum(norm.expr(direction) for norm in penalty.norms)
        return total + sum(slope(x.function, x.matrix @ direction) for x in penalty.composites)

    total = of_penalty(problem.penalty(lam))
    for term in problem.mapped_terms(Regularizer.zero(problem.size)):
        total += slope(term.function, opaque(term.matrix @ direction))
    limits = [of_penalty(budget.penalty) <= 0 for budget in region.budgets]
    program = backends.program(total, constraints + limits)
    outcome = backends.run("CLARABEL", program, {}, clock)
    is_decided = outcome.has_point and outcome.status != cp.USER_LIMIT
    if is_decided and program.value < -_FALLS * problem.n:
        where = f" at lam = {lam:g}" if problem.has_lam else ""
        raise NoMinimizerError(
            f"{problem.label} has no minimizer{where}: it is unbounded below, since some of its "
            "terms fall faster than the others rise as the fit moves. Add an L2 term or Bounds, "
            "or correct the formula."
        )
