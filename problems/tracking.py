"""Tracking an index with few assets, long only, under a limit on turnover.

A fund holds four of an index's 15 assets. After a year in which the market has changed, it may
choose four again, but trade only so much: the turnover is the sum of the absolute changes in its
weights. Each portfolio is the proven best of all 1,365 choices of four.

The returns are simulated, from a market factor and two sector factors.
"""

import numpy as np
from matplotlib.figure import Figure

from lossreg import L0, L1, Bounds, Linear, Squared
from lossreg.arrays import Table, Vector

_ASSETS = 15
_HELD = 4
_DAYS = 250
_TURNOVERS = [0.2, 0.6, 1.0, 2.0]


def _year(rng: np.random.Generator) -> tuple[Table, Vector]:
    """The assets' daily returns, and the index's."""
    loadings = [[1.0], [0.0], [0.0]] + 0.4 * rng.standard_normal((3, _ASSETS))
    factors = rng.standard_normal((_DAYS, 3)) * [0.010, 0.005, 0.005]
    returns = factors @ loadings + 0.008 * rng.standard_normal((_DAYS, _ASSETS))
    sizes = 1 / np.arange(1, _ASSETS + 1)
    return returns, returns @ rng.permutation(sizes) / sizes.sum()


def run(figure: Figure) -> dict[str, bool]:
    rng = np.random.default_rng(0)
    invested = Bounds(lower=0), Linear(np.ones(_ASSETS), lower=1, upper=1)
    tracker = Squared().mean().subject_to(L0() <= _HELD, *invested)
    old = tracker.fit(*_year(rng), fit_intercept=False)

    returns, index = _year(rng)
    fits = [
        tracker.subject_to(L1().around(old) <= turnover).fit(returns, index, fit_intercept=False)
        for turnover in _TURNOVERS
    ]
    weights = np.array([old.coef, *(fit.coef for fit in fits)])
    traded = np.abs(weights - old.coef).sum(axis=1)
    errors = np.sqrt(_DAYS * np.mean((index - weights @ returns.T) ** 2, axis=1))
    print("turnover  yearly tracking error  assets")
    for turnover, error, held in zip(traded, errors, weights, strict=True):
        print(f"{turnover:8.2f}  {error:21.2%}  {np.flatnonzero(held).tolist()}")

    left, right = figure.subplots(1, 2)
    left.plot(traded, 100 * errors, marker="o")
    left.set(xlabel="turnover", ylabel="yearly tracking error, %")
    figure.colorbar(right.imshow(weights, cmap="Blues", aspect="auto"), label="weight")
    right.set_yticks(range(len(traded)), [f"{turnover:.2f}" for turnover in traded])
    right.set(xlabel="asset", ylabel="turnover")

    is_within = np.all(traded[1:] <= np.add(_TURNOVERS, 1e-8))
    return {
        "Every portfolio is proven best": all(fit.status == "optimal" for fit in [old, *fits]),
        "Each holds at most four assets, long only, and is fully invested": bool(
            np.count_nonzero(weights, axis=1).max() <= _HELD
            and weights.min() >= 0
            and np.allclose(weights.sum(axis=1), 1)
        ),
        "None trades more than it may": bool(is_within),
        "More trading tracks the index better": bool(np.all(np.diff(errors) < 0)),
    }
