"""Debiased coefficients as a summary."""

from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import Indices, Vector, read_only
from lossreg.results.fit import Fit
from lossreg.results.inference import Request, student_tests
from lossreg.results.information import summed
from lossreg.results.summary import MOST_TERMS, FitSummary, ratios
from lossreg.results.tables import label


class Correction(NamedTuple):
    """A debiased coefficient, in the problem's units."""

    estimate: float
    influences: Vector  # Its error is about the sum of these, of which each row has one.


def summarize_corrections(
    fit: Fit, entries: Indices, corrections: list[Correction | None], request: Request
) -> FitSummary:
    """A correction is None where the data do not determine the coefficient."""
    problem = fit._problem
    blank = Correction(np.nan, np.full(len(problem.data.weight), np.nan))
    units = problem.region.units[entries]
    estimates = units * np.array([(each or blank).estimate for each in corrections])
    influences = units * np.column_stack([(each or blank).influences for each in corrections])
    freedom = np.inf
    if request.clusters is not None:
        influences = summed(request.clusters, influences)
        freedom = len(influences) - 1
    errors = np.linalg.norm(influences, axis=0)
    tests = student_tests(estimates, errors, freedom, request.level)
    table = _names(fit, entries) | {
        "coef": estimates,
        "std_error": errors,
        "lower": tests.lower,
        "upper": tests.upper,
        "p_value": tests.p_values,
        "adjusted_p": _holm(tests.p_values),
    }
    table |= ratios(problem, estimates, tests)
    cov = read_only(influences.T @ influences) if len(entries) <= MOST_TERMS else None
    lam = "" if fit.lam is None else f" at lam={fit.lam:.6g}"
    title = f"Debiased coefficients of {problem.label}{lam}"
    notes = _notes(fit, estimates, request)
    return FitSummary(cov, title, table, notes, problem.data.columns.base, request.level)


def _holm(p_values: Vector) -> Vector:
    """Rejecting where it is below a level keeps the chance of any false rejection below that."""
    count = np.count_nonzero(~np.isnan(p_values))
    order = np.argsort(p_values)[:count]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(np.arange(count, 0, -1) * p_values[order])
    return np.minimum(adjusted, 1.0)


def _names(fit: Fit, entries: Indices) -> dict[str, Any]:
    columns = fit._problem.data.columns
    column, output = np.divmod(entries, fit._problem.design.outputs)
    table = {"term": [label(columns.base.names[j]) for j in column]}
    if columns.outputs:
        table["output"] = [str(columns.outputs[k]) for k in output]
    return table


def _notes(fit: Fit, estimates: Vector, request: Request) -> list[str]:
    rows = fit._problem.data.observed_rows
    errors = "The errors are 'robust': the sandwich."
    if request.clusters is not None:
        errors = (
            f"The errors are 'robust': the sandwich, for {request.clusters.max() + 1:,} clusters."
        )
    notes = [
        f"{rows:,} rows. The first fit kept {len(fit.selected):,} of {len(fit.coef):,} columns.",
        "Each coef is that of the model with all the columns, of which few are assumed to matter.",
        errors,
        f"lower and upper bound a {100 * request.level:g}% confidence interval.",
        "adjusted_p is Holm's, over the terms of this table.",
    ]
    if np.isnan(estimates).any():
        notes.append("A term is blank if it is constant, or a linear combination of others.")
    return notes
