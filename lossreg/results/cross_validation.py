"""Held-out errors along a path, and the models that they choose."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, final

import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Table, Vector, read_only
from lossreg.data.blocks import is_dask
from lossreg.data.sample import Sample
from lossreg.plotting.axes import Axes
from lossreg.plotting.scores import draw_scores
from lossreg.results.display import Displayed, Summary
from lossreg.results.fit import Fit
from lossreg.results.held_out import HeldOut
from lossreg.results.inference import read_level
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


class NestedError(NamedTuple):
    """What one outer fold finds."""

    inner: float  # The least mean error of the inner folds, by which a choice is made.
    outer: float  # The chosen model's error on the rows that had no part in that.


class Repeater(Protocol):
    """What a cross-validation is handed, so that it can run its folds again."""

    def held_out(self, sample: Sample, choice: float) -> HeldOut: ...

    def nesting(self, sample: Sample, cv: Any) -> Any:
        """The outer folds, and the inner folds of each."""

    def nested_errors(
        self, sample: Sample, nesting: Any, scoring: Any
    ) -> dict[int, NestedError]: ...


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
    _predicted: float = field(default=0.0, repr=False)  # The part of that which the best fit sheds.
    _is_relaxed: bool = field(default=False, repr=False)
    _repeater: Repeater | None = field(default=None, repr=False)  # None for a Dask input.

    @classmethod
    def on_grid(
        cls, grid: Any, errors: Mapping[int, Vector], path: Any, score: str, constants: Table
    ) -> "CrossValidation":
        """Each fold has errors for some first values of the grid. Those that all have are kept.

        The errors leave out the ``constants`` of ``Score``. An outlier that the best model predicts
        adds no constant to its loss, so the row that makes the folds agree best is put back.
        """
        if not (count := min(map(len, errors.values()))):
            raise ValueError("A fold's path ended before the first model on all the data.")
        table = np.array([each[:count] for each in errors.values()])
        constants = constants[:, list(errors)]
        result = cls.of(grid[:count], Estimate.of(table), path, score)
        if len(constants) == 1:
            return result
        at_best = table[:, np.argmin(result.mean)]
        predicted = constants[np.argmin(Estimate.of((at_best + constants).T).se)]
        return replace(
            result,
            mean=read_only(result.mean + constants[-1].mean()),
            se=read_only(Estimate.of(table + predicted[:, None]).se),
            _predicted=float(predicted.mean()),
        )

    @classmethod
    def of(cls, grid: Any, estimate: Estimate, path: Any, score: str) -> "CrossValidation":
        if not np.isfinite(estimate.mean).any():
            raise ValueError(
                f"The {score} is infinite for every model, so some held-out row always has a "
                "prediction that overflows or is impossible. Check X for a far outlier, such as a "
                "code for a missing value, or use another scoring."
            )
        lambdas, mean, se = map(read_only, (np.array(grid), estimate.mean, estimate.se))
        return cls(lambdas, mean, se, path, score, estimate.folds, mean)

    @cached_property
    def best(self) -> Fit:
        """The fit on all the data where ``mean`` is least. Of those that tie, the simplest."""
        return self._fit_at(self._choices["best"])

    @cached_property
    def one_se(self) -> Fit:
        """The simplest fit whose ``mean`` is within one standard error of the least."""
        if "one_se" not in self._choices:
            raise ValueError("one_se needs a standard error, and so at least two folds.")
        return self._fit_at(self._choices["one_se"])

    @cached_property
    def held_out(self) -> NDArray[Any]:
        """Each row's ``predict`` at the ``lam`` of ``best``, from the fold that left it out.

        The folds are fitted when this is first read. A row that none left out has NaN, or None.
        """
        return self._fold_models.predictions()

    def predict_interval(
        self, X: Any, level: float = 0.9, *, offset: Any = None, unseen: str = "error"
    ) -> Table:
        """CV+ intervals for y in new rows, as an n x 2 array. With K responses, n x K x 2.

        They assume only that a new row is drawn as the fitted ones were, and hold on average over
        rows, not for each.
        """
        problem = self.path._problem
        if problem.data.classes is not None or problem.data.kind.couples_rows:
            raise ValueError(
                f"predict_interval needs a loss that predicts y as a number, which that of "
                f"{problem.label} does not. Use predict_proba for classes, or survival for times."
            )
        if is_dask(X):
            raise ValueError("predict_interval needs X in memory. Pass X.compute().")
        level = read_level(level)
        return self._fold_models.intervals(X, level, offset, unseen)

    def assess(self, cv: Any = 5, scoring: Any = None) -> Vector:
        """Nested cross-validation: the error of ``best`` in each outer fold.

        The least of ``mean`` is optimistic, since it chose the model. Here the whole choice is
        repeated on each outer fold's training rows, and judged on rows that it never saw.

        Args:
            cv: The outer folds, in any form that ``cv`` takes. Any ``groups`` hold for them too.
            scoring: What measures the outer errors. None is the score that chose ``lam``.
        """
        return assess([self], cv, scoring)

    def plot(self, ax: Axes | None = None) -> Axes:
        """The mean error, its band of one standard error, and both choices."""
        return draw_scores(
            ax, self.lambdas, self.mean, self.se, self._choices, (self._subject, self._score)
        )

    def to_frame(self) -> Any:
        """One row for each of ``lambdas``: ``lam`` or ``size``, ``mean`` and ``se``."""
        table = {self._subject: self.lambdas.copy(), "mean": self.mean.copy(), "se": self.se.copy()}
        return to_frame(table, self.path._problem.data.columns)

    @cached_property
    def _fold_models(self) -> HeldOut:
        repeater, sample = self._repeatable()
        return repeater.held_out(sample, self.lambdas[self._choices["best"]])

    def _repeatable(self) -> tuple[Repeater, Sample]:
        if self._repeater is None:
            raise ValueError(
                "held_out, predict_interval and assess fit the folds again, but a result of a Dask "
                "input keeps no rows. Pass X.compute()."
            )
        return self._repeater, self.path._problem.data.sample()

    def _fit_at(self, place: int) -> Fit:
        fit: Fit = self.path.at(self.lambdas[place])
        return replace(fit.refit(), lam=fit.lam) if self._is_relaxed else fit

    @property
    def _subject(self) -> str:
        return "lam" if isinstance(self.path, Path) else "size"

    @property
    def _reducible(self) -> Vector:
        """The errors, on a scale where a perfect fit has none."""
        return self._changeable + self._predicted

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


def assess(candidates: Sequence[CrossValidation], cv: Any, scoring: Any) -> Vector:
    """In each outer fold, the error of the candidate that its inner folds prefer."""
    nesting = None
    by_fold: dict[int, list[NestedError]] = {}
    for candidate in candidates:
        repeater, sample = candidate._repeatable()
        if nesting is None:
            nesting = repeater.nesting(sample, cv)
        for k, error in repeater.nested_errors(sample, nesting, scoring).items():
            by_fold.setdefault(k, []).append(error)
    chosen = [min(by_fold[k], key=lambda error: error.inner) for k in sorted(by_fold)]
    return np.array([error.outer for error in chosen])
