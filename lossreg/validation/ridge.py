"""Held-out squared errors of ridge regression for every ``lam``, from its decomposition."""

from dataclasses import dataclass, replace

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.data.sample import Sample
from lossreg.model.problem import Problem
from lossreg.results.cross_validation import Estimate
from lossreg.results.scores import predictions
from lossreg.results.spectrum import Spectrum, shrunk
from lossreg.results.vertices import Vertices
from lossreg.solvers import ridge

_FITTED_EXACTLY = 1e-11  # A leverage this near to 1 is 1.
_ORTHONORMAL = 1e-7  # The largest error in the singular vectors that leaves accurate leverages.
_ENTRIES_AT_ONCE = 2**18


@dataclass(frozen=True, eq=False)
class FoldErrors:
    """One fold's errors. It holds nothing as large as the fold's training rows."""

    values: Vector
    projection: Vector
    residuals: Vector  # Of the held-out rows, at infinite ``lam``.
    changes: Table  # The change in their predictions along each singular vector.
    share: Vector

    @classmethod
    def of(cls, problem: Problem, spectrum: Spectrum, test: Sample) -> "FoldErrors":
        test = test.net()

        def predicted(problem: Problem, thetas: Table) -> Table:
            points = Vertices(np.zeros(len(thetas)), np.arange(problem.size), thetas, problem.size)
            return predictions(problem, points, test)

        residuals = test.y - predicted(problem, spectrum.start[None, :])[0]
        changes = predicted(replace(problem, fit_shift=0.0), spectrum.directions)
        share = test.weight / test.weight.sum()
        return cls(spectrum.values, spectrum.projection, residuals, changes, share)

    def __call__(self, lambdas: Vector) -> Vector:
        change = shrunk(self.values, self.projection, lambdas) @ self.changes
        return (self.residuals - change) ** 2 @ self.share


class LeaveOneOut:
    """A row's residual under the fit without it is its own residual over 1 less its leverage.

    Both are written as their values at ``lam = 0`` plus ``lam`` times a sum over the singular
    vectors. Nothing then cancels, and a row that least squares fits exactly has a ratio at 0 too.
    """

    def __init__(self, problem: Problem, spectrum: Spectrum) -> None:
        assert problem.loss.least_squares is not None
        weight, target = problem.loss.least_squares
        free, self.left = ridge.hat_factors(problem, spectrum)
        root_weight = np.sqrt(weight / 2)
        self.squares = self.left**2
        self.spectrum = spectrum
        self.units = problem.fit_unit / root_weight
        residuals = root_weight * (target - problem.fitted(spectrum.start))
        self.residuals = residuals - self.left @ spectrum.projection
        leverage = np.vecdot(free, free)
        self.slack = 1 - leverage - self.squares.sum(axis=1)
        error = np.abs(self.left.T @ self.left - np.eye(self.left.shape[1])).max(initial=0.0)
        self.is_exact = self.slack < max(_FITTED_EXACTLY, 10 * error)
        # A row that alone determines an unpenalized coefficient has no one prediction without it.
        self.is_defined = error < _ORTHONORMAL and bool(np.all(1 - leverage > _FITTED_EXACTLY))
        # A fold keeps the total weight, which is the same as lowering lam by the row's share.
        self.kept = 1 - (weight if np.ptp(weight) else weight[:1]) / weight.sum()

    def __call__(self, lambdas: Vector) -> Estimate:
        count = 1 + _ENTRIES_AT_ONCE // len(self.left) if len(self.kept) == 1 else 1
        parts = np.split(lambdas, range(count, len(lambdas), count))
        means, ses, _ = zip(*(Estimate.of(self._errors(part)) for part in parts), strict=True)
        return Estimate(np.concatenate(means), np.concatenate(ses), len(self.left))

    def _errors(self, lambdas: Vector) -> Table:
        """A row for each row. Under unequal weights, there can be only one value of ``lam``."""
        own = np.outer(self.kept, lambdas)
        inverse = 1 / (self.spectrum.values**2 + own.reshape(-1, 1))
        pairs = (self.left, inverse * self.spectrum.projection), (self.squares, inverse)
        if len(self.kept) == 1:
            residual, slack = (table @ factors.T for table, factors in pairs)
        else:
            residual, slack = (np.vecdot(table, factors)[:, None] for table, factors in pairs)
        is_exact = self.is_exact[:, None]
        residual = np.where(is_exact, residual, self.residuals[:, None] + own * residual)
        slack = np.where(is_exact, slack, self.slack[:, None] + own * slack)
        return (self.units[:, None] * residual / slack) ** 2
