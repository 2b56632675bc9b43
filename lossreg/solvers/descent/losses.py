"""The engine's form of each loss. A loss that couples its rows must register its own here."""

from functools import singledispatch

import numpy as np

from lossreg.arrays import Table
from lossreg.model.bound_loss import BoundLoss
from lossreg.model.cumulative import CumulativeLogit
from lossreg.model.pieces import Pieces
from lossreg.model.profile import ProfileLikelihood
from lossreg.model.risk_sets import PartialLikelihood
from lossreg.model.sigmoid import LARGEST_EXPONENT
from lossreg.model.softmax import Softmax
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.descent import engine


@singledispatch
def compiled(loss: BoundLoss, deadline: Deadline) -> engine.Loss:
    """A sum over rows, by the form of its gradient."""
    assert not loss.is_coupled
    if loss.sigmoid is not None:
        return engine.SigmoidLoss(loss.weight, loss.sigmoid, LARGEST_EXPONENT)
    line = None if loss.pieces is None else _clipped_line(loss.pieces, len(loss.weight))
    if line is None:
        return engine.NumPyLoss(loss.weight, loss.derivatives, deadline)
    rate, shift, low, high = line
    return engine.PiecewiseLoss(loss.weight, rate, shift, low, high, loss.least_squares is not None)


@compiled.register
def _multinomial(loss: Softmax, deadline: Deadline) -> engine.Loss:
    offset = np.broadcast_to(loss.offset, loss.weight.shape)
    return engine.SoftmaxLoss(loss.weight, loss.labels, offset)


@compiled.register
def _ordinal(loss: CumulativeLogit, deadline: Deadline) -> engine.Loss:
    return engine.OrdinalLoss(loss.weight, loss.solver())


@compiled.register
def _negative_binomial(loss: ProfileLikelihood, deadline: Deadline) -> engine.Loss:
    return engine.DispersedLoss(loss.weight, loss.dispersion)


@compiled.register
def _cox(loss: PartialLikelihood, deadline: Deadline) -> engine.Loss:
    if not loss.is_nested:
        return engine.RangeCoxLoss(loss.sums(), loss.events, loss.draws.weight)
    is_at_risk = loss.last_time >= 0
    cohorts = np.where(is_at_risk, 2 * loss.last_time + loss.is_event, 2 * len(loss.times))
    order = np.argsort(loss.is_event - 2 * loss.last_time, kind="stable")
    return engine.CoxLoss(
        weight=loss.weight,
        offset=np.broadcast_to(loss.offset, loss.weight.shape),
        events=loss.events,
        cohorts=cohorts,
        order=order[: np.count_nonzero(is_at_risk)],
        first_draws=np.append(loss.first_draws, len(loss.draws.time)),
        kept=1 - loss.draws.removed,
        draw_weights=loss.draws.weight,
    )


def _clipped_line(pieces: Pieces, count: int) -> Table | None:
    """A smooth derivative as ``clip(rate * f + shift, low, high)``, with those four as rows.

    None if some row has several curved pieces.
    """
    line = np.zeros((4, count))
    curved_pieces = 0
    for slope, curvature in zip(pieces.slopes, pieces.curvatures, strict=True):
        is_curved = np.greater(curvature, 0)
        line[0] += curvature
        line[1] += np.where(is_curved, slope, 0.0)
        curved_pieces = curved_pieces + is_curved
    line[2], line[3] = pieces.slope_range()
    return None if np.max(curved_pieces) > 1 else line
