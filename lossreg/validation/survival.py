"""Scores of Cox models on held-out rows."""

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.data.sample import Sample
from lossreg.errors import UndefinedScoreError
from lossreg.model.joint import JointLoss
from lossreg.model.problem import Problem
from lossreg.model.risk_sets import PartialLikelihood
from lossreg.results.vertices import Vertices


def partial_likelihoods(problem: Problem, points: Vertices, test: Sample, f: Table) -> Vector:
    """What the held-out rows add to the loss of the training rows, over their total weight.

    This is the score of Verweij and van Houwelingen (1993). ``f`` holds the held-out predictions.
    """
    data, loss = problem.data, problem.user_loss
    assert isinstance(loss, JointLoss)
    weight = data.weight / data.inflation
    train = loss.bound(data.y, weight, None)
    both = loss.bound(np.vstack([data.y, test.y]), np.append(weight, test.weight), None)
    assert isinstance(train, PartialLikelihood) and isinstance(both, PartialLikelihood)
    centre = (problem.region.units * problem.design.centre)[points.support]
    fitted = (
        points.values @ problem.design.columns(points.support).T + (points.values @ centre)[:, None]
    )
    fitted += 0.0 if data.offset is None else data.offset
    added = [both.value(np.append(a, b)) - train.value(a) for a, b in zip(fitted, f, strict=True)]
    return (np.array(added) + both.saturated - train.saturated) / test.weight.sum()


def concordance(y: Table, weight: Vector, f: Table) -> Vector:
    """Harrell's C for each row of ``f``: the chance that the earlier event has the higher risk.

    A pair is an event and a row that outlives it, or is censored at that time. A tie in risk counts
    half. The ranks of two rows' times first differ in one bit, so each bit gives its own pairs.
    """
    rank = np.unique(
        2 * np.unique(y[:, 0], return_inverse=True)[1] + 1 - y[:, 1], return_inverse=True
    )[1]
    events, outliving = weight * y[:, 1], weight.sum() - np.cumsum(np.bincount(rank, weight))
    if not (pairs := events @ np.maximum(outliving[rank] * (rank < rank.max()), 0.0)):
        raise UndefinedScoreError(
            "The concordance is undefined on held-out rows in which no row outlives an event."
        )
    agreeing = np.zeros(len(f))
    for k, risks in enumerate(f):
        level = np.unique(risks, return_inverse=True)[1]
        for bit in range(int(rank.max()).bit_length()):
            is_later, group = (rank >> bit) % 2 == 1, (rank >> bit + 1) * len(rank)
            keys = (group + level)[is_later]
            order = np.argsort(keys)
            keys, totals = keys[order], np.append(0.0, np.cumsum(weight[is_later][order]))
            start, own = group[~is_later], (group + level)[~is_later]
            first, below, up_to = (totals[keys.searchsorted(x)] for x in (start, own, own + 1))
            agreeing[k] += events[~is_later] @ ((below + up_to) / 2 - first)
    return agreeing / pairs
