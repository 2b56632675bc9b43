"""The held-out loss of a model whose rows have no losses of their own, as Cox's have not."""

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.data.concordance import concordance  # noqa: F401
from lossreg.data.sample import Sample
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
    pairs = zip(_fitted_values(problem, points), f, strict=True)
    added = [both.value(np.append(fitted, held)) - train.value(fitted) for fitted, held in pairs]
    return (np.array(added) + both.saturated - train.saturated) / test.weight.sum()


def _fitted_values(problem: Problem, points: Vertices) -> Table:
    """Of the training rows, as ``decision_function`` gives them. It has a row for each point."""
    centre = (problem.region.units * problem.design.centre)[points.support]
    at_centre = points.values @ centre + problem.intercepts(points.values, points.support)
    fitted = points.values @ problem.design.columns(points.support).T + at_centre[:, None]
    return fitted if problem.data.offset is None else fitted + problem.data.offset
