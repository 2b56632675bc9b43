"""Held-out squared errors of ridge regression for every ``lam``, from its decomposition."""

from dataclasses import dataclass, replace

import numpy as np

from lossreg.arrays import Mask, Table, Vector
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
    end: float  # The least ``lam`` at which they are proven.

    @classmethod
    def of(cls, problem: Problem, spectrum: Spectrum, test: Sample, end: float) -> "FoldErrors":
        test = test.net()

        def predicted(problem: Problem, thetas: Table) -> Table:
            points = Vertices(np.zeros(len(thetas)), np.arange(problem.size), thetas, problem.size)
            return predictions(problem, points, test)

        residuals = test.y - predicted(problem, spectrum.start[None, :])[0]
        changes = predicted(replace(problem, fit_shift=0.0), spectrum.directions)
        share = test.weight / test.weight.sum()
        return cls(spectrum.values, spectrum.projection, residuals, changes, share, end)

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
        free, left = ridge.hat_factors(problem, spectrum)
        overlaps = np.triu(left.T @ left - np.eye(left.shape[1]))
        self._vector_errors = np.abs(overlaps).max(axis=0, initial=0.0)
        self.left = _orthonormal(free, left)
        root_weight = np.sqrt(weight / 2)
        self.squares = self.left**2
        self.values = spectrum.values
        self.units = problem.fit_unit / root_weight
        residuals = root_weight * (target - problem.fitted(spectrum.start))
        self.projection = residuals @ self.left
        self.residuals = residuals - self.left @ self.projection
        leverage = np.vecdot(free, free)
        self.slack = 1 - leverage - self.squares.sum(axis=1)
        self.is_exact = self.slack < _FITTED_EXACTLY
        # A row that alone determines an unpenalized coefficient has no one prediction without it.
        self.is_defined = bool(np.all(1 - leverage > _FITTED_EXACTLY))
        # A fold keeps the total weight, which is the same as lowering lam by the row's share.
        self.kept = 1 - (weight if np.ptp(weight) else weight[:1]) / weight.sum()

    def __call__(self, lambdas: Vector) -> Estimate:
        count = 1 + _ENTRIES_AT_ONCE // len(self.left) if len(self.kept) == 1 else 1
        parts = np.split(lambdas, range(count, len(lambdas), count))
        means, ses, _ = zip(*(Estimate.of(self._errors(part)) for part in parts), strict=True)
        return Estimate(np.concatenate(means), np.concatenate(ses), len(self.left))

    def is_accurate(self, lambdas: Vector) -> Mask:
        """The error of a singular vector counts as far as the penalty lets the fit use it."""
        shares = self.values**2 / (self.values**2 + lambdas[:, None])
        return np.all(shares * self._vector_errors < _ORTHONORMAL, axis=1)

    def _errors(self, lambdas: Vector) -> Table:
        """A row for each row. Under unequal weights, there can be only one value of ``lam``."""
        own = np.outer(self.kept, lambdas)
        inverse = 1 / (self.values**2 + own.reshape(-1, 1))
        pairs = (self.left, inverse * self.projection), (self.squares, inverse)
        if len(self.kept) == 1:
            residual, slack = (table @ factors.T for table, factors in pairs)
        else:
            residual, slack = (np.vecdot(table, factors)[:, None] for table, factors in pairs)
        is_exact = self.is_exact[:, None]
        residual = np.where(is_exact, residual, self.residuals[:, None] + own * residual)
        slack = np.where(is_exact, slack, self.slack[:, None] + own * slack)
        return (self.units[:, None] * residual / slack) ** 2


def _orthonormal(free: Table, left: Table) -> Table:
    """Each vector of ``left`` loses its parts along ``free`` and along the vectors before it."""
    return np.linalg.qr(np.hstack([free, left]))[0][:, free.shape[1] :]
