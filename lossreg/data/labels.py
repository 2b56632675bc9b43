"""Two labels of any kind as -1 and +1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Indices, Vector
from lossreg.data.levels import declared_order
from lossreg.data.numbers import as_column, as_series, is_number, reject_non_finite
from lossreg.data.spelling import is_blank, warn_of_look_alikes

_MOST_NAMED = 5


def read_labels(y: Any) -> tuple[Vector, NDArray[Any]]:
    """The signs, and the two classes.

    The class that sorts last, or comes last in an ordered categorical, is +1.
    """
    classes, places = sorted_labels(as_column(y, "y"), "y")
    if len(classes) != 2:
        raise ValueError(_not_two_classes(classes))
    warn_of_look_alikes(classes.tolist(), "y")
    signs = 2.0 * places - 1
    series = as_series(y)
    order = declared_order(y if series is None else series)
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
    places = np.searchsorted(distinct, labels)
    if distinct.dtype.kind in "OUT":
        for place, label in enumerate(distinct.tolist()):
            if is_blank(label):
                row = np.argmax(places == place)
                raise ValueError(f"{what} has a missing value (a blank cell) in row {row}.")
    return distinct, places


def _not_two_classes(classes: NDArray[Any]) -> str:
    shown = ", ".join(map(repr, classes[:_MOST_NAMED].tolist()))
    if len(classes) > _MOST_NAMED:
        shown += ", ..."
    count = "one class" if len(classes) == 1 else f"{len(classes)} classes"
    message = f"A classification loss needs two classes, but y has {count}: {shown}."
    has_fractions = classes.dtype.kind == "f" and np.any(classes % 1)
    if has_fractions and classes[0] >= 0 and classes[-1] <= 1:
        return f"{message} For shares, use Binomial()."
    if len(classes) > 2:
        return f"{message} For more, use Multinomial()."
    return message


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
