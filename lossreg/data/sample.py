"""The data arguments of a call, checked against each other."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Indices, Matrix, Vector
from lossreg.data.columns import Columns
from lossreg.data.design import SIZE_LIMIT, out_of_range
from lossreg.data.features import read_features
from lossreg.data.labels import read_labels
from lossreg.data.numbers import as_column, as_vector, reject_non_finite

NO_DASK = (
    "Cross-validation needs the rows, but a Dask input is reduced to its cross products. Choose "
    "with select('bic'), or pass X.compute() and spread the folds with joblib's Dask backend."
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
    """

    matrix: Matrix
    columns: Columns
    y: Vector  # -1 and +1 for a classifier.
    weight: Vector
    classes: NDArray[Any] | None = None
    origin: Vector | None = None
    tally: Tally | None = None  # Of the original rows, if these only stand in for them.

    def labels(self) -> NDArray[Any]:
        """y as the user gave it."""
        return self.y if self.classes is None else self.classes[(self.y > 0).astype(np.intp)]

    def absent_class(self, rows: Any = slice(None)) -> str | None:
        """The label that none of these rows has, as a message shows it. None if they have both."""
        if self.classes is None or np.ptp(y := self.y[rows]):
            return None
        return repr(self.classes.tolist()[int(y[0] < 0)])

    def take(self, rows: Indices) -> "Sample":
        X = self.matrix
        is_by_columns = isinstance(X, np.ndarray) and X.flags.f_contiguous
        X = X.T.take(rows, axis=1).T if is_by_columns else X[rows]
        return replace(self, matrix=X, y=self.y[rows], weight=self.weight[rows])

    def weighted(self, weight: Vector) -> "Sample":
        """Under other weights, without the rows of weight zero."""
        return replace(self, weight=weight).take(np.flatnonzero(weight))


def read_sample(X: Any, y: Any, sample_weight: Any, classification: bool) -> Sample:
    matrix, columns = read_features(X)
    n = matrix.shape[0]
    require_rows(n, {"y": len(as_column(y, "y"))})
    weight = read_weight(sample_weight, n)
    reject_shuffled_index({"X": X, "y": y, "sample_weight": sample_weight})
    # Nothing else reads the rows of weight zero.
    if sample_weight is not None and not weight.all():
        reject_non_finite(matrix, columns.describe)
    target, classes = read_labels(y) if classification else (_read_target(y), None)
    return Sample(matrix, columns, target, weight, classes)


def read_weight(sample_weight: Any, n: int) -> Vector:
    weight = np.ones(n) if sample_weight is None else as_vector(sample_weight, "sample_weight")
    require_rows(n, {"sample_weight": len(weight)})
    for row in (weight < 0).nonzero()[0][:1]:
        raise ValueError(f"sample_weight is negative ({weight[row]:g}) in row {row}.")
    return weight


def require_weight(weight: Vector) -> None:
    if not weight.any():
        raise ValueError("sample_weight is zero in every row, which leaves no rows to fit.")


def require_rows(n: int, lengths: dict[str, int]) -> None:
    for name, length in lengths.items():
        if length != n:
            raise ValueError(f"X has {n} rows, but {name} has length {length}.")


def reject_shuffled_index(arguments: dict[str, Any]) -> None:
    """Rows pair up by position. If pandas labels would pair them otherwise, either may be meant."""
    pandas = nw.dependencies.get_pandas()
    labelled = (pandas.DataFrame, pandas.Series) if pandas else ()
    indexes = {
        name: value.index for name, value in arguments.items() if isinstance(value, labelled)
    }
    names = list(indexes)
    for name in names[1:]:
        first, index = indexes[names[0]], indexes[name]
        if not index.equals(first) and set(index) == set(first):
            raise ValueError(
                f"{names[0]} and {name} have the same index labels in different orders. Pass "
                f"{name}.loc[{names[0]}.index] to pair rows by label, or {name}.to_numpy() to "
                "pair them by position."
            )


def _read_target(y: Any) -> Vector:
    target = as_vector(y, "y")
    if (size := np.abs(target).max()) and not 1 / SIZE_LIMIT < size < SIZE_LIMIT:
        raise ValueError(out_of_range("y"))
    return target
