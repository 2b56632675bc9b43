"""Stepwise searches: greedy additions and removals. Each yields the models that it visits."""

from collections.abc import Callable, Iterator

import numpy as np

from lossreg.arrays import Indices, Vector
from lossreg.model.problem import EXACT_FIT
from lossreg.solvers.subsets.fits import SubsetFit

# A score is a function of losses and degrees of freedom. Lower is better.
Score = Callable[[Vector, Vector], Vector]

_LEAST_IMPROVEMENT = 1e-7  # A score must fall by this much, so that rounding cannot cause a cycle.
_TIE = 1e-12  # Values with this relative difference are equal. The first column then wins.
_QUICK_ACCURACY = 1e-8  # The relative accuracy of the values of a model's neighbours.


def forward(model: SubsetFit, steps: int) -> Iterator[SubsetFit]:
    yield model
    for _ in range(steps):
        model = _best_neighbour(model, np.flatnonzero(~model.chosen))
        yield model


def backward(smallest: SubsetFit) -> Iterator[SubsetFit]:
    model = smallest.toggled(np.flatnonzero(~smallest.chosen))
    yield model
    while model.chosen.any():
        model = _best_neighbour(model, model.features[::-1])
        yield model


def both_ways(model: SubsetFit, score: Score) -> Iterator[SubsetFit]:
    """Take the best addition or removal while one helps. Swaps cost more, and come last."""

    def score_of(each: SubsetFit) -> float:
        return float(score(np.array([each.value]), np.array([each.rank]))[0])

    while True:
        yield model
        target = score_of(model) - _LEAST_IMPROVEMENT
        outside = np.flatnonzero(~model.chosen)
        moves = [_best_by(score, model, side) for side in (outside, model.features) if len(side)]
        if not any(score_of(move) < target for move in moves) and len(outside):
            smaller = (model.toggled(feature) for feature in model.features[:, None])
            moves = [_best_by(score, each, outside) for each in smaller]
        if not any(score_of(move) < target for move in moves):
            return
        model = min(moves, key=score_of)


def _best_neighbour(model: SubsetFit, features: Indices) -> SubsetFit:
    """The quick values have fewer digits than a tie needs, so close rivals are fitted."""
    values = model.neighbours(features)
    lowest = int(np.argmin(values))
    best = model.toggled(features[[lowest]])
    scale = abs(model.value)
    noise = EXACT_FIT * model.candidates.problem.n
    is_close = values[:lowest] <= values[lowest] + _QUICK_ACCURACY * scale + noise
    for feature in features[:lowest][is_close]:
        rival = model.toggled(np.array([feature]))
        if rival.value <= best.value + _TIE * scale + noise:
            return rival
    return best


def _best_by(score: Score, model: SubsetFit, features: Indices) -> SubsetFit:
    """The best move by a score. A feature with several columns is fitted to find its rank."""
    wide = model.candidates.widths[features] > 1
    change = -1.0 if model.chosen[features[0]] else 1.0
    freedoms = np.full(len(features), model.rank + change)
    freedoms[wide] = [model.toggled(feature).rank for feature in features[wide, None]]
    best = int(np.argmin(score(model.neighbours(features), freedoms)))
    return model.toggled(features[[best]])
