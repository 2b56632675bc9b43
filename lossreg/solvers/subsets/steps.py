"""Stepwise searches. Each yields the models that it passes through."""

from collections.abc import Callable, Iterator

import numpy as np

from lossreg.arrays import Indices, Vector
from lossreg.solvers.subsets.models import Model

Score = Callable[[Vector, Vector], Vector]  # Of losses and degrees of freedom. Lower is better.

_IMPROVEMENT = 1e-7  # A score must fall by this much, so that rounding cannot cause a cycle.
_TIE = 1e-12  # Values this close, beside the current one, are equal. The first column then wins.
_CLOSE = 1e-8
_EXACT_FIT = 1e-28  # A loss this small, per row, is rounding error.


def forward(model: Model, steps: int) -> Iterator[Model]:
    yield model
    for _ in range(steps):
        yield (model := _best_neighbour(model, np.flatnonzero(~model.chosen)))


def backward(smallest: Model) -> Iterator[Model]:
    yield (model := smallest.toggled(np.flatnonzero(~smallest.chosen)))
    while model.chosen.any():
        yield (model := _best_neighbour(model, model.items[::-1]))


def both_ways(model: Model, score: Score) -> Iterator[Model]:
    """The best addition or removal, while one helps. Swaps are dearer, and are tried only then."""

    def score_of(each: Model) -> float:
        return float(score(np.array([each.value]), np.array([each.rank]))[0])

    while True:
        yield model
        outside, target = np.flatnonzero(~model.chosen), score_of(model) - _IMPROVEMENT
        moves = [_best_by(score, model, items) for items in (outside, model.items) if len(items)]
        if not any(score_of(move) < target for move in moves) and len(outside):
            smaller = (model.toggled(item) for item in model.items[:, None])
            moves = [_best_by(score, each, outside) for each in smaller]
        if not any(score_of(move) < target for move in moves):
            return
        model = min(moves, key=score_of)


def _best_neighbour(model: Model, items: Indices) -> Model:
    """The quick values have fewer digits than a tie needs, so close rivals are fitted."""
    values, scale = model.neighbours(items), abs(model.value)
    floor, lowest = _EXACT_FIT * model.menu.problem.n, int(np.argmin(values))
    best = model.toggled(items[[lowest]])
    rivals = np.flatnonzero(values[:lowest] <= values[lowest] + _CLOSE * scale + floor)
    fitted = (model.toggled(item) for item in items[rivals, None])
    return next((each for each in fitted if each.value <= best.value + _TIE * scale + floor), best)


def _best_by(score: Score, model: Model, items: Indices) -> Model:
    """The degrees of freedom of an item with several columns are known only once it is tried."""
    wide = model.menu.widths[items] > 1
    change = -1.0 if model.chosen[items[0]] else 1.0
    freedoms = np.full(len(items), model.rank + change)
    freedoms[wide] = [model.toggled(item).rank for item in items[wide, None]]
    best = int(np.argmin(score(model.neighbours(items), freedoms)))
    return model.toggled(items[best : best + 1])
