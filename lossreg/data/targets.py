"""y in each of its forms: numbers, labels, several responses, or times with their events."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Table, Vector
from lossreg.data.design import SIZE_LIMIT, out_of_range
from lossreg.data.labels import read_labels, sorted_labels
from lossreg.data.numbers import as_array, as_column, as_vector


class Target(NamedTuple):
    y: Table  # Numbers; -1 and +1; each row's place among K classes; or several columns.
    classes: NDArray[Any] | None = None
    outputs: tuple[Hashable, ...] = ()  # Their names, if a row has several fitted values.
    is_survival: bool = False  # If so, y holds the times and the events.


def read_numbers(y: Any) -> Target:
    return Target(_in_range(as_vector(y, "y")))


def read_two_classes(y: Any) -> Target:
    return Target(*read_labels(y))


def read_classes(y: Any) -> Target:
    classes, places = sorted_labels(as_column(y, "y"), "y")
    if len(classes) < 2:
        raise ValueError(
            f"Multinomial() needs several classes, but y has one class: {classes.tolist()[0]!r}."
        )
    if classes.dtype.kind == "f" and np.any(classes % 1) and 2 * len(classes) > len(places):
        raise ValueError(
            "Multinomial() needs labels, but y looks continuous. Use a regression loss."
        )
    return Target(places.astype(np.float64), classes, tuple(classes.tolist()))


def read_responses(y: Any) -> Target:
    """One column of numbers, or several."""
    if len(columns := columns_of(y, "y")) < 2:
        return read_numbers(y)
    return Target(_in_range(as_table(y, "y")), None, tuple(columns))


def read_survival(y: Any) -> Target:
    columns = columns_of(y, "y")
    if len(columns) != 2:
        raise ValueError(
            "Cox() needs y with two columns: the time, and then whether the event was seen. A "
            "record array of scikit-survival will do."
        )
    time, event = columns.values()
    if as_column(time, "y").dtype == bool:  # A record array has the event first.
        time, event = event, time
    time, event = as_vector(time, "The time in y"), as_vector(event, "The event in y")
    for row in np.flatnonzero((event != 0) & (event != 1))[:1]:
        raise ValueError(
            f"The event in y, its second column, must be 0 or 1, but is {event[row]:g} "
            f"in row {row}."
        )
    require_range(time >= 0, time, "Cox() needs times >= 0")
    return Target(np.column_stack([time, event]), is_survival=True)


def require_range(is_valid: Any, y: Vector, need: str) -> None:
    for row in np.flatnonzero(~is_valid)[:1]:
        kind = "negative value" if y[row] < 0 else "value"
        raise ValueError(f"{need}, but y has the {kind} {y[row]:g} in row {row}.")


def columns_of(values: Any, what: str) -> dict[Hashable, Any]:
    """The columns of a frame, a record array or a matrix, by name. Anything else has none."""
    if values is None:
        return {}
    if not isinstance(values, np.ndarray):
        if isinstance(frame := nw.from_native(values, pass_through=True), nw.DataFrame):
            return {series.name: series.to_native() for series in frame.iter_columns()}
        if nw.dependencies.is_into_series(values):
            return {}
    array = as_array(values, what)
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    return dict(enumerate(array.T)) if array.ndim == 2 else {}


def as_table(values: Any, what: str) -> Table:
    columns = columns_of(values, what).items()
    return np.column_stack(
        [as_vector(each, f"Column {name!r} of {what}") for name, each in columns]
    )


def read_offset(offset: Any, n: int, outputs: tuple[Hashable, ...]) -> Table:
    """One number for each fitted value. A frame that has the outputs' names is matched by them."""
    columns = columns_of(offset, "offset") if outputs else {}
    if outputs and len(columns) != len(outputs):
        raise ValueError(f"offset needs a column for each of the {len(outputs)} outputs.")
    values = as_table(offset, "offset") if outputs else as_vector(offset, "offset")
    if len(values) != n:
        raise ValueError(f"X has {n} rows, but offset has length {len(values)}.")
    is_named = outputs and set(columns) == set(outputs)
    return values[:, [list(columns).index(name) for name in outputs]] if is_named else values


def _in_range(y: Table) -> Table:
    if (size := np.abs(y).max(initial=0.0)) and not 1 / SIZE_LIMIT < size < SIZE_LIMIT:
        raise ValueError(out_of_range("y"))
    return y
