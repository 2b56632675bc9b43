"""Arrays of real numbers from user input, or an error that names the cause."""

import math
from collections.abc import Callable
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from lossreg.arrays import Matrix, Vector
from lossreg.data.spelling import is_blank

_NUMBERS = (Real, Decimal, np.bool_)
_MOST_NAMED = 200


def as_array(values: Any, what: str) -> NDArray[Any]:
    """A NumPy array of any dtype. A masked entry is an error."""
    if np.ma.is_masked(values):
        where = tuple(np.argwhere(np.ma.getmaskarray(values))[0].tolist())
        place = f"row {where[0]}" + (f", column {where[1]}" if len(where) == 2 else "")
        raise ValueError(f"{what} has a missing (masked) value in {place}.")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"The rows of {what} differ in length.") from error
    if array.dtype.kind in "US" and not isinstance(values, np.ndarray):
        return np.asarray(values, dtype=object)  # NumPy would turn [1.5, "a"] into two strings.
    return array


def as_column(values: Any, what: str) -> NDArray[Any]:
    """A one-dimensional array, from a sequence, a series or a table of one column."""
    if values is None:
        raise ValueError(f"{what} is None: it needs one value per row.")
    series = as_series(values)
    if series is not None:
        reject_nulls(series, what)
        values = series.to_numpy()
    array = as_array(values, what)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{what} must be one-dimensional, but has shape {array.shape}.")
    return array


def as_series(values: Any) -> nw.Series[Any] | None:
    """The pandas or Polars column that ``values`` is, if it is one."""
    if isinstance(values, np.ndarray):  # Asking Narwhals would dominate a small path's time.
        return None
    wrapped = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.DataFrame) and len(wrapped.columns) == 1:
        return wrapped.get_column(wrapped.columns[0])
    return wrapped if isinstance(wrapped, nw.Series) else None


def reject_nulls(series: nw.Series[Any], what: str) -> None:
    if series.null_count():
        row = int(np.argmax(series.is_null().to_numpy()))
        raise ValueError(f"{what} has a missing value (NaN or null) in row {row}.")


def as_reals(array: NDArray[Any], what: str, advice: str = "") -> NDArray[Any]:
    """The one-dimensional array with a real dtype. Numbers held as objects are converted."""
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind not in "OUST":
        raise ValueError(f"{what} has dtype {array.dtype}, which does not hold real numbers.")
    others = [(row, x) for row, x in enumerate(array.tolist()) if not isinstance(x, _NUMBERS)]
    if not others:
        return array.astype(np.float64)
    # One stray cell makes a reader take a whole column for text. That cell is the one to name.
    strays = [(row, x) for row, x in others if not _spells_a_number(x)]
    row, value = (strays or others)[0]
    if not isinstance(value, str | bytes):
        raise ValueError(f"{what} has a missing or non-numeric value ({value!r}) in row {row}.")
    if is_blank(value):
        raise ValueError(f"{what} has a missing value (a blank cell) in row {row}.")
    if 2 * len(strays) < len(array):
        advice = " Convert it to a numeric dtype."
    raise ValueError(f"{what} holds text ({value!r} in row {row}), not numbers.{advice}")


def _spells_a_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return isinstance(value, str | bytes)


def as_vector(values: Any, what: str) -> Vector:
    """A new vector of finite float64."""
    vector = as_reals(as_column(values, what), what).astype(np.float64)
    if not np.isfinite(vector).all():
        reject_non_finite(vector[:, None], lambda _: what)
    return vector


def as_matrix(values: Any, what: str) -> Matrix:
    """A dense or sparse matrix of real dtype, which may share memory with ``values``."""
    matrix = values if sp.issparse(values) else as_array(values, what)
    if matrix.shape[:1] == (0,):
        raise ValueError(f"{what} has no rows.")
    if matrix.ndim != 2:
        raise ValueError(
            f"{what} must be two-dimensional (rows by columns), but has shape {matrix.shape}. "
            f"For a single column, use {what}.reshape(-1, 1)."
        )
    if sp.issparse(matrix):
        as_reals(np.empty(0, matrix.dtype), what)
        return sp.csc_array(matrix)
    if matrix.dtype.kind in "biuf" or matrix.size == 0:
        return matrix
    advice = " In a frame, a column of text is read as levels."
    return np.column_stack(
        [as_reals(x, f"Column {j} of {what}", advice) for j, x in enumerate(matrix.T)]
    )


def reject_non_finite(matrix: Matrix, name: Callable[[int], str]) -> None:
    """Raise at a NaN or an infinity. ``name`` says what to call a column."""
    with np.errstate(over="ignore", invalid="ignore"):
        sums = np.ones(matrix.shape[0], matrix.dtype) @ matrix
    suspects = np.flatnonzero(~np.isfinite(sums)).tolist()
    for place, j in enumerate(suspects):
        column = matrix[:, [j]].toarray()[:, 0] if sp.issparse(matrix) else matrix[:, j]
        if np.isfinite(column).all():  # Only its sum has overflowed.
            continue
        row = int(np.argmin(np.isfinite(column)))
        kind = "a missing value (NaN)" if np.isnan(column[row]) else "an infinite value"
        others = [name(k).removesuffix(" of X") for k in suspects[place + 1 : _MOST_NAMED]]
        more = f" Others that are not finite: {', '.join(others)}." if others else ""
        raise ValueError(f"{name(j)} has {kind} in row {row}.{more}")


def is_number(value: Any) -> bool:
    """Whether ``value`` is a single real number, of any type."""
    if isinstance(value, np.ndarray):
        return value.ndim == 0 and value.dtype.kind in "biuf"
    return isinstance(value, _NUMBERS)


def non_negative(value: Any, what: str) -> float:
    if not is_number(value):
        raise TypeError(f"{what} must be a number, not {value!r}.")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{what} must be finite and non-negative, not {value}.")
    return float(value) + 0.0  # -0.0 becomes 0.0.


def positive(value: Any, what: str) -> float:
    if is_number(value) and not 0 < float(value) < math.inf:
        raise ValueError(f"{what} must be finite and positive, not {value}.")
    return non_negative(value, what)


def as_lambdas(values: Any) -> Vector:
    lambdas = as_vector([values] if is_number(values) else values, "lambdas")
    if len(lambdas) == 0:
        raise ValueError("lambdas is empty.")
    non_negative(lambdas.min(), "Each of lambdas")
    return lambdas
