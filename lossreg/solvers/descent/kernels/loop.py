"""Proximal Newton along a grid, as one compiled loop.

It returns to its caller for a new Hessian, for most line searches, and for the derivatives of a
loss whose gradient is neither a ``Sigmoid`` nor made of ramps.
"""

import numpy as np

from lossreg.arrays import EPS, Vector
from lossreg.clock import WORK_PER_CALL
from lossreg.solvers.descent.kernels import ramps, secant
from lossreg.solvers.descent.kernels.model import CURRENT, Model, minimize
from lossreg.solvers.descent.kernels.pieces import follow_pieces, may_follow
from lossreg.solvers.descent.kernels.prediction import predict
from lossreg.solvers.descent.kernels.rows import Rows
from lossreg.solvers.descent.kernels.sigmoid import evaluate, gap_share
from lossreg.solvers.descent.kernels.state import (
    ANCHOR,
    CHANGE,
    MOVE,
    NEG_GRADIENT,
    PREVIOUS,
    PREVIOUS_NEG_GRADIENT,
    ROOM,
    THETA,
    Run,
    copy,
    find_error,
    start_here,
)
from lossreg.solvers.descent.kernels.terms import Terms
from lossreg.solvers.kernels.blas import add_scaled
from lossreg.solvers.kernels.compiler import entry, kernel, vectorized
from lossreg.solvers.kernels.lines import add_line, add_lines, dot_line, dot_lines

# What is to be done next. The loop itself does the first five.
EVALUATE, JUDGE, STEP, ACCEPT, PREDICT = range(5)
DIFFERENTIATE, WIDEN, RENEW, SEARCH, CERTIFY, GIVE_UP, FINISH = range(5, 12)

_NEWTON_STEPS = 2  # The steps that a point usually takes with a new Hessian.
_MOST_SEARCHES = 32  # Each finds curvature for one direction. Beyond these, the caller damps all.
_MARGIN = 0.2
_LONG_STEP = 1e3  # The columns and the fitted values are scaled to a size near 1.
_NEARLY_CENTRED = 1e-3


@entry
def advance(
    run: Run,
    model: Model,
    rows: Rows,
    terms: Terms,
    row_gradient: Vector,
    curvatures: Vector,
    action: int,
) -> int:
    """Start with ``action``, and return the first that is the caller's.

    The derivatives are those of the loss at ``run.f``.
    """
    status, end = run.status[0], model.status[0].spent + WORK_PER_CALL
    while action < DIFFERENTIATE:
        if action == EVALUATE:
            _evaluate(run, len(terms.members) < len(terms.l1), row_gradient, curvatures)
            model.status[0].spent += status.step_cost
            if status.uses_secants and status.steps and not len(model.hessian.weights):
                _follow_secant(run, model)
            action = JUDGE
        elif action == JUDGE:
            action = _judge(run, terms, row_gradient, curvatures)
        elif action == STEP:
            if _lacks_violator(run, model):
                return WIDEN
            work, size = run.work, status.share * len(run.f)
            goal = max(status.goal, _MARGIN * status.aim / status.share)
            minimize(model, terms, work[ANCHOR], work[NEG_GRADIENT], work[THETA], size, goal)
            status.steps += 1
            may_go_on = model.status[0].spent < end
            if may_go_on and status.is_exact and _solves_model(run, model, terms):
                action = ACCEPT
                continue
            _fit(run, work[THETA], run.f)
            follows = may_go_on and may_follow(status, model)
            if follows and follow_pieces(run, model, rows, terms, row_gradient, curvatures):
                continue
            if may_go_on and len(run.sigmoid.rate):
                evaluate(run.sigmoid, run.f, row_gradient, curvatures)
            elif may_go_on and run.ramps.shape[1]:
                ramps.evaluate(run.ramps, run.f, row_gradient, curvatures)
            else:
                return DIFFERENTIATE
            action = EVALUATE
        elif action == ACCEPT:
            copy(run.work[THETA], run.thetas[status.point])
            copy(run.work[NEG_GRADIENT], run.neg_gradients[status.point])
            copy(row_gradient, run.duals[status.point])
            status.point += 1
            action = PREDICT if status.point < len(run.lambdas) else FINISH
        else:
            status.steps, status.searches_left = 0, _MOST_SEARCHES
            predict(run, terms, status.is_exact or may_follow(status, model))
            action = STEP
    return action


@kernel
def _fit(run: Run, theta: Vector, f: Vector) -> None:
    """It reads the columns backwards and the gradient forwards, so each starts in the cache."""
    listed, count = run.listed, 0
    for j in range(len(theta) - 1, -1, -1):
        listed[count] = j
        count += theta[j] != 0
    for i in range(len(f)):
        f[i] = 0.0
    if run.places.shape[1]:
        for j in listed[:count]:
            add_line(run.columns, run.places[0, j], theta[j], f[run.places[1, j] :])
    else:
        add_lines(run.columns, listed[:count], theta, 1.0, f)


@vectorized
def _totals(row_gradient: Vector, curvatures: Vector, metric: Vector) -> tuple[float, float, float]:
    """The sums of both derivatives, and a bound on the gradient of a column of unit size."""
    total = mass = square = 0.0
    for i in range(len(metric)):
        total, mass = total + row_gradient[i], mass + curvatures[i]
        square += metric[i] * row_gradient[i] ** 2
    return total, mass, np.sqrt(square)


@kernel
def _evaluate(run: Run, has_intercept: bool, row_gradient: Vector, curvatures: Vector) -> None:
    """Find the gradient, after a last Newton step on an intercept that is nearly optimal.

    The rows' gradient then sums to zero, so it can serve as the dual point as it is.
    """
    status, (total, mass, size) = run.status[0], _totals(row_gradient, curvatures, run.metric)
    status.shift, status.rounding = 0.0, 2 * EPS * size
    if has_intercept and abs(total) < _NEARLY_CENTRED * mass:
        status.shift = -total / mass
        add_scaled(row_gradient, status.shift, curvatures)
        run.work[THETA, -1] += status.shift
    if run.places.shape[1]:
        for j in run.every:
            own = row_gradient[run.places[1, j] :]
            run.work[NEG_GRADIENT, j] = -dot_line(run.columns, run.places[0, j], own)
    else:
        dot_lines(run.columns, run.every, row_gradient, -1.0, run.work[NEG_GRADIENT])


@kernel
def _follow_secant(run: Run, model: Model) -> None:
    work = run.work
    for j in range(work.shape[1]):
        work[MOVE, j] = work[THETA, j] - work[PREVIOUS, j]
        work[CHANGE, j] = work[PREVIOUS_NEG_GRADIENT, j] - work[NEG_GRADIENT, j]
    secant.update(model, work[MOVE], work[CHANGE], work[ROOM])


@kernel
def _judge(run: Run, terms: Terms, row_gradient: Vector, curvatures: Vector) -> int:
    """A full step stands if it halves the least error so far. Any other needs a line search.

    So does a very long one: where the gradient is bounded, the error can fall as the loss soars.
    """
    status, work = run.status[0], run.work
    error, is_bound, value = find_error(run, terms, work[THETA])
    if status.steps == 1:
        status.predicted = error
    if status.share * error <= status.aim:
        status.share = 1.0
        if is_bound and len(run.sigmoid.rate):
            status.share = gap_share(run.sigmoid, row_gradient, curvatures, error, value)
    if status.share * error <= status.aim:
        return ACCEPT if is_bound else CERTIFY
    stands = error < status.best / 2
    for j in range(work.shape[1]):
        stands &= abs(work[THETA, j] - work[PREVIOUS, j]) < _LONG_STEP
    if not (stands or status.has_searched):
        return SEARCH
    if status.steps >= status.max_steps:
        return GIVE_UP
    remaining = np.log(status.aim / (status.share * error)) / np.log(min(error / status.error, 0.5))
    status.error, status.best, status.has_searched = error, min(error, status.best), False
    # The model of quadratic pieces is exact once no row changes its piece, so it is solved closely.
    status.goal = min(status.inexactness, np.inf if status.uses_secants else error) * error
    status.patience -= status.steps > 1
    start_here(run)
    return RENEW if status.patience < max(remaining - _NEWTON_STEPS, 0.0) else STEP


@kernel
def _lacks_violator(run: Run, model: Model) -> bool:
    """Whether a block that violates its KKT condition is outside the working set."""
    lacks = False
    for b in range(len(model.is_held)):
        lacks |= (run.ratios[b] > 1) & (not model.is_held[b])
    return lacks


@kernel
def _solves_model(run: Run, model: Model, terms: Terms) -> bool:
    """For least squares, the model's gradient is the true one, and needs no pass over X."""
    status, neg_gradient = run.status[0], run.work[NEG_GRADIENT]
    status.shift = neg_gradient[-1] = 0.0
    copy(model.work[CURRENT], neg_gradient[: len(terms.members)])
    error, is_bound, _ = find_error(run, terms, run.work[THETA])
    return is_bound and error <= status.aim
