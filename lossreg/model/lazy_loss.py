"""A smooth loss on a Dask input, as a function of ``theta``. Evaluating it takes a pass over X.

So one pass serves many points, of several problems, and what it finds is remembered. The rows are
not kept, so the certificate treats the loss as it treats any coupled one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import EPS, Indices, Matrix, Table, Vector, gram, row_chunks
from lossreg.cvx import Expression
from lossreg.data.blocks import compute
from lossreg.data.lazy import LazyDesign
from lossreg.model.bound_loss import RowSum
from lossreg.model.joint import CoupledLoss

_FAN_IN = 8
_GRAPH_WARNING = "distributed.admin.large-graph-warning-threshold"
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
        return self.at(f).gradient.copy(), 0 * f

    def hessian(self, design: Any, f: Vector, index: Any, damping: float = 0.0) -> Table:
        matrix = design.columns(index)
        wanted = np.flatnonzero(matrix.any(axis=1))
        self.at(f, wanted)
        columns, found = self.known[_key(f)]
        return (
            matrix[columns].T
            @ (found.products + damping * len(f) * np.eye(len(columns)))
            @ matrix[columns]
        )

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


def _key(theta: Vector) -> bytes:
    return (theta + 0.0).tobytes()  # No negative zeros.


NO_BACKEND = (
    "A CVXPY backend needs all rows in memory, and X is a Dask collection. Every fit has its gap "
    "over all rows. To compile or cross-check, pass X.compute() or a sample of it."
)


def evaluate(requests: Sequence[Request]) -> list[Evaluation]:
    """One pass. All the losses must be on the same Dask input."""
    from dask import config, delayed

    losses = list({id(each.loss): each.loss for each in requests}.values())
    distinct = {(id(x.loss), x.theta.tobytes(), x.columns.tobytes()): x for x in requests}
    points = [
        [(key, x.theta, x.columns) for key, x in distinct.items() if x.loss is loss]
        for loss in losses
    ]
    designs = [replace(loss.design, X=None) for loss in losses]

    def arguments(rows: slice) -> Any:
        return list(zip(designs, [loss.rows.take(rows) for loss in losses], points, strict=True))

    parts = losses[0].design.map_blocks(_on_block, arguments)
    while len(parts) > 1:
        parts = [delayed(_total)(*parts[k : k + _FAN_IN]) for k in range(0, len(parts), _FAN_IN)]
    with config.set({_GRAPH_WARNING: "1 PB"}):  # The first pass has warned of a large y already.
        found = compute(*parts)[0].sums
    return [found[id(x.loss), x.theta.tobytes(), x.columns.tobytes()] for x in requests]


@dataclass(frozen=True)
class _Sums:
    sums: dict[Any, Evaluation]


def _on_block(block: Matrix, problems: Any) -> _Sums:
    return _total(
        *(_on_chunk(block[rows], rows, problems) for rows in row_chunks(block, _CHUNK_COLUMNS))
    )


def _on_chunk(chunk: Matrix, rows: slice, problems: Any) -> _Sums:
    sums = {}
    for design, whole, points in problems:
        X, loss = design.scaled(chunk), whole.take(rows)
        fitted = np.array([theta for _, theta, _ in points]) @ X.T
        slopes, found = np.empty(fitted.shape), []
        for k, (_, _, columns) in enumerate(points):
            slopes[k], curvatures = loss.derivatives(fitted[k])
            used = X if len(columns) == X.shape[1] else X[:, columns]
            with np.errstate(invalid="ignore"):
                found.append((np.fmin(loss.value(fitted[k]), np.inf), gram(used, curvatures)))
        for (key, *_), (value, products), gradient in zip(points, found, slopes @ X, strict=True):
            sums[key] = Evaluation(value, gradient, products)
    return _Sums(sums)


def _total(*parts: _Sums) -> _Sums:
    keys, add = parts[0].sums, partial(reduce, np.add)
    return _Sums(
        {
            key: Evaluation(*map(add, zip(*(x.sums[key] for x in parts), strict=True)))
            for key in keys
        }
    )
