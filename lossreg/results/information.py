"""A likelihood near a fit: its curvature, and the variance of its gradient.

Every covariance is ``H^-1 V H^-1``. H is the curvature, and V is the variance of the gradient, as
the likelihood predicts it or as the rows' own gradients, their scores, show it. All is in the
problem's units, and on the entries ``index`` of ``theta``.
"""

from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import Any, NamedTuple, final

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import (
    Indices,
    Matrix,
    Table,
    Vector,
    dense,
    gram,
    reduce_tall,
    scale_rows,
    slices,
)
from lossreg.data.outputs import columns_of
from lossreg.model.bound_loss import RowSum
from lossreg.model.lazy_loss import LazyLoss
from lossreg.model.problem import Problem
from lossreg.results.density import ON_FIT, kernel_at_zero
from lossreg.results.freedom import square_root

_ROWS_AT_ONCE = 4096
_LEAST_CURVATURE = 1e-10  # Relative to the mean. It keeps a working residual finite.
_NULL = 1e-9  # A singular value of a root of H that is zero, relative to the largest.


class WorkingRows(NamedTuple):
    """The quadratic expansion at the fit: half of ``weight @ (residuals - matrix @ step)**2``."""

    matrix: Matrix
    weight: Vector
    residuals: Vector

    def with_gradients(self, gradients: Table) -> Table:
        """For dense rows of weight 1: residuals whose products with the matrix are these."""
        return np.linalg.pinv(self.matrix.T, _NULL) @ gradients


class Information(ABC):
    """``errors`` is ``"model"``, ``"counts"`` or ``"robust"``.

    A variance is returned as ``half' V half``, where ``half @ half.T`` is the inverse of H.
    """

    def __init__(self, problem: Problem, theta: Vector, index: Indices) -> None:
        likelihood = problem.user_loss.likelihood()
        assert likelihood is not None
        self.problem = problem
        self.likelihood = likelihood
        self.index = index
        self.f = problem.fitted(theta)

    @abstractmethod
    def root(self, errors: str) -> Table:
        """Z with ``Z'Z = H``. It keeps twice the digits that H would."""

    def pearson(self) -> float:
        """The sum over the rows of the squared gradient over the expected curvature."""
        raise NotImplementedError

    def working_rows(self, errors: str) -> WorkingRows:
        """For a smooth loss of one output, in memory."""
        raise NotImplementedError

    def known_variance(self, sigma: float | None) -> float:
        """V over H, where the likelihood has no scale, or the user gives it as ``sigma``."""
        if sigma is None:
            return 1 / self.log_likelihood_unit
        return sigma**2 / self.log_likelihood_unit

    @property
    def log_likelihood_unit(self) -> float:
        """Minus the log-likelihood is this many times the loss, where the noise has no scale."""
        return self.problem.value_unit / self.problem.loss_factor * self.likelihood.weight / 2

    def ranks(self, half: Table) -> Vector:
        """For each output, the degrees of freedom that the fit takes from its rows."""
        return np.full(self.problem.design.outputs, float(half.shape[1]))

    def predicted_variance(self, half: Table, errors: str, freedoms: Vector) -> Table:
        """``freedoms`` are those that each output's residuals have left."""
        identity = np.eye(half.shape[1])
        if self.likelihood.has_scale:
            return self.pearson() / freedoms[0] * identity
        return self.known_variance(None) * identity

    def observed_variance(self, half: Table, clusters: Indices | None) -> Table:
        """From the rows' scores, which are first summed within any clusters."""
        scores = self.scores()
        if clusters is not None:
            scores = summed(clusters, scores)
        total = np.zeros((half.shape[1],) * 2)
        for rows in slices(scores.shape[0], _ROWS_AT_ONCE):
            influences = scores[rows] @ half
            total += influences.T @ influences
        return total

    def scores(self) -> Matrix:
        """A row for each row of the data, whose outputs are summed."""
        scores = scale_rows(self._gradient(), self._columns)
        outputs = self.problem.design.outputs
        if outputs == 1:
            return scores
        return summed(np.tile(np.arange(len(self.f) // outputs), outputs), scores)

    def _gradient(self) -> Vector:
        return self.problem.loss.gradient(self.f)

    @cached_property
    def _columns(self) -> Matrix:
        return self.problem.design.columns(self.index)


def information_at(problem: Problem, theta: Vector, index: Indices) -> Information:
    loss = problem.loss
    if loss.is_lazy:
        return _OverBlocks(problem, theta, index)
    if loss.least_squares:
        return _LeastSquares(problem, theta, index)
    if loss.is_coupled:
        return _Coupled(problem, theta, index)
    if loss.is_differentiable:
        return _Smooth(problem, theta, index)
    return _Kinked(problem, theta, index)


@final
class _LeastSquares(Information):
    """Each of several responses has a variance of its own, and so the errors that it has alone."""

    def root(self, errors: str) -> Table:
        return self._blocks.reshape(-1, len(self.index))

    def working_rows(self, errors: str) -> WorkingRows:
        assert self.problem.loss.least_squares is not None
        weight, target = self.problem.loss.least_squares
        return WorkingRows(self._columns, weight, target - self.f)

    def ranks(self, half: Table) -> Vector:
        return np.square(self._blocks @ half).sum(axis=(1, 2)).round(6)

    def predicted_variance(self, half: Table, errors: str, freedoms: Vector) -> Table:
        assert self.problem.loss.least_squares is not None
        weight, target = self.problem.loss.least_squares
        residuals = (np.sqrt(weight) * (target - self.f)).reshape(len(freedoms), -1)
        noise = residuals @ residuals.T / np.sqrt(np.outer(freedoms, freedoms))
        blocks = self._blocks @ half
        return np.tensordot(blocks, np.tensordot(noise, blocks, 1), ([0, 1], [0, 1]))

    @cached_property
    def _blocks(self) -> Table:
        """The root of each response's part of H. All of them come from one factor of X."""
        assert self.problem.loss.least_squares is not None
        design = self.problem.design
        source, output = np.divmod(self.index, design.outputs)
        sources, place = np.unique(source, return_inverse=True)
        X = columns_of(design)[0][:, sources]
        factor = _root(X, self.problem.loss.least_squares.weight[: X.shape[0]])
        blocks = np.zeros((design.outputs, len(factor), len(self.index)))
        blocks[output, :, np.arange(len(self.index))] = factor.T[place]
        return blocks


@final
class _Smooth(Information):
    """A generalized linear model. The likelihood's own errors use the expected curvature."""

    def root(self, errors: str) -> Table:
        _, observed, expected = self._derivatives
        return _root(self._columns, observed if errors == "robust" else expected)

    def pearson(self) -> float:
        gradient, _, expected = self._derivatives
        return _pearson(gradient, expected)

    def working_rows(self, errors: str) -> WorkingRows:
        gradient, observed, expected = self._derivatives
        weight = observed if errors == "robust" else expected
        weight = np.maximum(weight, _LEAST_CURVATURE * weight.mean())
        return WorkingRows(self._columns, weight, -gradient / weight)

    @cached_property
    def _derivatives(self) -> tuple[Vector, Vector, Vector]:
        assert isinstance(self.problem.loss, RowSum)
        return _row_derivatives(self.problem.loss, self.f, self.likelihood.variance_power)


@final
class _OverBlocks(Information):
    """The same, from one pass over a Dask input. Its fitted values are ``theta`` itself."""

    def root(self, errors: str) -> Table:
        observed, expected, _, _ = self._sums
        return square_root(observed if errors == "robust" else expected)

    def pearson(self) -> float:
        return float(self._sums[3])

    def observed_variance(self, half: Table, clusters: Indices | None) -> Table:
        return half.T @ self._sums[2] @ half

    @cached_property
    def _sums(self) -> tuple[Any, ...]:
        loss = self.problem.loss
        assert isinstance(loss, LazyLoss)
        power = self.likelihood.variance_power
        return loss.sum_over_rows(partial(_chunk_sums, self.f, self.index, power))


@final
class _Coupled(Information):
    """The loss supplies its Hessian, and also its scores if it couples the rows."""

    def root(self, errors: str) -> Table:
        return square_root(self.problem.loss.hessian(self.problem.design, self.f, self.index))

    def working_rows(self, errors: str) -> WorkingRows:
        """They are the rows of a root of H, and not those of the data."""
        loss = self.problem.loss
        if len(self.index) <= len(self.f):
            root = self.root(errors)
        else:
            root = square_root(loss.dense_hessian(self.f)) @ self._columns
        root = root[root.any(axis=1)]
        residuals = np.linalg.lstsq(root.T, -self._gradient() @ self._columns, _NULL)[0]
        return WorkingRows(root, np.ones(len(root)), residuals)

    def ranks(self, half: Table) -> Vector:
        problem = self.problem
        return super().ranks(half) + problem.user_loss.further_parameters(problem.data.y)

    def scores(self) -> Matrix:
        problem, row_scores = self.problem, self.likelihood.row_scores
        if row_scores is None:
            return super().scores()
        return row_scores(problem.data, self.f, dense(self._columns)) / self.log_likelihood_unit


@final
class _Kinked(Information):
    """A quantile's expected curvature is the density of the residuals at zero.

    The likelihood's own errors take one density for all rows. The robust ones are Powell's
    sandwich, in which each row counts by the nearness of its residual to zero.
    """

    def __init__(self, problem: Problem, theta: Vector, index: Indices) -> None:
        super().__init__(problem, theta, index)
        pieces = problem.loss.pieces
        assert pieces is not None
        outputs = problem.design.outputs
        falling, rising = (each.reshape(outputs, -1).sum(axis=1) for each in pieces.slopes)
        self._taus = falling / (falling - rising)
        self._weight = problem.data.weight
        # These have a row for each quantile.
        y = pieces.breaks[0].reshape(outputs, -1)
        self._y = y - np.average(y, 1, self._weight, keepdims=True)
        self._residuals = y - self.f.reshape(outputs, -1)
        self._slopes = (self._residuals <= ON_FIT) - self._taus[:, None]

    def root(self, errors: str) -> Table:
        quantiles = zip(self._residuals, self._y, self._taus, strict=True)
        curvatures = [self._curvatures(errors, *each) for each in quantiles]
        return _root(self._columns, np.concatenate(curvatures))

    def ranks(self, half: Table) -> Vector:
        counts = np.bincount(self.index % len(self._taus), minlength=len(self._taus))
        return half.shape[1] * counts / len(self.index)

    def predicted_variance(self, half: Table, errors: str, freedoms: Vector) -> Table:
        weight = 1 / self._weight if errors == "counts" else np.ones(len(self._weight))
        root = _root(self.scores(), weight) @ half
        return root.T @ root

    def _gradient(self) -> Vector:
        return (self._weight * self._slopes).ravel()

    def _curvatures(self, errors: str, residuals: Vector, y: Vector, tau: float) -> Vector:
        weight = self._weight
        if errors == "counts":
            kernel = kernel_at_zero(residuals, y, weight, tau)
            return weight * np.average(kernel, weights=weight)
        if errors == "model":  # A precision divides the scale of its row's noise.
            precision = weight / weight.mean()
            kernel = kernel_at_zero(precision * residuals, precision * y, np.ones(len(y)), tau)
            return weight * precision * kernel.mean()
        effective_counts = weight * weight.sum() / (weight @ weight)
        return weight * kernel_at_zero(residuals, y, effective_counts, tau)


def _row_derivatives(loss: RowSum, f: Vector, power: float | None) -> tuple[Vector, Vector, Vector]:
    """Each row's gradient, curvature and expected curvature. ``power`` is that of the variance."""
    gradient, curvature = loss.derivatives(f)
    f = f if loss.offset is None else f + loss.offset
    if power is None:
        return gradient, curvature, curvature * loss.term.expected_share(loss.y, f)
    return gradient, curvature, loss.weight * np.exp((2 - power) * f)


def _chunk_sums(
    theta: Vector, index: Indices, power: float | None, X: Table, loss: RowSum
) -> tuple[Table, Table, Table, float]:
    gradient, observed, expected = _row_derivatives(loss, X @ theta, power)
    used = X[:, index]
    pearson = _pearson(gradient, expected)
    return gram(used, observed), gram(used, expected), gram(used, gradient**2), pearson


def _pearson(gradient: Vector, expected: Vector) -> float:
    counted = gradient != 0
    with np.errstate(divide="ignore", over="ignore"):
        return float(np.sum(gradient[counted] ** 2 / expected[counted]))


def _root(X: Matrix, weight: Vector) -> Table:
    return reduce_tall(X, np.sqrt(weight), np.zeros(len(weight)))[:, :-1]


def summed(groups: Indices, rows: Matrix) -> Matrix:
    """The sum of the rows of each group."""
    return sp.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups))))) @ rows
