"""Two labels of any kind as -1 and +1."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Indices, Vector
from lossreg.data.numbers import as_column, as_series, is_number, reject_non_finite


def read_labels(y: Any) -> tuple[Vector, NDArray[Any]]:
    """The signs, and the two classes.

    The class that sorts last, or comes last in an ordered categorical, is +1.
    """
    labels = as_column(y, "y")
    classes, places = sorted_labels(labels, "y")
    if len(classes) != 2:
        shown = ", ".join(map(repr, classes[:5].tolist())) + (", ..." if len(classes) > 5 else "")
        count = "one class" if len(classes) == 1 else f"{len(classes)} classes"
        is_share = (
            classes.dtype.kind == "f"
            and np.any(classes % 1)
            and classes[0] >= 0
            and classes[-1] <= 1
        )
        advice = " For shares, use Binomial()." if is_share else " For more, use Multinomial()."
        raise ValueError(
            f"A classification loss needs two classes, but y has {count}: {shown}."
            + advice * bool(len(classes) > 2 or is_share)
        )
    signs, order = 2.0 * places - 1, _declared_order(y)
    if order and order.index(classes[0]) > order.index(classes[1]):
        return -signs, classes[::-1].copy()
    return signs, classes


def sorted_labels(labels: NDArray[Any], what: str) -> tuple[NDArray[Any], Indices]:
    """The distinct labels, and each row's place among them."""
    _reject_missing(labels, what)
    try:
        distinct = np.unique(labels)
    except TypeError as error:
        kinds = " and ".join(sorted({type(label).__name__ for label in labels}))
        raise ValueError(f"{what} mixes labels of type {kinds}, which cannot be sorted.") from error
    return distinct, np.searchsorted(distinct, labels)


def _declared_order(y: Any) -> list[Any]:
    if (series := as_series(y)) is not None:
        return list(series.dtype.categories) if isinstance(series.dtype, nw.Enum) else []
    return list(y.categories) if getattr(y, "ordered", False) else []  # A pandas Categorical.


def _reject_missing(labels: NDArray[Any], what: str) -> None:
    if labels.dtype.kind == "f":
        reject_non_finite(labels[:, None], lambda _: what)
    elif labels.dtype.kind == "O":
        for row, label in enumerate(labels):
            if label is None or (is_number(label) and label != label):
                raise ValueError(f"{what} has a missing value ({label!r}) in row {row}.")


def read_signs(y: Any) -> Vector:
    """Like ``read_labels``, but -1 and +1 stay as they are, even if only one of them occurs."""
    labels = as_column(y, "y")
    is_signed = labels.dtype.kind in "if" and np.all(np.abs(labels) == 1)
    return labels.astype(np.float64) if is_signed else read_labels(y)[0]
