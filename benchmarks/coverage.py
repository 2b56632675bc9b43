"""How often the intervals cover, by simulation: python -m benchmarks.coverage [WORD ...].

Only the rows whose names have all the words are run. Neighbouring columns have correlation 0.5.
The first, fourth and seventh are strong, and the others null. All intervals are at 95%, but those
for predictions at 90%.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from lossreg import L1, Cox, ElasticNet, Fit, Logistic, Poisson, Squared, lam

STRONG = [0, 3, 6]
LOSSES = {"Squared": Squared(), "Logistic": Logistic(), "Poisson": Poisson(), "Cox": Cox()}
CLUSTER_SIZE = 5


@dataclass(frozen=True)
class Setting:
    loss: str
    n: int
    p: int
    choice: float | str = "best"  # A value of lam, or an attribute of the cross-validation.
    variant: str = ""  # "net", "clusters" or "confounded".

    def __str__(self) -> str:
        choice = self.choice if isinstance(self.choice, str) else f"lam={self.choice}"
        return f"{self.loss} {self.n}x{self.p} {choice} {self.variant}".strip()

    @property
    def truth(self) -> np.ndarray:
        coef = np.zeros(self.p)
        coef[STRONG] = np.array([1, -1, 1]) * (0.4 if self.loss == "Poisson" else 0.8)
        return coef

    @property
    def objective(self) -> Any:
        return LOSSES[self.loss] + lam * (ElasticNet(1, 0.5) if self.variant == "net" else L1())

    @property
    def clusters(self) -> np.ndarray | None:
        return np.arange(self.n) // CLUSTER_SIZE if self.variant == "clusters" else None

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        X = self._normal(rng, self.p)
        for j in range(1, self.p):
            X[:, j] = 0.5 * X[:, j - 1] + np.sqrt(0.75) * X[:, j]
        if self.variant == "confounded":  # The other strong columns move the fourth too.
            X[:, 3] -= X[:, 0] + X[:, 6]
        f = X @ self.truth
        if self.loss == "Logistic":
            return X, rng.logistic(f) > 0
        if self.loss == "Poisson":
            return X, rng.poisson(np.exp(f))
        if self.loss == "Cox":
            time, end = rng.exponential(np.exp(-f)), rng.exponential(3, self.n)
            return X, np.column_stack([np.minimum(time, end), time < end])
        return X, f + self._normal(rng, 1)[:, 0]

    def fit(self, X: np.ndarray, y: np.ndarray) -> Fit:
        if not isinstance(self.choice, str):
            return self.objective.fit(X, y, lam=self.choice)
        return getattr(self.objective.cv(X, y, cv=5, groups=self.clusters), self.choice)

    def _normal(self, rng: np.random.Generator, width: int) -> np.ndarray:
        """Rows of one cluster share half of their variance."""
        own = rng.standard_normal((self.n, width))
        if self.clusters is None:
            return own
        shared = rng.standard_normal((self.n // CLUSTER_SIZE, width))
        return (own + shared[self.clusters]) / np.sqrt(2)


def conditional(setting: Setting, rng: np.random.Generator) -> pd.DataFrame:
    """A draw counts if every strong column is selected, so that the refit estimates the truth."""
    fit = setting.fit(*setting.draw(rng))
    table = fit.summary(clusters=setting.clusters).to_frame()[-len(fit.selected) :]
    if not fit.coef[STRONG].all() or "lower" not in table:
        return pd.DataFrame()
    truth = setting.truth[fit.coef != 0]
    is_near = (table["refit"] - truth).abs() <= 1.96 * table["std_error"]
    return table.assign(truth=truth, ordinary=is_near)


def debiased(setting: Setting, rng: np.random.Generator) -> pd.DataFrame:
    """One strong column, and the null one beside it."""
    of = [3, 4]
    summary = setting.objective.debiased(*setting.draw(rng), of, clusters=setting.clusters, cv=5)
    return summary.to_frame().assign(truth=setting.truth[of])


def predicted(setting: Setting, rng: np.random.Generator) -> pd.DataFrame:
    """The ordinary interval is as wide as most residuals of the fitted rows."""
    (X, y), (new_X, new_y) = setting.draw(rng), setting.draw(rng)
    cv = setting.objective.cv(X, y)
    lower, upper = cv.predict_interval(new_X).T
    reach = np.quantile(np.abs(y - cv.best.predict(X)), 0.9)
    is_near = np.abs(new_y - cv.best.predict(new_X)) <= reach
    return pd.DataFrame({"lower": lower, "upper": upper, "truth": new_y, "ordinary": is_near})


Method = Callable[[Setting, np.random.Generator], pd.DataFrame]

ROWS: list[tuple[Method, Setting]] = [
    (conditional, Setting("Squared", 100, 20, 25)),
    (conditional, Setting("Squared", 100, 20)),
    (conditional, Setting("Squared", 100, 200)),
    (conditional, Setting("Squared", 100, 20, 25, "net")),
    (conditional, Setting("Squared", 250, 20, 60, "clusters")),
    (conditional, Setting("Logistic", 300, 20, 10)),
    (conditional, Setting("Logistic", 300, 20, "one_se")),
    (conditional, Setting("Poisson", 200, 20, 20)),
    (conditional, Setting("Cox", 200, 20, 14)),
    (debiased, Setting("Squared", 150, 200)),
    (debiased, Setting("Squared", 150, 200, variant="confounded")),
    (debiased, Setting("Squared", 250, 50, variant="clusters")),
    (debiased, Setting("Logistic", 400, 50)),
    (debiased, Setting("Poisson", 200, 50)),
    (debiased, Setting("Cox", 200, 50)),
    (predicted, Setting("Squared", 60, 100)),
    (predicted, Setting("Poisson", 100, 20)),
]


def describe(table: pd.DataFrame) -> Iterator[str]:
    covers = (table["lower"] <= table["truth"]) & (table["truth"] <= table["upper"])
    parts = {"rows": np.ones(len(table), bool)}
    if "p_value" in table:
        parts = {"null": table["truth"] == 0, "strong": table["truth"] != 0}
    for name, rows in parts.items():
        ordinary = f", ordinary {table['ordinary'][rows].mean():.0%}" if "ordinary" in table else ""
        yield f"{name} {covers[rows].mean():.1%} of {rows.sum():,}{ordinary}"
    if "p_value" in table:
        distance = stats.kstest(table["p_value"][parts["null"]], "uniform").statistic
        yield f"null p-values within {distance:.2f} of uniform"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.coverage", description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--draws", type=int, default=100)
    options = parser.parse_args(arguments)
    for method, setting in ROWS:
        name = f"{method.__name__} {setting}"
        if all(word in name for word in options.words):
            simulate = partial(method, setting)
            table = pd.concat(map(simulate, map(np.random.default_rng, range(options.draws))))
            print(f"{name:<45}{'; '.join(describe(table))}", flush=True)


if __name__ == "__main__":
    main()
