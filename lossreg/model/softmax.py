"""The multinomial loss: the sum over rows of ``log(sum(exp(f_k))) - f_y``."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Indices, Matrix, Table, Vector, dense, row_chunks
from lossreg.cvx import Expression, cp
from lossreg.data.outputs import OutputDesign
from lossreg.model.bound_loss import Coupling, Recession
from lossreg.model.joint import CoupledLoss


@dataclass(frozen=True, eq=False)
class Softmax(CoupledLoss):
    labels: Indices
    weight: Vector  # The rows' weights, once for each class.
    offset: Any

    def value(self, f: Vector) -> float:
        return float(self._row_weights @ row_losses(self.labels, self._table(f).T))

    def expr(self, f: Expression) -> Expression:
        table = cp.reshape(f + self.offset, self._is_label.shape, order="C")
        return self._row_weights @ row_formula(self.labels, table.T)

    def derivatives(self, f: Vector) -> tuple[Vector, Vector]:
        shares = self._shares(f)
        others = np.where(self._is_label, 0.0, shares)
        # A share near 1 is written as 1 less the others, which keeps its distance from 1.
        gradient = others - self._is_label * others.sum(axis=0)
        curvature = shares * np.where(self._is_label, -gradient, 1 - shares)
        return self.weight * gradient.ravel(), self.weight * curvature.ravel()

    def coupling(self, f: Vector) -> "BetweenClasses":
        return BetweenClasses(np.sqrt(self._row_weights) * self._shares(f))

    def following(self, f: Vector, change: Vector) -> Vector:
        """They give exactly the predicted chances, unless one of those is negative."""
        shares = self._shares(f)
        table = change.reshape(shares.shape)
        growth = table - (shares * table).sum(axis=0)
        return f + np.log1p(np.maximum(growth, EPS - 1)).ravel()

    @cached_property
    def recession(self) -> Recession:
        """The loss falls for ever where each row's own class gains on the others."""
        others, rows = np.nonzero(~self._is_label)
        n = len(self.labels)
        identity = sp.eye_array(len(self.weight), format="csr")
        gains = identity[self.labels[rows] * n + rows] - identity[others * n + rows]
        return Recession(gains, np.ones(len(rows), bool), "the classes are separable")

    @cached_property
    def _is_label(self) -> Any:
        return np.arange(len(self.weight) // len(self.labels))[:, None] == self.labels

    @property
    def _row_weights(self) -> Vector:
        return self.weight[: len(self.labels)]

    def _table(self, f: Vector) -> Table:
        return (f + self.offset).reshape(-1, len(self.labels))

    def _shares(self, f: Vector) -> Table:
        table = self._table(f)
        table = np.exp(table - table.max(axis=0))
        return table / table.sum(axis=0)


@dataclass(frozen=True, eq=False)
class BetweenClasses(Coupling):
    """Within a row, the entry for two different classes is the product of their ``roots``."""

    roots: Table

    def times(self, direction: Vector) -> Vector:
        terms = self.roots * direction.reshape(self.roots.shape)
        return (self.roots * (terms.sum(axis=0) - terms)).ravel()

    def products(self, design: Any, index: Any) -> Table:
        assert isinstance(design, OutputDesign)
        source = design.source[index]
        output = design.output[index]
        total = np.zeros((len(source), len(source)))
        for rows in row_chunks(design.X, len(source) // 8):
            block = _scaled(design.X[rows][:, source], self.roots[:, rows], output)
            total += dense(block.T @ block)
        total *= output[:, None] != output
        return total


def _scaled(columns: Matrix, factors: Table, output: Indices) -> Matrix:
    if not sp.issparse(columns):
        return columns * factors[output].T
    entries = sp.coo_array(columns)
    return sp.csc_array(
        (entries.data * factors[output[entries.col], entries.row], entries.coords), entries.shape
    )


def row_losses(labels: Indices, f: Table) -> Vector:
    """The classes are along the last axis of ``f``."""
    is_label = labels[:, None] == np.arange(f.shape[-1])
    excess = f - (f * is_label).sum(axis=-1, keepdims=True)
    top = excess.max(axis=-1, keepdims=True)
    others = np.where(is_label, 0.0, np.exp(excess - top)).sum(axis=-1)
    return top[..., 0] + np.log1p(np.expm1(-top[..., 0]) + others)


def row_formula(labels: Indices, f: Expression) -> Expression:
    is_label = labels[:, None] == np.arange(f.shape[1])
    return cp.log_sum_exp(f, axis=1) - cp.sum(cp.multiply(1.0 * is_label, f), axis=1)
