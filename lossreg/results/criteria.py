"""Criteria that weigh a model's fit against its size."""

from functools import cached_property

import numpy as np

from lossreg.arrays import Vector
from lossreg.data.sample import Tally
from lossreg.errors import warn
from lossreg.model.problem import EXACT_FIT, Problem
from lossreg.results.freedom import saturated_fit

CRITERIA = ("aic", "aicc", "bic", "ebic", "cp", "adjusted_r2")
_CROWDED = 0.75
_SAME_N = 0.01  # A total weight this near the number of rows, relatively, changes no choice.


def observations(problem: Problem) -> float:
    """The total sample weight: of the events alone for Cox, and once for each response."""
    data = problem.data
    if data.is_survival:
        return float(data.weight @ data.y[:, 1])
    return float(data.weight.sum()) * (problem.design.outputs if data.classes is None else 1)


class Criteria:
    """The criteria of one problem."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.n, self.likelihood = observations(problem), problem.user_loss.likelihood()

    def objection(self, criterion: str) -> str | None:
        """Why the loss or the data do not define a criterion, or None if they do."""
        if criterion not in CRITERIA:
            return f"it is none of {', '.join(map(repr, CRITERIA))}"
        if criterion in ("cp", "adjusted_r2") and not self.problem.loss.least_squares:
            return "it is defined for Squared() only"
        if criterion in ("cp", "adjusted_r2") and self.problem.outputs:
            return "it is defined for one response only"
        if self.likelihood is None:
            return "the loss is not a likelihood. Use cross-validation"
        if criterion == "cp" and not self._variance > 0:
            return (
                "it needs the noise variance from a fit with all columns, but that fit is exact. "
                "With as many columns as rows, use 'ebic' or cross-validation"
            )
        return None

    def require(self, criterion: str) -> None:
        if objection := self.objection(criterion):
            raise ValueError(f"{criterion!r} cannot score {self.problem.label}: {objection}.")

    def scores(self, criterion: str, losses: Vector, freedoms: Vector) -> Vector:
        """Lower is better. Infinite for a model that leaves no degrees of freedom.

        ``losses`` are in the problem's units, and ``freedoms`` count the intercept.
        """
        from scipy.special import gammaln  # Slow to import.

        self.require(criterion)
        n, problem, k = self.n, self.problem, freedoms
        assert self.likelihood is not None
        weight, has_scale, _ = self.likelihood
        losses = np.maximum(losses, EXACT_FIT * problem.n)
        summed = (losses * problem.value_unit + problem.constant) / problem.loss_factor
        deviance = weight * (n * np.log(summed / n) if has_scale else summed)
        chosen, p = np.clip(k - self._intercepts, 0, problem.width), problem.width
        with np.errstate(divide="ignore", invalid="ignore"):
            if criterion == "cp":
                return losses / self._variance - n + 2 * k
            if criterion == "adjusted_r2":
                return np.where(k < n, losses / (n - k) / self._total_variance - 1, np.inf)
            counted = k + has_scale
            charge = {
                "aic": 2 * k,
                "aicc": np.where(
                    counted + 1 < n, 2 * k + 2 * counted * (counted + 1) / (n - counted - 1), np.inf
                ),
                "bic": k * np.log(n),
                "ebic": k * np.log(n)
                + 2 * (gammaln(p + 1) - gammaln(chosen + 1) - gammaln(p - chosen + 1)),
            }[criterion]
        return np.where(k < n, deviance + charge, np.inf)

    def best(self, criterion: str, losses: Vector, freedoms: Vector) -> int:
        """The index of the lowest score. Of models that tie, the first is taken."""
        scores = self.scores(criterion, losses, freedoms)
        if not (np.isfinite(scores).any() and self.n > 1 + 1e-9):
            raise ValueError(
                f"{criterion!r} cannot score {self.problem.label}: the sample weights count as "
                f"only {self.n:g} observations. Scale them to sum to the number of rows."
            )
        self.warn_of_misreading()
        best, rows = int(np.argmin(scores)), self.problem.n
        assert self.likelihood is not None
        may_interpolate = self.likelihood.has_scale and self.problem.size >= rows
        if may_interpolate and criterion != "aicc" and freedoms[best] > _CROWDED * rows:
            warn(
                f"{criterion!r} chose {freedoms[best]:.3g} degrees of freedom for {rows} rows. "
                "With as many columns as rows it rewards any fit that is nearly exact. Use "
                "cross-validation, or a smaller max_size."
            )
        return best

    def warn_of_misreading(self) -> None:
        """Warn where the data make every criterion mean something that is seldom intended."""
        problem = self.problem
        rows, are_counts = problem.data.tally or Tally.of(problem.data.weight)
        if not are_counts and abs(problem.data.weight.sum() - rows) > _SAME_N * rows:
            warn(
                f"Criteria read sample weights as counts of rows, so n is {self.n:.6g} and not "
                f"{rows}. These weights are not whole numbers. If they are relative, pass "
                f"sample_weight * {rows} / sample_weight.sum(), or use cross-validation."
            )
        if problem.outliers and problem.constant > problem.value_unit * problem.loss_value(
            problem.region.projected_zero
        ):
            warn(
                "Criteria estimate the noise from the total loss, which outliers in y dominate "
                "here, so they choose too small a model. Drop those rows, or use cross-validation."
            )

    @property
    def _intercepts(self) -> int:
        """Those of a multinomial sum to zero."""
        count = self.problem.size - self.problem.width
        return max(count - (self.problem.user_loss.link == "softmax"), 0)

    @cached_property
    def _variance(self) -> float:
        loss, freedom = saturated_fit(self.problem)
        exact = loss <= EXACT_FIT * self.problem.n or freedom >= self.n
        return 0.0 if exact else loss / (self.n - freedom)

    @cached_property
    def _total_variance(self) -> float:
        assert self.problem.loss.least_squares is not None
        (weight, target), centred = (
            self.problem.loss.least_squares,
            self.problem.layout.has_intercept,
        )
        total = weight @ (target - centred * np.average(target, weights=weight)) ** 2 / 2
        return float(total / (self.n - centred)) or 1.0
