"""The error of fitted models on held-out rows. Lower is better."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lossreg.arrays import Mask, Table, Vector, slices
from lossreg.data.sample import Sample
from lossreg.data.target_kinds import TargetKind
from lossreg.errors import UndefinedScoreError, warn
from lossreg.model.losses import SORTED, RowLoss
from lossreg.model.problem import Problem
from lossreg.results import joint_scores
from lossreg.results.vertices import Vertices

_MISCLASSIFICATION = "misclassification"
_RANKINGS = "roc_auc", "average_precision"
_OF_RESIDUALS = "neg_mean_absolute_error", "neg_root_mean_squared_error", "r2"
# Predictions are scored in chunks that stay in the cache.
_CHUNK_ENTRIES = 2**14
_FEWEST_ROWS = 128
_COEFS_AT_ONCE = 2**17  # Scoring copies the coefficients, so wide paths are scored in parts.
_LOG_RANGE = np.log(32.0)  # Outliers whose distances lie in one such range are counted together.


@dataclass(frozen=True, eq=False)
class Score:
    """Measures errors by ``scoring``. None stands for the loss itself, in the user's units."""

    loss: RowLoss
    scoring: Any
    is_weighted: bool
    centre: Any  # The centre of y. With several outputs, one for each.
    limit: float  # Targets that are farther from the centre are outliers.

    @classmethod
    def read(cls, scoring: Any, problem: Problem, sample: Sample) -> "Score":
        if scoring == _MISCLASSIFICATION and sample.classes is None:
            raise ValueError("scoring='misclassification' needs a classification loss.")
        problem.data.kind.require_scoring(scoring)
        is_own = scoring in (None, _MISCLASSIFICATION, *problem.data.kind.scores)
        if not (is_own or callable(scoring) or _is_scorer_name(scoring)):
            raise ValueError(
                "scoring must be None, 'misclassification', a scikit-learn scorer or one of "
                f"sklearn.metrics.get_scorer_names(), not {scoring!r}."
            )
        is_weighted = bool(np.ptp(sample.weight[sample.weight > 0]))
        outliers = problem.outliers
        if scoring is not None and outliers and len(outliers.rows):
            rows = problem.data.rows
            warn(
                f"Outliers in y, as in row {rows[outliers.rows[0] % len(rows)]}, may dominate "
                f"scoring={scoring!r}. The default, the held-out loss, allows for them."
            )
        if is_weighted and not is_own:
            from lossreg.results.scorers import takes_weights

            is_weighted = takes_weights(scoring)
            if not is_weighted:
                warn(
                    f"scoring={scoring!r} takes no sample_weight, so it counts the held-out rows "
                    "equally. The fits still use the weights."
                )
        limit = outliers.limit if outliers and scoring is None else np.inf
        return cls(problem.user_loss, scoring, is_weighted, problem.fit_shift, limit)

    @property
    def name(self) -> str:
        if self.scoring is None:
            return "held-out loss"
        if self.scoring == _MISCLASSIFICATION:
            return _MISCLASSIFICATION
        name = self.scoring if isinstance(self.scoring, str) else "score"
        return name.removeprefix("neg_") if name.startswith("neg_") else f"-{name}"

    @property
    def is_squared_error(self) -> bool:
        if self.scoring is None:
            return self.loss.is_squared_error
        return self.scoring == "neg_mean_squared_error" and self._predicts_fitted_values

    @property
    def _predicts_fitted_values(self) -> bool:
        return self.loss.link == "identity" and self.loss.in_unit(1.0) is not None

    def __call__(self, problem: Problem, points: Vertices, test: Sample) -> Vector:
        """One error for each of the points, which were fitted to ``problem``."""
        parts = slices(len(points.lambdas) or 1, _COEFS_AT_ONCE // (len(points.support) or 1))
        return np.concatenate([self._errors(problem, points.take(part), test) for part in parts])

    def _errors(self, problem: Problem, points: Vertices, test: Sample) -> Vector:
        if self.is_squared_error:
            return sum_over_rows(lambda y, f: (y - f) ** 2, problem, points, test)
        kind = problem.data.kind
        if joint_score := self._joint_score(kind):
            errors = joint_score(problem, points, test, predictions(problem, points, test))
            return errors - (self.scoring == "accuracy")
        if isinstance(self.scoring, str) and self.scoring in kind.scores:
            score = kind.scores[self.scoring]
            return -score(test.y, test.weight, predictions(problem, points, test))
        if self.scoring is None:
            net = test.net() if self.limit < np.inf else test
            return sum_over_rows(self._losses, problem, points, net)
        if self.scoring in _OF_RESIDUALS and self._predicts_fitted_values and _varies(test):
            return _residual_errors(self.scoring, problem, points, test)
        has_class_outputs = test.outputs and test.classes is not None
        if has_class_outputs and self.scoring in (_MISCLASSIFICATION, "accuracy"):
            wrong = sum_over_rows(lambda y, f: f.argmax(axis=-1) != y, problem, points, test)
            return wrong - (self.scoring == "accuracy")
        is_signed = test.classes is not None and not (test.outputs or kind.has_thresholds)
        if is_signed and isinstance(self.scoring, str):
            if term := _row_errors(self.loss.log_odds_factor).get(self.scoring):
                return sum_over_rows(term, problem, points, test)
            absent = test.absent_class() if self.scoring.startswith(_RANKINGS) else None
            if absent:
                raise UndefinedScoreError(
                    f"scoring={self.scoring!r} is undefined (NaN) on held-out rows without the "
                    f"class {absent}. Use fewer folds, or another score."
                )
            if self.scoring == "roc_auc":
                return -_areas_under_roc(predictions(problem, points, test), test)
        from lossreg.results.scorers import negated_scores

        return negated_scores(self.scoring, problem, points, test, self.is_weighted)

    def _joint_score(self, kind: TargetKind) -> Callable[..., Vector] | None:
        """The function for a score that needs the training rows too."""
        if kind.has_thresholds and self.scoring in (_MISCLASSIFICATION, "accuracy"):
            return joint_scores.ordinal_mistakes
        if kind.has_thresholds and self.scoring in (None, "neg_log_loss"):
            return joint_scores.ordinal_losses
        if self.scoring is None and kind.couples_rows:
            return joint_scores.partial_likelihoods
        if self.scoring is None and self.loss.is_estimated:
            return joint_scores.full_likelihoods
        return None

    def constants(self, sample: Sample, splits: Sequence[Any]) -> Table:
        """What each fold's errors leave out: the loss of its held-out outliers at the centre of y.

        The first row counts no outliers. Each later one adds farther ones, and the last has all.
        """
        table = [np.zeros(len(splits))]
        if self.limit == np.inf:
            return np.array(table)
        y, weight = sample.net().y, sample.weight
        distances = np.abs(y - self.centre)
        is_far = distances > self.limit
        ranges = np.where(is_far, np.log(np.maximum(distances / self.limit, 1)) // _LOG_RANGE, -1)
        for last in np.unique(ranges[is_far]):
            losses = self._at_centre(y, is_far & (ranges <= last))
            table.append(np.array([np.average(losses, weights=weight * k.test) for k in splits]))
        return np.array(table)

    def _losses(self, y: Vector, f: Table) -> Table:
        """An outlier's loss is measured from that at the centre, with its target moved nearer."""
        if self.loss.link == SORTED:
            f = np.sort(f, axis=-1)
        if self.limit == np.inf:
            return self._values(y, f)
        is_far = np.abs(y - self.centre) > self.limit
        reach = self.limit + np.abs(f - self.centre).max(axis=0)
        near = np.where(is_far, np.clip(y, self.centre - reach, self.centre + reach), y)
        return self._values(near, f) - self._at_centre(near, is_far)

    def _at_centre(self, y: Table, is_far: Mask) -> Vector:
        """Each row's loss in its far entries, where the fit is the centre of y."""
        losses = self._values(y, np.where(is_far, self.centre, y))
        return np.where(is_far.reshape(len(y), -1).any(axis=1), losses, 0.0)

    def _values(self, y: Table, f: Table) -> Any:
        with np.errstate(over="ignore"):
            return self.loss.row_values(y, f)


def _is_scorer_name(scoring: Any) -> bool:
    from sklearn.metrics import get_scorer_names

    return scoring in get_scorer_names()


def _row_errors(factor: float | None) -> dict[str, Callable[[Vector, Table], Any]]:
    """A classifier's errors that are means over rows, and so need no row of the other class."""
    errors: dict[str, Callable[[Vector, Table], Any]] = {
        _MISCLASSIFICATION: lambda y, f: (y > 0) != (f > 0),
        "accuracy": lambda y, f: -1.0 * ((y > 0) == (f > 0)),
    }
    if factor is not None:  # It turns the fitted values into log odds.
        errors["neg_log_loss"] = lambda y, f: np.logaddexp(0.0, -factor * y * f)
        errors["neg_brier_score"] = lambda y, f: np.exp(-2 * np.logaddexp(0.0, factor * y * f))
    return errors


def _varies(test: Sample) -> bool:
    """Whether y is one column of numbers that differ. If not, scikit-learn has its own rules."""
    return test.classes is None and test.y.ndim == 1 and bool(np.ptp(test.y))


def _residual_errors(scoring: str, problem: Problem, points: Vertices, test: Sample) -> Vector:
    if scoring == "neg_mean_absolute_error":
        return sum_over_rows(lambda y, f: np.abs(y - f), problem, points, test)
    squares = sum_over_rows(lambda y, f: (y - f) ** 2, problem, points, test)
    if scoring == "neg_root_mean_squared_error":
        return np.sqrt(squares)
    deviations = test.y - np.average(test.y, weights=test.weight)
    return squares / np.average(deviations**2, weights=test.weight) - 1


def sum_over_rows(term: Any, problem: Problem, points: Vertices, test: Sample) -> Vector:
    """The weighted mean of ``term(y, f)``, where ``f`` has a row of predictions for each point."""
    share = test.weight / test.weight.sum()
    return np.sum(
        [term(test.y[rows], f) @ share[rows] for rows, f in _predictions(problem, points, test)],
        axis=0,
    )


def predictions(problem: Problem, points: Vertices, test: Sample) -> Table:
    """A row for each point."""
    return np.hstack([f for _, f in _predictions(problem, points, test)])


def _areas_under_roc(f: Table, test: Sample) -> Vector:
    """The chance that a positive row is scored above a negative one. A tie counts half."""
    positive, negative = (test.weight * (test.y == sign) for sign in (1, -1))
    areas = []
    for points in slices(len(f), _CHUNK_ENTRIES // f.shape[1]):
        order = np.argsort(f[points], axis=1)
        rises = np.diff(np.take_along_axis(f[points], order, 1), prepend=-np.inf, append=np.inf) > 0
        so_far = np.cumsum(np.pad(negative[order], ((0, 0), (1, 0))), axis=1)
        below = np.maximum.accumulate(np.where(rises, so_far, 0.0), axis=1)[:, :-1]
        up_to = np.minimum.accumulate(np.where(rises, so_far, np.inf)[:, :0:-1], axis=1)[:, ::-1]
        areas.append(np.vecdot(positive[order], below + up_to))
    return np.concatenate(areas) / (2 * positive.sum() * negative.sum())


def _predictions(problem: Problem, points: Vertices, test: Sample) -> Iterator[tuple[slice, Table]]:
    """The tables have an axis for the points, one for the rows, and any outputs last."""
    entries = problem.layout.coefficients(points.support)
    count = problem.design.outputs
    columns, place = np.unique(entries // count, return_inverse=True)
    coefs = points.values[:, : len(entries)] * problem.region.units[entries]
    if problem.outputs:
        table = np.zeros((len(coefs), count, len(columns)))
        table[:, entries % count, place] = coefs
        coefs = table.reshape(len(table) * count, len(columns))
    X = test.matrix if len(columns) == test.matrix.shape[1] else test.matrix[:, columns]
    intercepts = problem.intercepts(points.values, points.support).reshape(-1, 1)
    for rows in slices(len(test.y), max(_CHUNK_ENTRIES // (len(coefs) or 1), _FEWEST_ROWS)):
        f = coefs @ X[rows].T + intercepts
        f = f.reshape(-1, count, f.shape[1]).swapaxes(1, 2) if problem.outputs else f
        yield rows, f if test.offset is None else f + test.offset[rows]
