"""Held-out losses that need the training rows too: for a baseline, thresholds or a theta.

``f`` holds the held-out fitted values, with a row for each point.
"""

from collections.abc import Iterator

import numpy as np

from lossreg.arrays import Table, Vector, slices
from lossreg.data.sample import Sample
from lossreg.model.coupled import Dispersion
from lossreg.model.cumulative import CumulativeLogit, log_probabilities, losses_between, padded
from lossreg.model.problem import Problem
from lossreg.model.risk_sets import PartialLikelihood
from lossreg.results.vertices import Vertices

# The training rows' fitted values are computed in tables that are small, or small beside X.
_ENTRIES_AT_ONCE, _COLUMNS_PER_POINT = 2**15, 8
_HELD_OUT_AT_ONCE = 2**13  # The losses of so many held-out entries stay in the cache.


def partial_likelihoods(problem: Problem, points: Vertices, test: Sample, f: Table) -> Vector:
    """What the held-out rows add to the loss of the training rows, over their total weight.

    This is the score of Verweij and van Houwelingen (1993).
    """
    data, train = problem.data, problem.loss
    assert isinstance(train, PartialLikelihood)
    # The training rows' loss is at hand, in weights that are a multiple of the user's.
    multiple = data.inflation * train.weight[0] / data.weight[0]
    weight = np.append(train.weight, multiple * test.weight)
    both = PartialLikelihood(np.vstack([data.y, test.y]), weight, 0.0, train.is_efron)
    added = np.empty(len(f))
    for part, fitted in _fitted_values(problem, points):
        of_both = both.values(np.hstack([fitted, f[part]]))
        added[part] = of_both - train.values(fitted - train.offset)
    added += both.saturated - train.saturated - both.events[len(data.y) :].sum() * np.log(multiple)
    return added / (multiple * test.weight.sum())


def full_likelihoods(problem: Problem, points: Vertices, test: Sample, f: Table) -> Vector:
    """Minus the mean log-likelihood, each point at its own estimate of the loss's parameter."""
    data, loss = problem.data, problem.user_loss
    assert loss.theta is not None
    search = Dispersion(data.y, data.weight, 0.0, loss.theta)
    thetas = np.concatenate([search.best(fitted) for _, fitted in _fitted_values(problem, points)])
    counts, places = np.unique(test.y, return_inverse=True)
    count_weights = np.bincount(places, test.weight)
    errors = []
    for theta, held_out in zip(thetas.tolist(), f, strict=True):
        loss = loss.with_theta(theta, is_estimated=True)
        of_rows = test.weight @ loss.row_values(test.y, held_out)
        errors.append(of_rows + count_weights @ loss.saturated(counts))
    return np.array(errors) / test.weight.sum()


def ordinal_losses(problem: Problem, points: Vertices, test: Sample, f: Table) -> Vector:
    """A level that no training row has would have an infinite loss, whatever the coefficients.

    Such a row counts as being of either of the nearest levels that have rows.
    """
    loss, thresholds = _thresholds(problem, points)
    last = len(loss.present) - 1
    lowest = np.clip(np.searchsorted(loss.present, test.y, "right") - 1, 0, last)
    highest = np.clip(np.searchsorted(loss.present, test.y), 0, last)
    cuts = padded(thresholds)
    totals = np.empty(len(f))
    for part in slices(len(f), _HELD_OUT_AT_ONCE // len(test.y)):
        losses = losses_between(cuts[part, lowest], cuts[part, highest + 1], f[part])
        totals[part] = losses @ test.weight
    return totals / test.weight.sum()


def ordinal_mistakes(problem: Problem, points: Vertices, test: Sample, f: Table) -> Vector:
    """The share of the rows whose level is not the likeliest."""
    loss, thresholds = _thresholds(problem, points)
    pairs = zip(thresholds, f, strict=True)
    likeliest = [log_probabilities(*each).argmax(axis=1) for each in pairs]
    return (loss.present[likeliest] != test.y) @ test.weight / test.weight.sum()


def _thresholds(problem: Problem, points: Vertices) -> tuple[CumulativeLogit, Table]:
    data = problem.data
    loss = CumulativeLogit(data.y.astype(np.intp), data.weight, np.zeros(len(data.y)))
    solver = loss.solver()
    thresholds = [solver.best(fitted)[0] for _, fitted in _fitted_values(problem, points)]
    return loss, np.vstack(thresholds)


def _fitted_values(problem: Problem, points: Vertices) -> Iterator[tuple[slice, Table]]:
    """Of the training rows, as ``decision_function`` gives them, with a row for each point."""
    design, offset = problem.design, problem.data.offset
    columns = problem.layout.coefficients(points.support)
    values = problem.fit_unit * points.values[:, : len(columns)]
    at_centre = values @ (design.centre / design.scale)[columns]
    at_centre += problem.intercepts(points.values, points.support)
    at_once = max(_ENTRIES_AT_ONCE // problem.n, len(columns) // _COLUMNS_PER_POINT)
    for part in slices(len(values), at_once):
        fitted = design.products(columns, values[part]) + at_centre[part, None]
        yield part, fitted if offset is None else fitted + offset
