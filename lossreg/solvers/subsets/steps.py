"""Stepwise searches: greedy additions and removals. Each yields the models that it visits."""

from collections.abc import Callable, Iterator

import numpy as np

from lossreg.arrays import Indices, Vector
from lossreg.model.problem import EXACT_FIT
from lossreg.solvers.subsets.fits import SubsetFit

# A score is a function of losses and degrees of freedom. Lower is better.
Score = Callable[[Vector, Vector], Vector]

_IMPROVEMENT = 1e-7  # A score must fall by this much, so that rounding cannot cause a cycle.
_TIE = 1e-12  # Values with this relative difference are equal. The first column then wins.
_CLOSE = 1e-8


def forward(model: SubsetFit, steps: int) -> Iterator[SubsetFit]:
    yield model
    for _ in range(steps):
        yield (model := _best_neighbour(model, np.flatnonzero(~model.chosen)))


def backward(smallest: SubsetFit) -> Iterator[SubsetFit]:
    yield (model := smallest.toggled(np.flatnonzero(~smallest.chosen)))
    while model.chosen.any():
        yield (model := _best_neighbour(model, model.features[::-1]))


def both_ways(model: SubsetFit, score: Score) -> Iterator[SubsetFit]:
    """Take the best addition or removal while one helps. Swaps cost more, and come last."""

    def score_of(each: SubsetFit) -> float:
        return float(score(np.array([each.value]), np.array([each.rank]))[0])

    while True:
        yield model
        outside, target = np.flatnonzero(~model.chosen), score_of(model) - _IMPROVEMENT
        moves = [
            _best_by(score, model, features)
            for features in (outside, model.features)
            if len(features)
        ]
        if not any(score_of(move) < target for move in moves) and len(outside):
            smaller = (model.toggled(feature) for feature in model.features[:, None])
            moves = [_best_by(score, each, outside) for each in smaller]
        if not any(score_of(move) < target for move in moves):
            return
        model = min(moves, key=score_of)


def _best_neighbour(model: SubsetFit, features: Indices) -> SubsetFit:
    """The quick values have fewer digits than a tie needs, so close rivals are fitted."""
    values, scale = model.neighbours(features), abs(model.value)
    floor, lowest = EXACT_FIT * model.candidates.problem.n, int(np.argmin(values))
    best = model.toggled(features[[lowest]])
    rivals = np.flatnonzero(values[:lowest] <= values[lowest] + _CLOSE * scale + floor)
    fitted = (model.toggled(feature) for feature in features[rivals, None])
    return next((each for each in fitted if each.value <= best.value + _TIE * scale + floor), best)


def _best_by(score: Score, model: SubsetFit, features: Indices) -> SubsetFit:
    """The best move by a score. A feature with several columns is fitted to find its rank."""
    wide = model.candidates.widths[features] > 1
    change = -1.0 if model.chosen[features[0]] else 1.0
    freedoms = np.full(len(features), model.rank + change)
    freedoms[wide] = [model.toggled(feature).rank for feature in features[wide, None]]
    best = int(np.argmin(score(model.neighbours(features), freedoms)))
    return model.toggled(features[best : best + 1])
