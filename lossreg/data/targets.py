"""y in each of its forms: numbers, labels, several responses, or times with their events."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Table, Vector
from lossreg.data.design import SIZE_LIMIT, out_of_range
from lossreg.data.labels import read_labels, sorted_labels
from lossreg.data.numbers import as_array, as_column, as_vector
from lossreg.data.spelling import warn_of_look_alikes
from lossreg.data.target_kinds import ROW_BY_ROW, TargetKind, TimesToEvent
from lossreg.data.times import read_times, with_exact_ties


class Target(NamedTuple):
    y: Table  # Numbers; -1 and +1; each row's place among K classes; or several columns.
    classes: NDArray[Any] | None = None
    outputs: tuple[Hashable, ...] = ()  # Their names, if a row has several fitted values.
    kind: TargetKind = ROW_BY_ROW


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
    warn_of_look_alikes(classes.tolist(), "y")
    return Target(places.astype(np.float64), classes, tuple(classes.tolist()))


def read_responses(y: Any) -> Target:
    """One column of numbers, or several."""
    columns = columns_of(y, "y")
    if len(columns) < 2:
        return read_numbers(y)
    return Target(_in_range(_as_table(columns, "y")), None, tuple(columns))


def read_survival(y: Any) -> Target:
    """The event is the column that holds only 0 and 1. If both do, a boolean one, or the second."""
    columns = list(columns_of(y, "y").items())
    if len(columns) != 2:
        raise ValueError(
            "Cox() needs y with two columns: the time, and whether the event was seen. A "
            "record array of scikit-survival will do."
        )
    arrays = [as_column(values, f"Column {name!r} of y") for name, values in columns]
    if _likeness_to_events(arrays[0]) > _likeness_to_events(arrays[1]):
        arrays.reverse()
    time = with_exact_ties(read_times(arrays[0], "The time in y"))
    event = as_vector(arrays[1], "The event in y")
    wrong = np.flatnonzero((event != 0) & (event != 1))
    if len(wrong):
        raise ValueError(
            f"The event in y, its second column, must be 0 or 1, but is {event[wrong[0]]:g} "
            f"in row {wrong[0]}."
        )
    require_range(time >= 0, time, "Cox() needs times >= 0")
    return Target(np.column_stack([time, event]), kind=TimesToEvent())


def require_range(is_valid: Any, y: Vector, need: str) -> None:
    if not is_valid.all():
        row = int(np.argmin(is_valid))
        kind = "negative value" if y[row] < 0 else "value"
        raise ValueError(f"{need}, but y has the {kind} {y[row]:g} in row {row}.")


def columns_of(values: Any, what: str) -> dict[Hashable, Any]:
    """The columns of a frame, a record array or a matrix, by name. Anything else has none."""
    if values is None:
        return {}
    if not isinstance(values, np.ndarray):
        frame = nw.from_native(values, pass_through=True)
        if isinstance(frame, nw.DataFrame):
            return {series.name: series.to_native() for series in frame.iter_columns()}
        if nw.dependencies.is_into_series(values):
            return {}
    array = as_array(values, what)
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    return dict(enumerate(array.T)) if array.ndim == 2 else {}


def read_offset(offset: Any, n: int, outputs: tuple[Hashable, ...]) -> Table:
    """One number for each fitted value. A frame that has the outputs' names is matched by them."""
    if outputs:
        columns = columns_of(offset, "offset")
        if len(columns) != len(outputs):
            raise ValueError(f"offset needs a column for each of the {len(outputs)} outputs.")
        if set(columns) == set(outputs):
            columns = {name: columns[name] for name in outputs}
        values = _as_table(columns, "offset")
    else:
        values = as_vector(offset, "offset")
    if len(values) != n:
        raise ValueError(f"X has {n} rows, but offset has length {len(values)}.")
    return values


def _as_table(columns: dict[Hashable, Any], what: str) -> Table:
    vectors = [as_vector(each, f"Column {name!r} of {what}") for name, each in columns.items()]
    return np.column_stack(vectors)


def _likeness_to_events(column: NDArray[Any]) -> int:
    """2 for booleans, 1 for other zeros and ones, and 0 for anything else."""
    if column.dtype == bool:
        return 2
    return int(column.dtype.kind in "iufO" and np.all((column == 0) | (column == 1)))


def _in_range(y: Table) -> Table:
    size = np.abs(y).max(initial=0.0)
    if size and not 1 / SIZE_LIMIT < size < SIZE_LIMIT:
        raise ValueError(out_of_range("y"))
    return y
