"""The covariance of an unpenalized fit, and the tests and intervals that follow from it.

With n rows and k degrees of freedom, the errors are one of these:

- ``"model"``: the likelihood's own. Weights are precisions, so a scale has n - k to be estimated.
- ``"counts"``: the same, where n is the total weight.
- ``"robust"``: the sandwich, times n / (n - k), or for G clusters G (n - 1) / ((G - 1) (n - k)).
  A loss that couples the rows has no such factor.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import null_space

from lossreg.arrays import Indices, Mask, Table, Vector, dense
from lossreg.data.labels import sorted_labels
from lossreg.data.numbers import as_column, is_number, positive
from lossreg.data.sample import require_rows
from lossreg.model.problem import Problem
from lossreg.results.information import Information, information_at
from lossreg.results.thresholds import with_thresholds

_ERRORS = ("auto", "model", "counts", "robust")
_OVERDISPERSED = 0.001  # The level of Pearson's test.
_DEPENDENT = 1e-10  # A singular value that is zero, relative to the largest.
_ESTIMABLE = 1e-6  # The share of a coefficient that may lie along the dependent directions.
_NO_ROWS = "a least-squares fit to a Dask input keeps no rows"


class Point(NamedTuple):
    """A fit in the user's units."""

    problem: Problem
    coef: Table
    intercept: Any

    @property
    def theta(self) -> Vector:
        return self.problem.from_user(self.coef, self.intercept)

    def estimates(self, used: Indices) -> Vector:
        """Any intercepts, and then these coefficients."""
        coef = self.coef.ravel()[used]
        return np.append(self.intercept, coef) if self.problem.layout.has_intercept else coef


class Request(NamedTuple):
    """The arguments of ``summary``, checked."""

    errors: str
    clusters: Indices | None  # The number of each row's cluster.
    level: float
    sigma: float | None = None  # The standard deviation of the noise in a row of weight 1.

    @classmethod
    def read(
        cls, problem: Problem, errors: Any, clusters: Any, level: Any, sigma: Any = None
    ) -> "Request":
        if not (isinstance(errors, str) and errors in _ERRORS):
            raise ValueError(
                f"errors must be one of {', '.join(map(repr, _ERRORS))}, not {errors!r}."
            )
        level = read_level(level)
        if sigma is not None:
            _require_use_for_sigma(problem, errors, clusters)
            return cls(
                "model" if errors == "auto" else errors, None, level, positive(sigma, "sigma")
            )
        if problem.user_loss.likelihood() is None and (errors != "auto" or clusters is not None):
            raise ValueError(
                f"{problem.label} has no standard errors, since its loss is not a likelihood. "
                "Leave out errors and clusters, or use a loss such as Squared() or Quantile()."
            )
        if errors == "robust" and not _has_rows(problem):
            raise ValueError(
                f"Robust errors need each row's residual, but {_NO_ROWS}. Pass X.compute(), or use "
                "errors='model'."
            )
        if clusters is None:
            return cls(errors, None, level)
        if errors not in ("auto", "robust"):
            raise ValueError(f"errors={errors!r} takes no clusters. Only errors='robust' does.")
        return cls("robust", _read_clusters(problem, clusters), level)


@dataclass(frozen=True, eq=False)
class Covariance:
    """That of any intercepts, and then of the coefficients. It is NaN for one left undetermined."""

    matrix: Table
    freedoms: Vector  # Those of each term's t distribution, which may be infinite.
    description: str
    kind: str | None = None  # Which ``errors`` these are. None if there are none.
    with_thresholds: Table | None = None  # The matrix, with an ordinal fit's thresholds first.

    @classmethod
    def unknown(cls, count: int, description: str) -> "Covariance":
        return cls(np.full((count, count), np.nan), np.full(count, np.nan), description)

    @property
    def errors(self) -> Vector:
        return np.sqrt(np.maximum(self.matrix.diagonal(), 0.0))


class Tests(NamedTuple):
    p_values: Vector  # Two-sided, for the hypothesis that a term is zero.
    lower: Vector
    upper: Vector


def student_tests(estimates: Vector, errors: Vector, freedoms: Any, level: float) -> Tests:
    from scipy.special import stdtr, stdtrit  # Slow to import.

    with np.errstate(divide="ignore", invalid="ignore"):
        statistics = np.abs(estimates / errors)
    reach = -stdtrit(freedoms, (1 - level) / 2) * errors
    return Tests(2 * stdtr(freedoms, -statistics), estimates - reach, estimates + reach)


def read_level(level: Any) -> float:
    if not (is_number(level) and 0 < level < 1):
        raise ValueError(f"level must be strictly between 0 and 1, as 0.95 is, not {level!r}.")
    return float(level)


def shrunken(problem: Problem, lam: float) -> Mask:
    """The coefficients that a penalty or a limit on one acts on. A search acts on them all."""
    masks = [problem.penalty(lam).involved, np.full(problem.size, problem.is_combinatorial)]
    masks += [budget.penalty.involved for budget in problem.region.budgets]
    return np.any(masks, axis=0)[: problem.width]


class _Inverse(NamedTuple):
    half: Table  # ``half @ half.T`` inverts the curvature, in the directions that the fit is free.
    dependent: Table  # The free directions in which the loss is flat, as columns.


def covariance(point: Point, used: Indices, request: Request) -> Covariance:
    """For the coefficients ``used`` of an unpenalized fit, within its equality constraints."""
    problem = point.problem
    index = problem.layout.with_intercept(used)
    information = information_at(problem, point.theta, index)
    errors, reason = _first_choice(information, request)
    root = information.root(errors)
    if not np.isfinite(root).all():
        return Covariance.unknown(len(index), "There are no errors: most residuals are equal.")
    inverse = _invert(root, _free_directions(problem, index))
    n = problem.data.weight.sum() if errors == "counts" else problem.data.observed_rows
    freedoms = n - information.ranks(inverse.half)
    if request.errors == "auto" and errors == "model":
        dispersion = _overdispersion(information, freedoms[0])
        if dispersion is not None:
            errors = "robust"
            reason = f", since Pearson's test finds {dispersion:.3g} times the expected variance"
    # A scale and a sandwich are estimated from residuals, which an exact fit does not have.
    has_residuals = freedoms > 0
    is_estimated = errors == "robust" or (
        information.likelihood.has_scale and request.sigma is None
    )
    freedoms = np.where(has_residuals, freedoms, 1.0)
    if errors == "robust":
        middle = information.observed_variance(inverse.half, request.clusters)
        factors = _sandwich_factors(problem, freedoms, request.clusters)
    elif request.sigma is not None:
        middle = information.known_variance(request.sigma) * np.eye(inverse.half.shape[1])
        factors = np.ones(len(freedoms))
    else:
        middle = information.predicted_variance(inverse.half, errors, freedoms)
        factors = np.ones(len(freedoms))
    to_user, output = jacobian(problem, used)
    spread = np.sqrt(factors[output, None]) * (to_user @ inverse.half)
    matrix = spread @ middle @ spread.T
    is_known = _is_estimable(to_user, inverse.dependent)
    if is_estimated:
        is_known &= has_residuals[output]
    matrix = np.where(np.outer(is_known, is_known), (matrix + matrix.T) / 2, np.nan)
    test_freedoms = _test_freedoms(information, freedoms, request)[output]
    whole = None
    if problem.data.kind.has_thresholds:
        factor = factors[0] if errors == "robust" else None
        whole = with_thresholds(information, inverse.half, matrix, factor, request.clusters)
    description = _description(problem, errors, reason, request)
    return Covariance(matrix, test_freedoms, description, errors, whole)


def _first_choice(information: Information, request: Request) -> tuple[str, str]:
    """The errors, unless a test of the fit changes them, and the reason if they were chosen."""
    data = information.problem.data
    if request.errors != "auto":
        return request.errors, ""
    are_trials = information.likelihood.has_trials and data.has_whole_weights
    are_trials = are_trials and data.kind.weights_may_be_trials
    if are_trials or not data.is_weighted:
        return "model", ""
    if not _has_rows(information.problem):
        return "model", f", since {_NO_ROWS}. For survey weights, pass X.compute()"
    return "robust", ", since the rows have weights"


def _overdispersion(information: Information, freedom: float) -> float | None:
    """The variance of y over that which its mean implies, if Pearson's test finds it too great."""
    from scipy.special import chdtrc

    if not information.likelihood.may_overdisperse or freedom <= 0:
        return None
    statistic = information.log_likelihood_unit * information.pearson()
    return statistic / freedom if chdtrc(freedom, statistic) < _OVERDISPERSED else None


def _sandwich_factors(problem: Problem, freedoms: Vector, clusters: Indices | None) -> Vector:
    if problem.data.kind.couples_rows:
        return np.ones(len(freedoms))
    n = problem.data.observed_rows
    count = n if clusters is None else clusters.max() + 1
    return count / max(count - 1, 1) * (n - 1) / freedoms


def _test_freedoms(information: Information, freedoms: Vector, request: Request) -> Vector:
    """A loss of the residual has t tests, unless its scale is given. Any other has normal ones."""
    likelihood, clusters = information.likelihood, request.clusters
    has_estimated_scale = likelihood.has_scale and request.sigma is None
    if not has_estimated_scale or likelihood.variance_power is not None:
        return np.full(len(freedoms), np.inf)
    return freedoms if clusters is None else np.full(len(freedoms), float(clusters.max()))


def _description(problem: Problem, errors: str, reason: str, request: Request) -> str:
    data = problem.data
    if request.clusters is not None:
        return (
            f"The errors are 'robust': the sandwich, for {request.clusters.max() + 1:,} clusters."
        )
    if errors == "robust":
        return f"The errors are 'robust': the sandwich{reason}."
    if request.sigma is not None:
        return f"The errors are {errors!r}: the likelihood's own, for sigma={request.sigma:g}."
    if errors == "counts":
        return f"The errors are 'counts': the likelihood's own, for {data.weight.sum():,.6g} rows."
    return f"The errors are 'model': the likelihood's own{reason}."


def _free_directions(problem: Problem, index: Indices) -> Table:
    """A basis of the moves of these entries that keep the equality constraints."""
    region = problem.region
    limits = region.rows.function
    rows = dense(region.rows.matrix[limits.lower == limits.upper][:, index])
    fixed = np.eye(len(index))[region.lower[index] == region.upper[index]]
    equations = np.vstack([rows, fixed])
    return null_space(equations, _DEPENDENT) if len(equations) else np.eye(len(index))


def _invert(root: Table, directions: Table) -> _Inverse:
    _, values, right = np.linalg.svd(root @ directions)
    rank = np.count_nonzero(values > _DEPENDENT * values.max(initial=0.0))
    vectors = directions @ right.T
    return _Inverse(vectors[:, :rank] / values[:rank], vectors[:, rank:])


def _is_estimable(to_user: Table, dependent: Table) -> Mask:
    lengths = np.linalg.norm(to_user, axis=1)
    return np.linalg.norm(to_user @ dependent, axis=1) <= _ESTIMABLE * lengths


def jacobian(problem: Problem, used: Indices) -> tuple[Table, Indices]:
    """Of the user's intercepts and coefficients in ``theta``, and the output of each."""
    index = problem.layout.with_intercept(used)
    count = problem.design.outputs
    rates = np.eye(len(used), len(index))
    if problem.user_loss.link == "softmax":  # A column that has every class sums to zero over them.
        is_same_column = used[:, None] // count == index // count
        has_every_class = is_same_column.sum(axis=1) == count
        rates[has_every_class] -= is_same_column[has_every_class] / count
    rates *= problem.layout.padded(problem.region.units)[index]
    if not problem.layout.has_intercept:
        return rates, used % count
    intercepts = replace(problem, fit_shift=0.0).intercepts(np.eye(len(index)), index)
    rates = np.vstack([intercepts.reshape(len(index), count).T, rates])
    return rates, np.append(np.arange(count), used % count)


def _require_use_for_sigma(problem: Problem, errors: str, clusters: Any) -> None:
    likelihood = problem.user_loss.likelihood()
    if likelihood is None or not problem.user_loss.is_squared_error or problem.outputs:
        raise ValueError(
            f"sigma is the noise's standard deviation for Squared() with one response, so "
            f"{problem.label} has no use for it."
        )
    if errors == "robust" or clusters is not None:
        raise ValueError("Robust errors come from the residuals, so they take no sigma.")


def _read_clusters(problem: Problem, clusters: Any) -> Indices:
    data = problem.data
    if data.tally is not None:
        raise ValueError(
            "clusters must be paired with the rows, which a fit to a Dask input does not keep. "
            "Pass X.compute()."
        )
    labels = as_column(clusters, "clusters")
    require_rows(data.row_count, {"clusters, which holds a label for each row,": len(labels)})
    numbers = sorted_labels(labels, "clusters")[1]
    distinct, numbers = np.unique(numbers[data.rows], return_inverse=True)
    if len(distinct) < 2:
        raise ValueError("clusters puts every row in one cluster, and errors need at least two.")
    return numbers


def _has_rows(problem: Problem) -> bool:
    return problem.data.tally is None or problem.loss.is_lazy
