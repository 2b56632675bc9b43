"""A fit as a table to show a colleague."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from lossreg.arrays import Indices, Vector
from lossreg.data.columns import Columns
from lossreg.data.sample import Tally
from lossreg.errors import NoMinimizerError
from lossreg.results.display import Displayed, Summary
from lossreg.results.inference import Point, p_values, standard_errors
from lossreg.results.tables import label, to_frame, unused

_MOST_TERMS = 2000  # The most for which a refit and its covariance are computed.


@final
@dataclass(frozen=True, eq=False, repr=False)
class FitSummary(Displayed):
    """The intercept and every selected term. It prints as a table, and shows as HTML."""

    _title: str
    _table: dict[str, Any]
    _notes: list[str]
    _columns: Columns

    def to_frame(self) -> Any:
        """The columns ``term``, ``coef`` and ``standardized``.

        It also has those of ``output``, ``refit``, ``std_error`` and ``p_value`` that apply.
        """
        return to_frame({name: each.copy() for name, each in self._table.items()}, self._columns)

    def _summary(self) -> Summary:
        rows = list(zip(*self._table.values(), strict=True))
        return Summary(self._title, list(self._table), rows, "\n".join(self._notes))


def summarize(title: str, point: Point, refit: Callable[[], Point], is_plain: bool) -> FitSummary:
    """``is_plain`` says that nothing was selected, penalized or constrained."""
    problem, used = point.problem, np.flatnonzero(point.coef)
    columns, lead, count = (
        problem.data.columns.base,
        problem.size - problem.width,
        problem.design.outputs,
    )
    names = [label(columns.names[j]) for j in (used // count).tolist()]
    outputs = [
        str(problem.data.columns.outputs[k]) for k in [*range(lead), *used % count] if count > 1
    ]
    table: dict[str, Any] = {
        "term": [unused("intercept", list(map(label, columns.names)))] * lead + names,
        **({"output": outputs} if problem.outputs else {}),
        "coef": _estimates(point, used),
        "standardized": np.append(
            [np.nan] * lead, point.coef.ravel()[used] * _deviations(point, used)
        ),
    }
    notes = [
        _statistics(point, len(set(names))),
        "standardized is the effect of one standard deviation.",
    ]
    if problem.user_loss.likelihood() is not None:
        inference, remarks = _inference(point, used, refit, is_plain)
        table, notes = table | inference, notes + remarks
    return FitSummary(title, table, notes, columns)


def _inference(
    point: Point, used: Indices, refit: Callable[[], Point], is_plain: bool
) -> tuple[dict[str, Vector], list[str]]:
    problem, data = point.problem, point.problem.data
    count = len(problem.layout.with_intercept(used))
    table = {
        name: np.full(count, np.nan) for name in ["refit", "std_error", *["p_value"] * is_plain]
    }
    if not 0 < count <= min(problem.n, _MOST_TERMS):
        return table, [f"A refit needs from 1 to {min(problem.n, _MOST_TERMS):,} terms."]
    try:
        refitted = refit()
    except NoMinimizerError:
        return table, ["There is no refit: without the penalty, these terms have no minimizer."]
    errors, freedom = standard_errors(refitted, used)
    table["refit"] = _estimates(refitted, used)
    table["std_error"] = np.roll(errors, count - len(used))
    notes = []
    if is_plain:
        table["p_value"] = p_values(table["refit"], table["std_error"], freedom)
    else:
        notes.append(
            "refit is the unpenalized fit on these terms, and std_error is its standard error."
        )
        notes.append(
            "The errors ignore the selection and any constraints, so there are no p-values."
        )
    if np.isnan(errors).any():
        notes.append(
            "An error is blank where the data do not determine it, as for dependent terms."
        )
    if not (data.tally or Tally.of(data.weight)).are_counts:
        notes.append(f"The errors read the weights as counts of {data.weight.sum():.6g} rows.")
    return table, notes


def _estimates(point: Point, used: Indices) -> Vector:
    levels = np.ravel(point.intercept)[: point.problem.size - point.problem.width]
    return np.append(levels, point.coef.ravel()[used])


def _deviations(point: Point, used: Indices) -> Vector:
    """About the mean, also where the model has no intercept."""
    design, weight = point.problem.design, point.problem.data.weight
    if point.problem.loss.is_lazy:
        return (design.scale * design.deviations())[used]
    means = np.tile(weight / weight.sum(), design.outputs) @ design.part(used)
    return design.scale[used] * np.sqrt(np.maximum(design.rms[used] ** 2 - means**2, 0.0))


def _statistics(point: Point, selected: int) -> str:
    problem, weight = point.problem, point.problem.data.weight
    rows, value = (problem.data.tally or Tally.of(weight)).rows, problem.loss_value(point.theta)
    loss = (problem.value_unit * value + problem.constant) / problem.loss_factor
    parts = [
        f"{rows:,} rows",
        f"{selected:,} of {len(problem.data.columns.base):,} columns",
        f"loss {loss:.6g}",
    ]
    likelihood = problem.user_loss.likelihood()
    if problem.loss.least_squares:
        weights, y = problem.loss.least_squares
        centres = np.average(problem.by_row(y), 0, weight) * problem.layout.has_intercept
        if total := weights @ (y - np.repeat(centres, len(weight))) ** 2 / 2:
            parts.append(f"R-squared {1 - value / total:.4f}")
    elif problem.data.is_survival:
        parts.append(f"{weight @ problem.data.y[:, 1]:,.6g} events")
    elif likelihood is not None and (likelihood.variance_power or not likelihood.has_scale):
        parts.append(f"deviance {2 * loss:.6g}")
    return ", ".join(parts) + "."
