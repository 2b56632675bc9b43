"""A fit as a table to show a colleague."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, final

import numpy as np

from lossreg.arrays import Indices, Table, Vector, read_only
from lossreg.data.columns import Columns
from lossreg.errors import NoMinimizerError
from lossreg.model.cumulative import threshold_names
from lossreg.model.face import Face
from lossreg.model.problem import Problem
from lossreg.plotting.axes import Axes
from lossreg.plotting.intervals import draw_intervals
from lossreg.results.conditional import NoConditioningError, Selection, conditional_tests
from lossreg.results.display import Displayed, Summary, listed
from lossreg.results.inference import (
    Covariance,
    Point,
    Request,
    Tests,
    covariance,
    shrunken,
    student_tests,
)
from lossreg.results.solution import Solution
from lossreg.results.tables import label, to_frame, unused

MOST_TERMS = 2000  # The most for which a refit and its covariance are computed.
_MOST_DRAWN = 30
_SPLIT = "For intervals, call refit(X, y) on rows that had no part in the selection."


@final
@dataclass(frozen=True, eq=False, repr=False)
class FitSummary(Displayed):
    """The intercept and every selected term. It prints as a table, and shows as HTML.

    Attributes:
        cov: The covariance of ``refit``, in the order of the table. None if the loss has no errors.
            From ``debiased`` it is that of ``coef``, for up to 2,000 terms.
    """

    cov: Table | None
    _title: str
    _table: dict[str, Any]
    _notes: list[str]
    _columns: Columns
    _level: float

    def to_frame(self) -> Any:
        """The columns ``term`` and ``coef``.

        It also has those that apply of ``output``, ``standardized``, ``refit``, ``std_error``,
        ``p_value``, ``adjusted_p``, ``lower``, ``upper``, ``ratio``, ``ratio_lower`` and
        ``ratio_upper``.
        """
        return to_frame({name: each.copy() for name, each in self._table.items()}, self._columns)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each coefficient with its interval, as a ratio if it has one.

        Of many terms it shows those that move the fit most, and an intercept only if it is alone.
        """
        table = self._table
        if "standardized" in table:
            effects = np.abs(table["standardized"])  # An intercept has none.
        else:
            with np.errstate(divide="ignore", invalid="ignore"):
                effects = np.abs(table["coef"] / table["std_error"])
        terms = np.flatnonzero(~np.isnan(effects))
        if len(terms) == 0:
            terms = np.arange(len(effects))
        shown = np.sort(terms[np.argsort(-effects[terms], kind="stable")[:_MOST_DRAWN]])
        names = [table["term"][k] for k in shown]
        if "output" in table:
            names = [f"{table['term'][k]}:{table['output'][k]}" for k in shown]
        is_ratio = "ratio" in table
        if is_ratio:
            columns = ["ratio", "ratio_lower", "ratio_upper"]
        elif "refit" in table and "lower" in table and not _is_own_refit(table):
            columns = ["refit", "lower", "upper"]
        else:
            columns = ["coef", "lower", "upper"]
        blank = np.full(len(effects), np.nan)
        estimates, lower, upper = (table.get(name, blank)[shown] for name in columns)
        if "lower" in table:
            caption = f"{columns[0]}, with its {100 * self._level:g}% interval"
        else:
            caption = "coef (this fit has no intervals)"
        if len(shown) < len(terms):
            caption += f"\nThese {len(shown)} of {len(terms):,} terms matter most."
        return draw_intervals(ax, names, estimates, lower, upper, caption, is_ratio)

    def _summary(self) -> Summary:
        rows = list(zip(*self._table.values(), strict=True))
        return Summary(self._title, list(self._table), rows, "\n".join(self._notes))


def summarize(
    title: str,
    point: Point,
    face: Face,
    refit: Callable[[], Point] | None,
    request: Request,
    selection: Selection | None,
) -> FitSummary:
    """``refit`` is None where nothing was selected, penalized or constrained on these rows."""
    problem = point.problem
    used = np.flatnonzero(point.coef)
    table = _terms(point, used)
    notes = [_statistics(point), "standardized is the effect of one standard deviation."]
    if selection is not None:
        notes += _bias_notes(selection.solution, used)
    columns = problem.data.columns.base
    if problem.user_loss.likelihood() is None:
        return FitSummary(None, title, table, notes, columns, request.level)
    refitted, found = _refit_and_covariance(point, face, refit, request)
    estimates = np.full(len(found.errors), np.nan) if refitted is None else refitted.estimates(used)
    table |= {"refit": estimates, "std_error": found.errors}
    notes.append(found.description)
    if np.isnan(found.errors).any() and not np.isnan(estimates).all():
        notes.append(
            "An error is blank where the data do not determine it, as for dependent terms."
        )
    tests: Tests | None
    if refit is None:
        tests = student_tests(estimates, found.errors, found.freedoms, request.level)
        notes.append(f"lower and upper bound a {100 * request.level:g}% confidence interval.")
        if not problem.region.is_everywhere:
            notes.append("Other rows selected these terms. The errors ignore any inequalities.")
    else:
        ties = ", with their ties" if face.has_equations else ""
        notes.append(
            f"refit is the unpenalized fit on these terms{ties}, and std_error is its error."
        )
        tests, more = _after_selection(selection, refitted, table["term"], found, request)
        notes += more
    if tests is not None:
        table |= {"p_value": tests.p_values, "lower": tests.lower, "upper": tests.upper}
        table |= ratios(problem, estimates, tests)
    cov = found.matrix
    if problem.data.kind.has_thresholds:
        table, cov = _with_thresholds(point, table, found, request.level if refit is None else None)
    return FitSummary(read_only(cov), title, table, notes, columns, request.level)


def _with_thresholds(
    point: Point, table: dict[str, Any], found: Covariance, level: float | None
) -> tuple[dict[str, Any], Table]:
    """The table and the covariance, with the thresholds first. With a level, they are tested."""
    problem = point.problem
    thresholds = partial(problem.user_loss.thresholds, problem.data)
    names = threshold_names(problem.data.classes)
    blank = np.full(len(names), np.nan)
    own: dict[str, Any] = {"coef": thresholds(point.coef)}
    cov = found.with_thresholds
    if cov is None:
        cov = np.pad(found.matrix, (len(names), 0), constant_values=np.nan)
    else:
        refitted = np.zeros(len(point.coef))
        refitted[point.coef != 0] = table["refit"]
        own |= {"refit": thresholds(refitted), "std_error": np.sqrt(cov.diagonal()[: len(names)])}
        if level is not None:
            tests = student_tests(own["coef"], own["std_error"], np.inf, level)
            own |= {"p_value": tests.p_values, "lower": tests.lower, "upper": tests.upper}
            own |= ratios(problem, own["coef"], tests)
    terms = [*(unused(name, table["term"]) for name in names), *table["term"]]
    numbers = {k: np.append(own.get(k, blank), each) for k, each in table.items() if k != "term"}
    return {"term": terms, **numbers}, cov


def ratios(problem: Problem, estimates: Vector, tests: Tests) -> dict[str, Vector]:
    """The columns of a summary that a log or logit link adds."""
    loss = problem.user_loss
    factor = 1.0 if loss.link in ("log", "logit") else loss.log_odds_factor
    if factor is None:
        return {}
    with np.errstate(over="ignore"):
        return {
            "ratio": np.exp(factor * estimates),
            "ratio_lower": np.exp(factor * tests.lower),
            "ratio_upper": np.exp(factor * tests.upper),
        }


def _after_selection(
    selection: Selection | None,
    refit: Point | None,
    terms: list[str],
    found: Covariance,
    request: Request,
) -> tuple[Tests | None, list[str]]:
    """The tests, if there are any, and the notes on them. Giving ``sigma`` insists on them."""
    ignored = "The errors ignore the selection and any inequalities, so there are no p-values."
    if selection is None or not selection.is_by_lasso:
        return None, [ignored, _SPLIT]
    try:
        if refit is None or found.kind is None:
            raise NoConditioningError("there is no refit")
        tests, noise = conditional_tests(selection, refit, found.kind, request)
    except NoConditioningError as error:
        reason = f"There are no conditional intervals: {error}."
        if request.sigma is not None:
            raise ValueError(f"{reason} {found.description}") from None
        return None, [ignored, reason, _SPLIT]
    notes = [
        f"The errors ignore the selection. p_value and the {100 * request.level:g}% interval from "
        "lower to upper do not:",
        "they are for refit, given that these terms were selected. The choice of lam is not "
        "accounted for.",
    ]
    if noise:
        notes.append(f"They take the size of the noise from the residuals of {noise}.")
    unbounded = np.flatnonzero(np.isinf(tests.lower) | np.isinf(tests.upper))
    if len(unbounded):
        notes.append(
            f"The interval of {listed([terms[k] for k in unbounded])} is unbounded, since the "
            "least change in y would change the selection. Try another lam."
        )
    return tests, notes


def _bias_notes(solution: Solution, used: Indices) -> list[str]:
    """What a penalty takes from other columns goes to a free one that is correlated with them."""
    problem = solution.problem
    is_shrunken = shrunken(problem, solution.lam)
    free = used[~is_shrunken[used]]
    if not (len(free) and is_shrunken.any()):
        return []
    columns = np.unique(free // problem.design.outputs)
    names = listed([label(problem.data.columns.base.names[j]) for j in columns])
    return [
        f"An unpenalized coefficient ({names}) is biased: it takes up what is shrunk or left out.",
        "For a smooth likelihood, objective.debiased(X, y, of=...) estimates such an effect.",
    ]


def _is_own_refit(table: dict[str, Any]) -> bool:
    return np.array_equal(table["coef"], table["refit"])


def _terms(point: Point, used: Indices) -> dict[str, Any]:
    problem = point.problem
    columns = problem.data.columns
    intercepts = problem.size - problem.width
    column, output = np.divmod(used, problem.design.outputs)
    names = list(map(label, columns.base.names))
    table: dict[str, Any] = {
        "term": [unused("intercept", names)] * intercepts + [names[j] for j in column]
    }
    if problem.outputs:
        table["output"] = [str(columns.outputs[k]) for k in [*range(intercepts), *output]]
    table["coef"] = point.estimates(used)
    effects = point.coef.ravel()[used] * _deviations(problem, used)
    table["standardized"] = np.append(np.full(intercepts, np.nan), effects)
    return table


def _refit_and_covariance(
    point: Point, face: Face, refit: Callable[[], Point] | None, request: Request
) -> tuple[Point | None, Covariance]:
    problem = point.problem
    used = np.flatnonzero(point.coef)
    count = len(problem.layout.with_intercept(used))
    if not 0 < count <= MOST_TERMS or count - len(face.levels) > problem.n:
        reason = f"A refit needs from 1 to {min(problem.n, MOST_TERMS):,} terms."
        return None, Covariance.unknown(count, reason)
    try:
        refitted = point if refit is None else refit()
    except NoMinimizerError:
        reason = "There is no refit: without the penalty, these terms have no minimizer."
        return None, Covariance.unknown(count, reason)
    return refitted, covariance(refitted, used, request)


def _deviations(problem: Problem, used: Indices) -> Vector:
    """About the mean, also where the model has no intercept."""
    design, weight = problem.design, problem.data.weight
    if problem.loss.is_lazy:
        return (design.scale * design.deviations())[used]
    means = np.tile(weight / weight.sum(), design.outputs) @ design.part(used)
    return design.scale[used] * np.sqrt(np.maximum(design.rms[used] ** 2 - means**2, 0.0))


def _statistics(point: Point) -> str:
    problem, data = point.problem, point.problem.data
    value = problem.loss_value(point.theta)
    loss = (problem.value_unit * value + problem.constant) / problem.loss_factor
    selected = np.count_nonzero(point.coef.reshape(len(point.coef), -1).any(axis=1))
    parts = [
        f"{data.observed_rows:,} rows",
        f"{selected:,} of {len(point.coef):,} columns",
        f"loss {loss:.6g}",
    ]
    likelihood = problem.user_loss.likelihood()
    if problem.loss.least_squares:
        if total := _loss_without_columns(problem):
            parts.append(f"R-squared {1 - value / total:.4f}")
    elif data.kind.observation_name is not None:
        parts.append(f"{data.kind.size(data.y, data.weight):,.6g} {data.kind.observation_name}")
    elif likelihood is not None and (likelihood.variance_power or not likelihood.has_scale):
        parts.append(f"deviance {2 * loss:.6g}")
    return ", ".join(parts) + "."


def _loss_without_columns(problem: Problem) -> float:
    assert problem.loss.least_squares is not None
    weight, y = problem.loss.least_squares
    if problem.layout.has_intercept:
        means = np.average(problem.by_row(y), 0, problem.data.weight)
        y = y - np.repeat(means, len(problem.data.weight))
    return float(weight @ y**2 / 2)
