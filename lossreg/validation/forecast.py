"""Where the held-out error is likely to be least, judged from the path on all the data alone.

Each stretch of a grid makes every fold build its design and its Hessian anew. So the first one
should reach as far as the choice will need. A wrong forecast costs time, and changes no choice.
"""

import numpy as np

from lossreg.arrays import Vector
from lossreg.model.problem import Problem
from lossreg.results.path import Path
from lossreg.results.vertices import Vertices
from lossreg.validation.depth import has_dear_points


def can_forecast(path: Path) -> bool:
    """Whether the loss is smooth, and the selected columns can count as degrees of freedom.

    Where the points are dear, a wrong forecast would cost too much.
    """
    problem = path._problem
    if path.exact or problem.is_combinatorial or problem.user_loss.is_estimated:
        return False
    if has_dear_points(problem):
        return False
    is_plain = problem.is_known and not problem.all_penalties.is_mapped
    return is_plain and problem.loss.is_differentiable and bool(problem.selectable().any())


def likely_best(problem: Problem, points: Vertices, share: float) -> float:
    """The ``lam`` of the least approximate held-out error, for fits to this share of the rows."""
    errors = [_error(problem, points.theta(k), share) for k in range(len(points.lambdas))]
    return float(points.lambdas[np.argmin(errors)])


def _error(problem: Problem, theta: Vector, share: float) -> float:
    """To second order, if all rows have one leverage. For least squares, that is Wahba's GCV.

    A row that is left out has its fitted value moved by ``step`` times its gradient.
    """
    f = problem.fitted(theta)
    gradient, curvatures = problem.loss.derivatives(f)
    total = curvatures.sum()
    freedom = (np.count_nonzero(theta[: problem.width]) + problem.size - problem.width) / share
    spare = total * total - freedom * (curvatures @ curvatures)
    if not spare > 0:
        return np.inf
    step = freedom * total / spare
    return problem.loss.value(f) + float(gradient**2 @ (step + step * step * curvatures / 2))
