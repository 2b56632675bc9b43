"""Proximal Newton along a grid, as one compiled loop.

It returns to its caller for a new Hessian, for most line searches, and for the derivatives of a
loss whose gradient is neither a ``Sigmoid`` nor made of ramps.
"""

from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import EPS, Indices, Table, Vector
from lossreg.clock import WORK_PER_CALL
from lossreg.model.sigmoid import Sigmoid
from lossreg.solvers.descent.kernels import ramps, secant
from lossreg.solvers.descent.kernels.model import CURRENT, Model, minimize
from lossreg.solvers.descent.kernels.rows import FEW, PANEL, Rows, add_panel
from lossreg.solvers.descent.kernels.sigmoid import evaluate, gap_share
from lossreg.solvers.descent.kernels.terms import Terms, kkt_error, penalty, set_lam
from lossreg.solvers.kernels.blas import add_scaled, integer, list_nonzero
from lossreg.solvers.kernels.compiler import entry, kernel, vectorized
from lossreg.solvers.kernels.lines import Lines, add_line, add_lines, dot_line, dot_lines

# What is to be done next. The loop itself does the first five.
EVALUATE, JUDGE, STEP, ACCEPT, PREDICT = range(5)
DIFFERENTIATE, WIDEN, RENEW, SEARCH, CERTIFY, GIVE_UP, FINISH = range(5, 12)

# The rows of ``Run.work``. The model is expanded at ANCHOR, and the last step started at PREVIOUS.
THETA, NEG_GRADIENT, ANCHOR, PREVIOUS, PREVIOUS_NEG_GRADIENT = range(5)
_MOVE, _CHANGE, _ROOM, ROWS = range(5, 9)
STATUS = np.dtype(
    [
        ("point", np.intp),  # The row of the tables that is being solved.
        ("steps", np.intp),  # The Newton steps at this point.
        ("max_steps", np.intp),
        ("searches_left", np.intp),  # That the loop may make itself. A distant start has none.
        ("tol", float),  # The KKT error to aim for, at the start of each point.
        ("aim", float),
        ("share", float),  # The relative gap was at most this share of the error at the last point.
        ("goal", float),  # The KKT error to which the model is minimized next.
        ("error", float),  # At the last point from which a step was taken.
        ("best", float),  # The least error so far.
        ("predicted", float),  # The error that the last prediction turned out to have.
        ("inexactness", float),  # The share of the error that the model's minimizer may leave.
        ("shift", float),  # The last correction of the intercept.
        ("rounding", float),  # The rounding error in an entry of the gradient.
        ("step_cost", float),  # In operations.
        ("patience", float),  # The further steps that a stale Hessian may cost, before a new one.
        ("trusts_kkt", bool),  # Whether a small KKT error may accept a point without its gap.
        ("is_exact", bool),  # Whether the model is the loss itself, on all the columns.
        ("has_searched", bool),
        ("may_follow", bool),  # Whether the loss has ramps, and the Hessian is not damped.
        ("uses_secants", bool),  # Whether BFGS updates the Hessian, where that is a matrix.
    ],
    align=True,
)

MEMORY = 4  # The points from which the next is extrapolated.
_NEAR = 0.7  # Neighbours on a grid, at this ratio or closer, predict the next solution.
_NEWTON_STEPS = 2  # The steps that a point usually takes with a new Hessian.
_MOST_SEARCHES = 32  # Each finds curvature for one direction. Beyond these, the caller damps all.
_MARGIN = 0.2
_LONG_STEP = 1e3  # The columns and the fitted values are scaled to a size near 1.
_NEARLY_CENTRED = 1e-3


class Run(NamedTuple):
    """The tables have a row for each of ``lambdas``. Their first rows may be solved already."""

    columns: Lines
    # With several outputs: each entry's line, and where its fitted values begin. Else no columns.
    places: Indices
    sigmoid: Sigmoid  # Its vectors are empty if the loss has none.
    ramps: Table  # As ``Pieces.ramps`` gives them.
    metric: Vector  # The total of the rows' weights, over each row's weight.
    fixed: Table  # As ``set_lam`` takes them.
    varying: Table
    lambdas: Vector
    thetas: Table
    neg_gradients: Table
    duals: Table  # The gradients in the fitted values. It has no columns if they are not wanted.
    f: Vector
    anchor_f: Vector  # The fitted values at ANCHOR. It is empty unless rows can change their piece.
    work: Table
    ratios: Vector  # It begins with each block's KKT ratio.
    every: Indices  # 0, 1, 2 and so on, for each entry of ``theta``.
    listed: Indices
    status: Any  # One record of the type STATUS.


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
            may_follow = may_go_on and _may_follow(status, model)
            if may_follow and _follow_pieces(run, model, rows, terms, row_gradient, curvatures):
                continue
            if may_go_on and len(run.sigmoid.rate):
                evaluate(run.sigmoid, run.f, row_gradient, curvatures)
            elif may_go_on and run.ramps.shape[1]:
                ramps.evaluate(run.ramps, run.f, row_gradient, curvatures)
            else:
                return DIFFERENTIATE
            action = EVALUATE
        elif action == ACCEPT:
            _copy(run.work[THETA], run.thetas[status.point])
            _copy(run.work[NEG_GRADIENT], run.neg_gradients[status.point])
            _copy(row_gradient, run.duals[status.point])
            status.point += 1
            action = PREDICT if status.point < len(run.lambdas) else FINISH
        else:
            status.steps, status.searches_left = 0, _MOST_SEARCHES
            _predict(run, terms, status.is_exact or _may_follow(status, model))
            action = STEP
    return action


@kernel
def _copy(source: Vector, target: Vector) -> None:
    for i in range(len(target)):
        target[i] = source[i]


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
        work[_MOVE, j] = work[THETA, j] - work[PREVIOUS, j]
        work[_CHANGE, j] = work[PREVIOUS_NEG_GRADIENT, j] - work[NEG_GRADIENT, j]
    secant.update(model, work[_MOVE], work[_CHANGE], work[_ROOM])


@kernel
def _error(run: Run, terms: Terms, theta: Vector) -> tuple[float, bool, float]:
    """As ``kkt_error``, with the error of the intercept."""
    status, neg_gradient = run.status[0], run.work[NEG_GRADIENT]
    size = status.share * len(run.f)
    error, is_bound, value = kkt_error(
        terms, theta, neg_gradient, status.rounding, size, run.ratios
    )
    level = abs(neg_gradient[-1]) if len(terms.members) < len(theta) else 0.0
    is_bound &= level <= 4 * status.rounding and status.trusts_kkt
    return error + abs(status.shift) + level / size, is_bound, value


@kernel
def _judge(run: Run, terms: Terms, row_gradient: Vector, curvatures: Vector) -> int:
    """A full step stands if it halves the least error so far. Any other needs a line search.

    So does a very long one: where the gradient is bounded, the error can fall as the loss soars.
    """
    status, work = run.status[0], run.work
    error, is_bound, value = _error(run, terms, work[THETA])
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
    _start_here(run)
    return RENEW if status.patience < max(remaining - _NEWTON_STEPS, 0.0) else STEP


@kernel
def _may_follow(status: Any, model: Model) -> bool:
    return status.may_follow and status.steps < status.max_steps and not len(model.hessian.weights)


@kernel
def _follow_pieces(
    run: Run, model: Model, rows: Rows, terms: Terms, row_gradient: Vector, errors: Vector
) -> bool:
    """Search along the step, and expand the model of a loss of quadratic pieces where that ends.

    The model is exact but for the rows that changed their piece, so only those are read. Returns
    False if there are none or too many, or if the search is left to the caller. Then ``theta`` and
    ``f`` stay at the end of the whole step.
    """
    status, start = run.status[0], run.anchor_f
    theta, anchor, neg_gradient = run.work[THETA], run.work[ANCHOR], run.work[NEG_GRADIENT]
    rise = penalty(terms, theta) - penalty(terms, anchor)
    length = ramps.step_length(run.ramps, start, run.f, rise)
    if length < 1 and not status.searches_left:
        return False
    status.searches_left -= length < 1
    found = row_gradient, rows.changes, errors
    ramps.move_anchor(run.ramps, rows.weights, start, run.f, length, *found)
    changed = rows.changed[: list_nonzero(errors, rows.changed)]
    if not 0 < FEW * len(changed) < len(start):
        status.has_searched = length == 1
        return False
    for j in range(len(theta) * (length < 1)):
        theta[j] = anchor[j] + length * (theta[j] - anchor[j])
    for j in model.entries:
        neg_gradient[j] += length * (model.work[CURRENT, j] - neg_gradient[j])
    if len(terms.members) < len(theta):
        neg_gradient[-1] *= 1 - length
        for i in changed:
            neg_gradient[-1] -= errors[i]
    for first in range(0, len(changed), PANEL):
        add_panel(model, rows, changed, first)
        for r, i in enumerate(changed[first : first + PANEL]):
            for k, j in enumerate(model.entries):
                neg_gradient[j] -= errors[i] * rows.panel[r, k]
    status.goal = status.shift = 0.0
    _copy(start, run.f)
    _start_here(run)
    return True


@kernel
def _start_here(run: Run) -> None:
    _copy(run.work[THETA], run.work[ANCHOR])
    _copy(run.work[THETA], run.work[PREVIOUS])
    _copy(run.work[NEG_GRADIENT], run.work[PREVIOUS_NEG_GRADIENT])
    for i in range(len(run.anchor_f)):
        run.anchor_f[i] = run.f[i] + run.status[0].shift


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
    _copy(model.work[CURRENT], neg_gradient[: len(terms.members)])
    error, is_bound, _ = _error(run, terms, run.work[THETA])
    return is_bound and error <= status.aim


@kernel
def _predict(run: Run, terms: Terms, is_exact: bool) -> None:
    """Start a point from the polynomial in ``lam`` through the last few.

    The same polynomial predicts the gradient there, so the first step needs no pass over X.
    """
    status, work, lambdas, point = run.status[0], run.work, run.lambdas, run.status[0].point
    theta, anchor, neg_gradient = work[THETA], work[ANCHOR], work[NEG_GRADIENT]
    set_lam(terms, run.fixed, run.varying, lambdas[point])
    _copy(run.thetas[point - 1], theta)
    _copy(run.neg_gradients[point - 1], neg_gradient)
    _start_here(run)
    status.aim, status.shift, status.has_searched = status.tol, 0.0, False
    status.error = status.best = 2 * _error(run, terms, theta)[0]
    status.goal = status.inexactness * min(status.predicted, status.error)
    first = _first_neighbour(lambdas, point)
    for k in range(first, point - 1):
        share = 1.0
        for other in range(first, point):
            if other != k:
                share *= (lambdas[point] - lambdas[other]) / (lambdas[k] - lambdas[other])
        for j in range(len(theta)):
            theta[j] += share * (run.thetas[k, j] - work[PREVIOUS, j])
            if not is_exact:  # There, rounding errors would feed on themselves.
                change = run.neg_gradients[k, j] - work[PREVIOUS_NEG_GRADIENT, j]
                anchor[j], neg_gradient[j] = theta[j], neg_gradient[j] + share * change
    _error(run, terms, anchor)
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
