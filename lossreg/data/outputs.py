"""The columns and the design of a model with K outputs.

Coefficient ``j * K + k`` belongs to column j and output k, and the K intercepts follow. The fitted
values of each output stand together, one output after the other.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Matrix, Table, Vector, accurate_product, dense, gram
from lossreg.data.columns import Columns
from lossreg.data.design import Design


@dataclass(frozen=True)
class OutputColumns(Columns):
    """What is given for a column of X holds for each of its outputs."""

    own: Columns = field(kw_only=True)
    labels: tuple[Hashable, ...] = field(kw_only=True)

    @classmethod
    def of(cls, base: Columns, labels: tuple[Hashable, ...]) -> Columns:
        if not labels:
            return base
        return cls(base.sources, base.levels, base.frame_library, own=base, labels=labels)

    @property
    def base(self) -> Columns:
        return self.own

    @property
    def outputs(self) -> tuple[Hashable, ...]:
        return self.labels

    @cached_property
    def names(self) -> Sequence[Hashable]:
        texts = (f"x{name}" if isinstance(name, int) else name for name in self.own.names)
        return [f"{text}:{label}" for text in texts for label in self.labels]

    def __len__(self) -> int:
        return len(self.own) * len(self.labels)

    def like(self, count: int) -> Columns:
        return self.of(Columns(range(count)), self.labels)

    def source_numbers(self) -> Indices:
        return np.repeat(self.own.source_numbers(), len(self.labels))

    def locate(self, values: Sequence[Any] | Mapping[Hashable, Any], what: str) -> Indices:
        return np.repeat(self.own.locate(values, what), len(self.labels))


class OutputDesign(Design):
    """Some columns of ``I ⊗ X``, as products with X alone.

    Entry j is column ``source[j]`` of X, among the fitted values of ``output[j]``.
    """

    X: Matrix
    source: Indices
    output: Indices

    def __init__(
        self, X: Matrix, source: Indices, output: Indices, outputs: int, **facts: Any
    ) -> None:
        vars(self).update(X=X, source=source, output=output, outputs=outputs, **facts)

    @classmethod
    def of(cls, design: Design, count: int) -> "OutputDesign":
        source, output = np.divmod(np.arange(len(design.rms) * count), count)
        facts = {
            "centre": np.repeat(design.centre, count),
            "scale": np.repeat(design.scale, count),
            "rms": np.repeat(design.rms, count),
        }
        weight = np.tile(design.weight, count) / count
        return cls(design.matrix, source, output, count, weight=weight, **facts)

    @cached_property
    def matrix(self) -> Matrix:
        """Written out, for a backend."""
        return self.columns(slice(None))

    def __matmul__(self, theta: Vector) -> Vector:
        table = np.zeros((self.outputs, self.X.shape[1]))
        table[self.output, self.source] = theta
        used = np.flatnonzero(table.any(axis=0))
        if 4 * len(used) < table.shape[1]:
            return (table[:, used] @ self.X[:, used].T).ravel()
        return (table @ self.X.T).ravel()

    def __rmatmul__(self, u: Table) -> Table:
        products = u.reshape(-1, self.X.shape[0]) @ self.X
        products = products.reshape(*u.shape[:-1], self.outputs, -1)
        return products[..., self.output, self.source]

    def accurate_adjoint(self, u: Vector) -> Vector:
        products = [accurate_product(own, self.X) for own in u.reshape(self.outputs, -1)]
        return np.array(products)[self.output, self.source]

    @property
    def shape(self) -> tuple[int, int]:
        return self.outputs * self.X.shape[0], len(self.source)

    @property
    def stored(self) -> int:
        return self.X.size * len(self.source) // self.X.shape[1]

    @property
    def is_sparse(self) -> bool:
        return sp.issparse(self.X)

    def columns(self, index: Any) -> Matrix:
        part = sp.csc_array(self.X[:, self.source[index]])
        rows = part.indices + np.repeat(self.X.shape[0] * self.output[index], np.diff(part.indptr))
        return sp.csc_array((part.data, rows, part.indptr), (self.shape[0], part.shape[1]))

    def part(self, index: Indices) -> "OutputDesign":
        used, source = np.unique(self.source[index], return_inverse=True)
        own = self.layout.coefficients(index)
        facts = {"centre": self.centre[own], "scale": self.scale[own], "rms": self.rms[index]}
        X = self.X if len(used) == self.X.shape[1] else self.X[:, used]
        return OutputDesign(
            X, source, self.output[index], self.outputs, weight=self.weight, **facts
        )

    def take(self, columns: Indices) -> Design:
        return self.part(self.layout.with_intercept(columns))

    def with_values(self, X: Matrix, rms: Vector) -> Design:
        facts = {"centre": self.centre, "scale": self.scale, "weight": self.weight}
        return OutputDesign(
            X, self.source, self.output, self.outputs, rms=rms[self.source], **facts
        )

    def gram(self, weights: Vector, index: Any) -> Table:
        source, output = self.source[index], self.output[index]
        products = np.zeros((len(source),) * 2)
        for k, own in enumerate(weights.reshape(self.outputs, -1)):
            places = np.flatnonzero(output == k)
            if len(places):
                products[np.ix_(places, places)] = gram(self.X[:, source[places]], own)
        return products

    def deviations(self) -> Vector:
        rms = self.rms[: self.layout.width]
        if not self.layout.has_intercept:
            return rms.copy()
        weight = row_weights(self)
        means = dense(weight / weight.sum() @ self.X)[self.source[: len(rms)]]
        return np.sqrt(np.maximum(rms**2 - means**2, 0.0))


def row_weights(design: Design) -> Vector:
    """The weight of each row of X, over all its outputs."""
    return design.weight.reshape(design.outputs, -1).sum(axis=0)


def columns_of(design: Design) -> tuple[Matrix, Indices]:
    """X, and two rows that give each entry's column of X and where its fitted values begin."""
    if isinstance(design, OutputDesign):
        return design.X, np.array([design.source, design.output * design.X.shape[0]])
    size = design.shape[1]
    return design.matrix, np.array([np.arange(size), np.zeros(size, np.intp)])
