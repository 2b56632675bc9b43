"""What the compiled loop of proximal Newton works on."""

from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.model.sigmoid import Sigmoid
from lossreg.solvers.descent.kernels.terms import Terms, kkt_error
from lossreg.solvers.kernels.compiler import kernel
from lossreg.solvers.kernels.lines import Lines

# The rows of ``Run.work``. The model is expanded at ANCHOR, and the last step started at PREVIOUS.
THETA, NEG_GRADIENT, ANCHOR, PREVIOUS, PREVIOUS_NEG_GRADIENT = range(5)
MOVE, CHANGE, ROOM, ROWS = range(5, 9)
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


@kernel
def copy(source: Vector, target: Vector) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@kernel
def find_error(run: Run, terms: Terms, theta: Vector) -> tuple[float, bool, float]:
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
def start_here(run: Run) -> None:
    copy(run.work[THETA], run.work[ANCHOR])
    copy(run.work[THETA], run.work[PREVIOUS])
    copy(run.work[NEG_GRADIENT], run.work[PREVIOUS_NEG_GRADIENT])
    for i in range(len(run.anchor_f)):
        run.anchor_f[i] = run.f[i] + run.status[0].shift
