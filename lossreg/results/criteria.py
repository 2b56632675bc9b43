"""Criteria that weigh a model's fit against its size."""

from functools import cached_property

import numpy as np

from lossreg.arrays import Vector
from lossreg.errors import warn
from lossreg.model.problem import EXACT_FIT, Problem
from lossreg.results.freedom import saturated_fit

CRITERIA = ("aic", "aicc", "bic", "ebic", "cp", "adjusted_r2")
_CROWDED = 0.75  # The share of the rows beyond which degrees of freedom mean a near-exact fit.
_SAME_TOTAL = 1e-9  # A total weight this near the number of rows, relatively, is that number.


class Criteria:
    """The criteria of one problem.

    ``weights`` reads the sample weights as ``"counts"`` of rows, or as ``"relative"``, which scales
    them to sum to the rows. None reads them as counts, and warns where that decides a choice.
    """

    def __init__(self, problem: Problem, weights: str | None = None) -> None:
        if not (
            weights is None or (isinstance(weights, str) and weights in ("counts", "relative"))
        ):
            raise ValueError(
                "weights must be 'counts' or 'relative'. It says how to read sample_weight."
            )
        data = problem.data
        self.problem = problem
        self.weights = weights
        self.likelihood = problem.user_loss.likelihood()
        self._mean_weight = float(data.weight.sum()) / data.observed_rows
        self._further = problem.user_loss.further_parameters(data.y)
        self._weight_unit = self._mean_weight if weights == "relative" else 1.0
        self.n = data.kind.size(data.y, data.weight) / self._weight_unit
        if data.classes is None:
            self.n *= problem.design.outputs

    @cached_property
    def other_reading(self) -> "Criteria | None":
        """With relative weights, if the user has not said how to read them and it may matter."""
        is_said = self.weights is not None or self.problem.data.kind.weights_are_trials
        if is_said or abs(self._mean_weight - 1) <= _SAME_TOTAL:
            return None
        return Criteria(self.problem, "relative")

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
        self.require(criterion)
        n = self.n
        k = freedoms + self._further
        losses = np.maximum(losses, EXACT_FIT * self.problem.n)
        with np.errstate(divide="ignore", invalid="ignore"):
            if criterion == "cp":
                return losses / self._variance - n + 2 * k
            if criterion == "adjusted_r2":
                scores = losses / (n - k) / self._total_variance - 1
            else:
                scores = self._deviances(losses) + self._charges(criterion, k)
        return np.where(k < n, scores, np.inf)

    def best(self, criterion: str, losses: Vector, freedoms: Vector) -> int:
        """The index of the lowest score. Of models that tie, the first is taken."""
        scores = self.scores(criterion, losses, freedoms)
        if not (np.isfinite(scores).any() and self.n > 1 + _SAME_TOTAL):
            raise ValueError(
                f"{criterion!r} cannot score {self.problem.label}: the sample weights count as "
                f"only {self.n:g} observations. Scale them to sum to the number of rows, as "
                "select(..., weights='relative') does."
            )
        self.warn_of_doubts(criterion, losses, freedoms)
        best = int(np.argmin(scores))
        rows = self.problem.n
        assert self.likelihood is not None
        may_interpolate = self.likelihood.has_scale and self.problem.size >= rows
        if may_interpolate and criterion != "aicc" and freedoms[best] > _CROWDED * rows:
            warn(
                f"{criterion!r} chose {freedoms[best]:.3g} degrees of freedom for {rows} rows. "
                "With as many columns as rows it rewards any fit that is nearly exact. Use "
                "cross-validation, or a smaller max_size."
            )
        return best

    def warn_of_doubts(self, criterion: str, losses: Vector, freedoms: Vector) -> None:
        """Warn where the weights or outliers make the choice among these models a doubtful one."""
        other = self.other_reading
        if other is not None and other.objection(criterion) is None:
            as_counts = np.argmin(self.scores(criterion, losses, freedoms))
            as_relative = np.argmin(other.scores(criterion, losses, freedoms))
            if as_counts != as_relative:
                self.warn_of_weights(criterion)
        problem = self.problem
        if problem.outliers:
            ordinary = problem.value_unit * problem.loss_value(problem.region.projected_zero)
            if problem.constant > ordinary:
                warn(
                    "Criteria estimate the noise from the total loss, which outliers in y dominate "
                    "here, so they choose too small a model. Drop those rows, or use "
                    "cross-validation."
                )

    def warn_of_weights(self, criterion: str) -> None:
        data = self.problem.data
        rows = data.observed_rows
        warn(
            f"{criterion!r} reads the sample weights as counts of {data.weight.sum():.6g} rows. As "
            f"relative weights of {rows} rows, they choose another model. Say which they are, with "
            "select(..., weights='counts') or weights='relative', or pass "
            f"sample_weight * {rows} / sample_weight.sum()."
        )

    def _deviances(self, losses: Vector) -> Vector:
        """Minus twice the log-likelihoods, up to a constant."""
        problem, likelihood = self.problem, self.likelihood
        assert likelihood is not None
        summed = (losses * problem.value_unit + problem.constant) / problem.loss_factor
        summed = summed / self._weight_unit
        if likelihood.has_scale:
            return likelihood.weight * self.n * np.log(summed / self.n)
        return likelihood.weight * summed

    def _charges(self, criterion: str, k: Vector) -> Vector:
        """What the criterion adds to the deviance for k degrees of freedom."""
        from scipy.special import gammaln  # Slow to import.

        assert self.likelihood is not None
        n, p = self.n, self.problem.width
        if criterion == "aic":
            return 2 * k
        if criterion == "aicc":
            counted = k + 1 if self.likelihood.has_scale else k
            correction = 2 * counted * (counted + 1) / (n - counted - 1)
            return np.where(counted + 1 < n, 2 * k + correction, np.inf)
        if criterion == "bic":
            return k * np.log(n)
        chosen = np.clip(k - self._intercepts - self._further, 0, p)
        log_subsets = gammaln(p + 1) - gammaln(chosen + 1) - gammaln(p - chosen + 1)
        return k * np.log(n) + 2 * log_subsets

    @property
    def _intercepts(self) -> int:
        """Those of a multinomial sum to zero."""
        count = self.problem.size - self.problem.width
        if count and self.problem.user_loss.link == "softmax":
            return count - 1
        return count

    @cached_property
    def _variance(self) -> float:
        loss, freedom = saturated_fit(self.problem)
        exact = loss <= EXACT_FIT * self.problem.n or freedom >= self.n
        return 0.0 if exact else loss / (self.n - freedom)

    @cached_property
    def _total_variance(self) -> float:
        assert self.problem.loss.least_squares is not None
        weight, target = self.problem.loss.least_squares
        if self.problem.layout.has_intercept:
            target = target - np.average(target, weights=weight)
        return float(weight @ target**2 / 2 / (self.n - self._intercepts)) or 1.0
