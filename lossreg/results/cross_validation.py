"""Held-out errors along a path, and the models that they choose."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, final

import numpy as np

from lossreg.arrays import Table, Vector, read_only
from lossreg.plotting.axes import Axes
from lossreg.plotting.scores import draw_scores
from lossreg.results.display import Displayed, Summary
from lossreg.results.fit import Fit
from lossreg.results.path import Path
from lossreg.results.tables import to_frame


class Estimate(NamedTuple):
    """The mean of the folds' errors for each model, and the standard error of that mean."""

    mean: Vector
    se: Vector
    folds: int

    @classmethod
    def of(cls, table: Table) -> "Estimate":
        """The table has a row for each fold."""
        count = len(table)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            mean = table.mean(axis=0)
            squares = np.square(table - mean).sum(axis=0)
            return cls(mean, np.sqrt(squares / (count * (count - 1))), count)


@final
@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Displayed):
    """The error on held-out rows, from the simplest model to the most complex.

    Attributes:
        lambdas: The values of ``lam``, decreasing. From ``Subsets.cv``, the sizes, increasing.
        mean: The mean of the folds' errors at each. Lower is better.
        se: The standard error of that mean. NaN if there is only one fold.
        path: The ``Path``, or the ``Subsets``, on all the data.
    """

    lambdas: Vector
    mean: Vector
    se: Vector
    path: Any
    _score: str = field(repr=False)
    _folds: int = field(repr=False)
    _changeable: Vector = field(repr=False)  # ``mean`` without the constant that outliers add.
    _is_relaxed: bool = field(default=False, repr=False)

    @classmethod
    def on_grid(
        cls, grid: Any, errors: Iterable[Vector], path: Any, score: str, constant: float = 0.0
    ) -> "CrossValidation":
        """Each fold has errors for some first values of the grid. Those that all have are kept."""
        errors = list(errors)
        if not (count := min(map(len, errors))):
            raise ValueError("A fold's path ended before the first model on all the data.")
        table = np.array([each[:count] for each in errors])
        return cls.of(grid[:count], Estimate.of(table), path, score, constant)

    @classmethod
    def of(
        cls, grid: Any, estimate: Estimate, path: Any, score: str, constant: float = 0.0
    ) -> "CrossValidation":
        if not np.isfinite(estimate.mean).any():
            raise ValueError(f"The {score} is infinite for every model. Use another scoring.")
        lambdas, mean, se = map(read_only, (np.array(grid), estimate.mean, estimate.se))
        return cls(lambdas, read_only(mean + constant), se, path, score, estimate.folds, mean)

    @cached_property
    def best(self) -> Fit:
        """The fit on all the data where ``mean`` is least. Of those that tie, the simplest."""
        return self._fit("best")

    @cached_property
    def one_se(self) -> Fit:
        """The simplest fit whose ``mean`` is within one standard error of the least."""
        if "one_se" not in self._choices:
            raise ValueError("one_se needs a standard error, and so at least two folds.")
        return self._fit("one_se")

    def plot(self, ax: Axes | None = None) -> Axes:
        """The mean error, its band of one standard error, and both choices."""
        return draw_scores(
            ax, self.lambdas, self.mean, self.se, self._choices, (self._subject, self._score)
        )

    def to_frame(self) -> Any:
        """One row for each of ``lambdas``: ``lam`` or ``size``, ``mean`` and ``se``."""
        table = {self._subject: self.lambdas.copy(), "mean": self.mean.copy(), "se": self.se.copy()}
        return to_frame(table, self.path._problem.data.columns)

    def _fit(self, choice: str) -> Fit:
        fit: Fit = self.path.at(self.lambdas[self._choices[choice]])
        return replace(fit.refit(), lam=fit.lam) if self._is_relaxed else fit

    @property
    def _subject(self) -> str:
        return "lam" if isinstance(self.path, Path) else "size"

    @property
    def _choices(self) -> dict[str, int]:
        errors = self._changeable
        best = int(np.argmin(errors))
        if self._folds == 1:
            return {"best": best}
        return {"best": best, "one_se": int(np.argmax(errors <= errors[best] + self.se[best]))}

    def _summary(self) -> Summary:
        rows = [
            [name, self.lambdas[k], self.mean[k], self.se[k], len(getattr(self, name).selected)]
            for name, k in self._choices.items()
        ]
        folds = "1 fold" if self._folds == 1 else f"{self._folds} folds"
        subject = self.path._problem.label
        if self._is_relaxed:
            subject = f"the refits of {subject}"
        title = f"Cross-validation of {subject} in {folds}"
        header = ["choice", self._subject, self._score, "se", "columns"]
        is_cut = bool(self.best.lam) and self._choices["best"] == len(self.lambdas) - 1
        footnote = "The best is the last. Try a smaller lam_min." if is_cut else ""
        return Summary(title, header, rows, footnote)
