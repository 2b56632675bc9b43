"""The warm start of a grid point, by extrapolation from the points before it."""

from lossreg.arrays import Vector
from lossreg.solvers.descent.kernels.state import (
    ANCHOR,
    NEG_GRADIENT,
    PREVIOUS,
    PREVIOUS_NEG_GRADIENT,
    THETA,
    Run,
    copy,
    find_error,
    start_here,
)
from lossreg.solvers.descent.kernels.terms import Terms, set_lam
from lossreg.solvers.kernels.blas import integer
from lossreg.solvers.kernels.compiler import kernel

MEMORY = 4  # The points from which the next is extrapolated.
_NEAR = 0.7  # Neighbours on a grid, at this ratio or closer, predict the next solution.


@kernel
def predict(run: Run, terms: Terms, is_exact: bool) -> None:
    """Start a point from the polynomial in ``lam`` through the last few.

    The same polynomial predicts the gradient there, so the first step needs no pass over X. A model
    that ``is_exact`` stays expanded at the last point instead.
    """
    status, work, lambdas, point = run.status[0], run.work, run.lambdas, run.status[0].point
    theta, anchor, neg_gradient = work[THETA], work[ANCHOR], work[NEG_GRADIENT]
    set_lam(terms, run.fixed, run.varying, lambdas[point])
    copy(run.thetas[point - 1], theta)
    copy(run.neg_gradients[point - 1], neg_gradient)
    start_here(run)
    status.aim, status.shift, status.has_searched = status.tol, 0.0, False
    status.error = status.best = 2 * find_error(run, terms, theta)[0]
    status.goal = status.inexactness * min(status.predicted, status.error)
    first = _first_neighbour(lambdas, point)
    for k in range(first, point - 1):
        share = 1.0
        for other in range(first, point):
            if other != k:
                share *= (lambdas[point] - lambdas[other]) / (lambdas[k] - lambdas[other])
        for j in range(len(theta)):
            theta[j] += share * (run.thetas[k, j] - work[PREVIOUS, j])
            if not is_exact:
                change = run.neg_gradients[k, j] - work[PREVIOUS_NEG_GRADIENT, j]
                anchor[j], neg_gradient[j] = theta[j], neg_gradient[j] + share * change
    find_error(run, terms, anchor)
    for j in terms.members:
        has_crossed = theta[j] * work[PREVIOUS, j] <= 0
        theta[j] = min(max(0.0 if has_crossed else theta[j], terms.lower[j]), terms.upper[j])


@kernel
def _first_neighbour(lambdas: Vector, point: int) -> int:
    """The first of the points before this one that are close and evenly enough spaced."""
    first = integer(point)
    while first > max(point - MEMORY, 0):
        gap = lambdas[first - 1] - lambdas[first]
        is_even = first == point or lambdas[first] - lambdas[first + 1] <= 2 * gap
        if not (is_even and 0 < gap <= (1 - _NEAR) * lambdas[first - 1]):
            break
        first -= 1
    return first
