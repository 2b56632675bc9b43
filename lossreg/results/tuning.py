"""Cross-validations of several objectives on the same folds, and the models that they choose."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, final

import numpy as np

from lossreg.arrays import Vector
from lossreg.plotting.axes import Axes
from lossreg.plotting.tuning import draw_curves
from lossreg.results.cross_validation import CrossValidation, assess
from lossreg.results.display import Displayed, Summary, spread
from lossreg.results.fit import Fit
from lossreg.results.tables import to_frame, unused


@final
@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Displayed):
    """The held-out error at every ``lam``, for every combination of the other parameters."""

    _combinations: Sequence[dict[str, Any]] = field(repr=False)
    _validations: Sequence[CrossValidation] = field(repr=False)

    @property
    def params(self) -> dict[str, Any]:
        """The arguments of ``make`` that reach the least error. Of those that tie, the first."""
        return dict(self._combinations[self._winner])

    @property
    def cv(self) -> CrossValidation:
        """The cross-validation of the objective that ``params`` make."""
        return self._validations[self._winner]

    @property
    def best(self) -> Fit:
        """The fit on all the data with the least error."""
        return self.cv.best

    @cached_property
    def one_se(self) -> Fit:
        """The simplest fit whose error is within one standard error of the least.

        Each combination offers its greatest ``lam`` that is. Of those fits it is the one with the
        fewest columns, and among equals that of the better combination.
        """
        simplest = self.cv.one_se
        best = self.cv._choices["best"]
        limit = self.cv._changeable[best] + self.cv.se[best]
        for k in np.argsort(self._least_errors, kind="stable")[1:].tolist():
            validation = self._validations[k]
            within = np.flatnonzero(validation._changeable <= limit)
            if len(within):
                fit = validation._fit_at(int(within[0]))
                if len(fit.selected) < len(simplest.selected):
                    simplest = fit
        return simplest

    def assess(self, cv: Any = 5, scoring: Any = None) -> Vector:
        """The error of ``best`` in each outer fold, in which all parameters are chosen anew.

        The arguments are those of ``CrossValidation.assess``.
        """
        return assess(self._validations, cv, scoring)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each combination's mean error against ``lam``. The best has its band of one ``se``."""
        curves = [(each.lambdas, each.mean, each.se) for each in self._validations]
        names = [described(each) for each in self._combinations]
        return draw_curves(ax, curves, names, self._winner, self.cv._score)

    def to_frame(self) -> Any:
        """One row for each combination: its parameters, and ``lam``, ``mean``, ``se`` at its best.

        A parameter's values are given as text, unless all are numbers.
        """
        return to_frame(self._table(), self.cv.path._problem.data.columns)

    @property
    def _least_errors(self) -> Vector:
        return np.array([each._changeable.min() for each in self._validations])

    @property
    def _winner(self) -> int:
        return int(np.argmin(self._least_errors))

    def _table(self) -> dict[str, Any]:
        names = list(self._combinations[0])
        table = {name: _column([each[name] for each in self._combinations]) for name in names}
        bests = [(each, each._choices["best"]) for each in self._validations]
        table[unused("lam", names)] = np.array([each.lambdas[k] for each, k in bests])
        table[unused("mean", names)] = np.array([each.mean[k] for each, k in bests])
        table[unused("se", names)] = np.array([each.se[k] for each, k in bests])
        return table

    def _summary(self) -> Summary:
        table = self._table()
        shown, footnote = spread(len(self._validations), self._winner)
        rows = [[column[k] for column in table.values()] for k in shown]
        title = f"Tuning of {', '.join(self.params)} and lam by {self.cv._score}"
        notes = [
            f"The best has {described(self.params)} and lam={self.best.lam:.6g}.",
            "The least of many errors is optimistic. assess() gives errors that are not.",
            footnote,
        ]
        return Summary(title, list(table), rows, "\n".join(notes))


def described(params: dict[str, Any]) -> str:
    return ", ".join(f"{name}={_text(value)}" for name, value in params.items())


def _text(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _column(values: list[Any]) -> Any:
    if all(isinstance(value, int | float | np.number | np.bool_) for value in values):
        return np.array(values)
    return [_text(value) for value in values]
