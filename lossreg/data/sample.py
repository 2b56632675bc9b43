"""The data arguments of a call, checked against each other."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from lossreg.arrays import Indices, Matrix, Table, Vector
from lossreg.data.columns import Columns
from lossreg.data.features import read_features
from lossreg.data.numbers import as_vector, reject_non_finite
from lossreg.data.planning import Plan
from lossreg.data.strata import Strata
from lossreg.data.target_kinds import ROW_BY_ROW, TargetKind
from lossreg.data.targets import Target, read_offset

Prepared = TypeVar("Prepared")

_BYTES_PER_ENTRY = 32  # A fit holds its design, and at most about three more copies of X.

NO_DASK = (
    "This cross-validation needs the rows, which a result of a Dask input does not keep. Use the "
    "objective's own cv(X, y), choose with select('bic'), or pass X.compute()."
)


class Tally(NamedTuple):
    """How many rows have a positive weight, and whether all weights could be counts of rows."""

    rows: int
    are_counts: bool

    @classmethod
    def of(cls, weight: Vector) -> "Tally":
        return cls(int(np.count_nonzero(weight)), np.allclose(weight, weight.round(), 1e-12, 0.0))


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows as numbers, in the user's units. ``matrix`` may share memory with the user's X.

    Whatever first reads the matrix checks that it is finite, which spares a pass over it.

    With an ``origin``, the rows only stand in for data that were too tall to hold, and are
    measured from that point, whose last entry belongs to y.

    A ``DaskSample`` is the other kind of sample. Both have the first four methods.
    """

    matrix: Matrix
    columns: Columns
    y: Vector  # As in a ``Target``.
    weight: Vector
    classes: NDArray[Any] | None = None
    origin: Vector | None = None
    tally: Tally | None = None  # Of the original rows, if these only stand in for them.
    offset: Table | None = None
    outputs: tuple[Hashable, ...] = ()
    kind: TargetKind = ROW_BY_ROW
    inflation: float = 1.0  # A fold's training weights are this many times the user's.

    def prepared(self, preparation: Callable[["Sample"], Prepared]) -> Prepared:
        return preparation(self)

    def require_in_memory(self, what: str) -> None:
        """Raise unless ``in_memory`` can give the rows that ``what`` needs."""

    def in_memory(self) -> "Sample":
        """These rows, or some that are equivalent for the loss."""
        return self

    def with_own_rows(self, what: str) -> "Sample":
        """These rows, where equivalent ones will not do."""
        return self

    @property
    def strata(self) -> Indices | None:
        """Each row's place among the classes, or whether it has an event."""
        if self.classes is None:
            return self.kind.strata(self.y)
        return (self.y if len(self.classes) > 2 else self.y > 0).astype(np.intp)

    def net(self) -> "Sample":
        """With the offset taken from y, for a loss of the residual."""
        if self.offset is None:
            return self
        return replace(self, y=self.y - self.offset, offset=np.zeros_like(self.y))

    def labels(self) -> NDArray[Any]:
        """y as the user gave it."""
        return self.y if self.classes is None else self.classes[self.strata]

    def absent_class(self, rows: Any = slice(None)) -> str | None:
        """A label that none of these rows has, as a message shows it. None if they have all."""
        strata = self.strata
        if self.classes is None or strata is None:
            return None
        counts = np.bincount(strata[rows], minlength=len(self.classes))
        return None if counts.all() else repr(self.classes.tolist()[counts.argmin()])

    def take(self, rows: Indices) -> "Sample":
        X = self.matrix
        if isinstance(X, np.ndarray) and X.flags.f_contiguous:
            X = X.T.take(rows, axis=1).T
        else:
            X = X[rows]
        offset = None if self.offset is None else self.offset[rows]
        return replace(self, matrix=X, y=self.y[rows], weight=self.weight[rows], offset=offset)

    def weighted(self, weight: Vector) -> "Sample":
        """Under other weights, without the rows of weight zero."""
        return replace(self, weight=weight).take(np.flatnonzero(weight))


def read_sample(
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: Any,
    read_target: Callable[[Any], Target],
    plan: Plan | None = None,
    strata_columns: tuple[Hashable, ...] = (),
) -> Sample:
    strata, numbers = Strata.read(X, strata_columns) if strata_columns else (None, None)
    matrix, columns = read_features(X, plan, strata_columns)
    target = read_target(y)
    if strata is not None and numbers is not None:
        target = target.within(strata, numbers)
    sample = read_rows(matrix, columns, target, sample_weight, offset)
    if strata is not None and numbers is not None:
        strata.require_variation(matrix, columns, numbers, sample.weight)
    reject_shuffled_index({"X": X, "y": y, "sample_weight": sample_weight, "offset": offset})
    # Nothing else reads the rows of weight zero.
    if not sample.weight.all():
        reject_non_finite(matrix, columns.describe)
    return sample


def read_rows(
    matrix: Matrix, columns: Columns, target: Target, sample_weight: Any, offset: Any
) -> Sample:
    n = matrix.shape[0]
    require_rows(n, {"y": len(target.y)})
    weight, kind = target.weighted(read_weight(sample_weight, n))
    if offset is not None:
        offset = read_offset(offset, n, target.outputs, kind.shares_offset)
    return Sample(
        matrix,
        columns,
        target.y,
        weight,
        target.classes,
        offset=offset,
        outputs=target.outputs,
        kind=kind,
    )


def fit_bytes(X: Any) -> float:
    """About the memory that one fit to this array or frame needs."""
    entries = X.nnz if sp.issparse(X) else math.prod(X.shape)
    return _BYTES_PER_ENTRY * max(entries, X.shape[0], 1)


def read_weight(sample_weight: Any, n: int) -> Vector:
    weight = np.ones(n) if sample_weight is None else as_vector(sample_weight, "sample_weight")
    require_rows(n, {"sample_weight": len(weight)})
    if (weight < 0).any():
        row = np.argmax(weight < 0)
        raise ValueError(f"sample_weight is negative ({weight[row]:g}) in row {row}.")
    return weight


def require_weight(weight: Vector) -> None:
    if not weight.any():
        raise ValueError("sample_weight is zero in every row, which leaves no rows to fit.")


def require_rows(n: int, lengths: dict[str, int]) -> None:
    for name, length in lengths.items():
        if length != n:
            raise ValueError(f"X has {n} rows, but {name} has length {length}.")


def pandas_indexes(arguments: dict[str, Any]) -> dict[str, Any]:
    """The index of each argument that has one."""
    pandas = nw.dependencies.get_pandas()
    labelled = (pandas.DataFrame, pandas.Series) if pandas else ()
    return {name: value.index for name, value in arguments.items() if isinstance(value, labelled)}


def reject_shuffled_index(arguments: dict[str, Any]) -> None:
    """Rows pair up by position. If pandas labels would pair them otherwise, either may be meant."""
    indexes = pandas_indexes(arguments)
    names = list(indexes)
    for name in names[1:]:
        first, index = indexes[names[0]], indexes[name]
        if not index.equals(first) and set(index) == set(first):
            raise ValueError(
                f"{names[0]} and {name} have the same index labels in different orders. Pass "
                f"{name}.loc[{names[0]}.index] to pair rows by label, or {name}.to_numpy() to "
                "pair them by position."
            )
