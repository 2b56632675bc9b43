"""The data arguments of a call, checked against each other."""

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Indices, Vector
from lossreg.data.columns import Columns
from lossreg.data.design import SIZE_LIMIT, Design, build_design, out_of_range
from lossreg.data.features import read_features
from lossreg.data.labels import read_labels
from lossreg.data.numbers import as_column, as_vector


@dataclass(frozen=True, eq=False)
class Dataset:
    """Validated data, without its rows of weight zero. It shares no memory with the user's."""

    design: Design
    columns: Columns
    y: Vector  # -1 and +1 for a classifier.
    weight: Vector
    rows: Indices  # The position of each row in the user's X.
    classes: NDArray[Any] | None
    penalty_scale: Vector  # Penalties apply to ``penalty_scale * coef``.


def load(
    X: Any,
    y: Any,
    *,
    sample_weight: Any,
    fit_intercept: bool,
    standardize: bool,
    classification: bool,
) -> Dataset:
    for name, flag in [("fit_intercept", fit_intercept), ("standardize", standardize)]:
        if not isinstance(flag, bool | np.bool_):
            raise TypeError(f"{name} must be True or False, not {flag!r}.")
    matrix, columns = read_features(X)
    n = matrix.shape[0]
    weight = np.ones(n) if sample_weight is None else _read_weight(sample_weight)
    for name, length in [("y", len(as_column(y, "y"))), ("sample_weight", len(weight))]:
        if length != n:
            raise ValueError(f"X has {n} rows, but {name} has length {length}.")
    _reject_shuffled_index({"X": X, "y": y, "sample_weight": sample_weight})
    target, classes = read_labels(y) if classification else (_read_target(y), None)
    kept = np.flatnonzero(weight)
    if len(kept) < n:
        matrix, target, weight = matrix[kept], target[kept], weight[kept]
        if classification and np.ptp(target) == 0:
            raise ValueError("The rows of positive sample_weight hold only one class of y.")
    design = build_design(matrix, weight, bool(fit_intercept), columns.describe)
    scale = np.broadcast_to(1.0, len(columns))
    if standardize:
        centred = design if fit_intercept else build_design(matrix, weight, True, columns.describe)
        deviations = centred.deviations(weight)
        scale = np.where(deviations > 0, deviations, 1.0)
    return Dataset(design, columns, target, weight, kept, classes, scale)


def _read_target(y: Any) -> Vector:
    target = as_vector(y, "y")
    if target.any() and not 1 / SIZE_LIMIT < np.abs(target).max() < SIZE_LIMIT:
        raise ValueError(out_of_range("y"))
    return target


def _read_weight(sample_weight: Any) -> Vector:
    weight = as_vector(sample_weight, "sample_weight")
    for row in np.flatnonzero(weight < 0)[:1]:
        raise ValueError(f"sample_weight is negative ({weight[row]:g}) in row {row}.")
    if len(weight) and not weight.any():
        raise ValueError("sample_weight is zero in every row, which leaves no rows to fit.")
    return weight


def _reject_shuffled_index(arguments: dict[str, Any]) -> None:
    """Rows pair up by position. If pandas labels would pair them otherwise, either may be meant."""
    indexes = {
        name: value.index
        for name, value in arguments.items()
        if nw.dependencies.is_pandas_dataframe(value) or nw.dependencies.is_pandas_series(value)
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
