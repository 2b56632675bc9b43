"""A smooth loss on a Dask input, as a function of ``theta``. Evaluating it takes a pass over X.

So one pass serves many points, of several problems, and what it finds is remembered. The rows are
not kept, so the certificate treats the loss as it treats any coupled one.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import EPS, Indices, Matrix, Table, Vector, gram, row_chunks
from lossreg.cvx import Expression
from lossreg.data.lazy import LazyDesign
from lossreg.model.bound_loss import RowSum
from lossreg.model.joint import CoupledLoss

Sums = tuple[Any, ...]

NO_BACKEND = (
    "A CVXPY backend needs all rows in memory, and X is a Dask collection. Every fit has its gap "
    "over all rows. To compile or cross-check, pass X.compute() or a sample of it."
)
_CHUNK_COLUMNS = 8  # A chunk of rows has as many entries in this many columns as fit the cache.


class Evaluation(NamedTuple):
    value: float
    gradient: Vector
    products: Table  # The Hessian on the columns of the request.


class Request(NamedTuple):
    loss: "LazyLoss"
    theta: Vector
    columns: Indices


@dataclass(frozen=True, eq=False)
class LazyLoss(CoupledLoss):
    rows: RowSum  # On all the rows, of which each block takes its own.
    design: LazyDesign
    weight: Vector
    known: dict[bytes, tuple[Indices, Evaluation]] = field(default_factory=dict)
    is_lazy = True

    def value(self, f: Vector) -> float:
        return self.at(f).value

    def derivatives(self, f: Vector) -> tuple[Vector, Vector]:
        """The diagonal is left to ``hessian``."""
        return self.at(f).gradient.copy(), np.zeros_like(f)

    def hessian(self, design: Any, f: Vector, index: Any, damping: float = 0.0) -> Table:
        matrix = design.columns(index)
        wanted = np.flatnonzero(matrix.any(axis=1))
        self.at(f, wanted)
        columns, found = self.known[_key(f)]
        damped = found.products + damping * len(f) * np.eye(len(columns))
        return matrix[columns].T @ damped @ matrix[columns]

    def expr(self, f: Expression) -> Expression:
        raise ValueError(NO_BACKEND)

    def sensitivity(self, f: Vector, error: float) -> float:
        return 64 * EPS * abs(self.value(f))

    def at(self, theta: Vector, columns: Indices | None = None) -> Evaluation:
        """It takes a pass, unless the point is remembered."""
        columns = np.zeros(0, np.intp) if columns is None else columns
        held = self.known.get(_key(theta))
        if held is None or not np.isin(columns, held[0]).all():
            request = Request(self, theta, columns)
            self.remember(request, evaluate([request])[0])
        return self.known[_key(theta)][1]

    def remember(self, request: Request, found: Evaluation) -> None:
        self.known[_key(request.theta)] = request.columns, found

    def sum_over_rows(self, function: Callable[[Table, RowSum], Sums]) -> Sums:
        """One pass: the sums of what it gives for each chunk of the design and the loss there."""
        design = self.design.without_blocks()

        def arguments(rows: slice) -> list[_Summand]:
            return [_Summand(function, design, self.rows.take(rows))]

        return self.design.blocks.reduce(_on_block, arguments, _total)


def _key(theta: Vector) -> bytes:
    return (theta + 0.0).tobytes()  # No negative zeros.


def evaluate(requests: Sequence[Request]) -> list[Evaluation]:
    """One pass. All the losses must be on the same Dask input."""
    by_loss: dict[LazyLoss, dict[bytes, Request]] = {}
    for request in requests:
        by_loss.setdefault(request.loss, {})[_identity(request)] = request

    def arguments(rows: slice) -> list[_Summand]:
        summands = []
        for loss, distinct in by_loss.items():
            points = [(each.theta, each.columns) for each in distinct.values()]
            function = partial(_at_points, points)
            summands.append(_Summand(function, loss.design.without_blocks(), loss.rows.take(rows)))
        return summands

    sums = iter(requests[0].loss.design.blocks.reduce(_on_block, arguments, _total))
    found = {
        (loss, identity): Evaluation(next(sums), next(sums), next(sums))
        for loss, distinct in by_loss.items()
        for identity in distinct
    }
    return [found[each.loss, _identity(each)] for each in requests]


def _identity(request: Request) -> bytes:
    return request.theta.tobytes() + request.columns.tobytes()


class _Summand(NamedTuple):
    function: Callable[[Table, RowSum], Sums]
    design: LazyDesign
    loss: RowSum  # On the rows of one block.


def _on_block(block: Matrix, summands: list[_Summand]) -> Sums:
    """The sums of all the summands, one after the other."""

    def on_chunk(rows: slice) -> Sums:
        sums: list[Any] = []
        for function, design, loss in summands:
            sums += function(design.scaled(block[rows]), loss.take(rows))
        return tuple(sums)

    return _total(map(on_chunk, row_chunks(block, _CHUNK_COLUMNS)))


def _at_points(points: list[tuple[Vector, Indices]], X: Table, loss: RowSum) -> Sums:
    """The entries of an ``Evaluation`` for each point, one after the other."""
    fitted = np.array([theta for theta, _ in points]) @ X.T
    slopes = np.empty(fitted.shape)
    values, products = [], []
    for k, (_, columns) in enumerate(points):
        slopes[k], curvatures = loss.derivatives(fitted[k])
        used = X if len(columns) == X.shape[1] else X[:, columns]
        with np.errstate(invalid="ignore"):
            values.append(np.fmin(loss.value(fitted[k]), np.inf))
            products.append(gram(used, curvatures))
    return tuple(chain.from_iterable(zip(values, slopes @ X, products, strict=True)))


def _total(parts: Iterable[Sums]) -> Sums:
    return reduce(lambda total, part: tuple(map(np.add, total, part)), parts)
