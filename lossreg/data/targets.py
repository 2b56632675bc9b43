"""y in each of its forms: numbers, labels, several responses, or times with their events."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Indices, Table, Vector
from lossreg.data.design import SIZE_LIMIT, out_of_range
from lossreg.data.labels import read_labels, sorted_labels
from lossreg.data.levels import declared_order
from lossreg.data.numbers import as_array, as_column, as_series, as_vector
from lossreg.data.spelling import warn_of_look_alikes
from lossreg.data.strata import Strata
from lossreg.data.target_kinds import (
    ROW_BY_ROW,
    OrderedLevels,
    Shares,
    TargetKind,
    TimesToEvent,
    WeightedShares,
)
from lossreg.data.times import EVENT, START, STOP, STRATUM, read_times, with_exact_ties


class Target(NamedTuple):
    y: Table  # Numbers; -1 and +1; each row's place among K classes; or several columns.
    classes: NDArray[Any] | None = None
    outputs: tuple[Hashable, ...] = ()  # Their names, if a row has several fitted values.
    kind: TargetKind = ROW_BY_ROW
    trials: Vector | None = None  # For shares. They multiply the rows' weights.

    def weighted(self, weight: Vector) -> tuple[Vector, TargetKind]:
        """From the sample weights, the rows' weights and the kind that the target has with them."""
        if self.trials is None:
            return weight, self.kind
        is_plain = np.isin(weight, (0, 1)).all()
        return weight * self.trials, self.kind if is_plain else WeightedShares()

    def within(self, strata: Strata, numbers: Indices) -> "Target":
        """Times to an event, where each row is in the stratum of that number."""
        if len(numbers) != len(self.y):
            raise ValueError(f"X has {len(numbers)} rows, but y has length {len(self.y)}.")
        y = self.y.copy()
        y[:, STRATUM] = numbers
        return self._replace(y=y, kind=TimesToEvent(strata))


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
    _reject_continuous(classes, len(places), "Multinomial()")
    warn_of_look_alikes(classes.tolist(), "y")
    return Target(places.astype(np.float64), classes, tuple(classes.tolist()))


def read_responses(y: Any) -> Target:
    """One column of numbers, or several."""
    columns = columns_of(y, "y")
    if len(columns) < 2:
        return read_numbers(y)
    return Target(_in_range(_as_table(columns, "y")), None, tuple(columns))


def read_ordered(y: Any) -> Target:
    """The levels that have rows, in their declared order or else in that of their values."""
    classes, places = sorted_labels(as_column(y, "y"), "y")
    labels = classes.tolist()
    if len(classes) < 2:
        raise ValueError(f"Ordinal() needs several levels, but y has one class: {labels[0]!r}.")
    series = as_series(y)
    declared = declared_order(y if series is None else series)
    if declared is not None:
        order = np.argsort([declared.index(label) for label in classes])
        classes, places = classes[order], np.argsort(order)[places]
    elif isinstance(labels[0], str | bytes):
        raise ValueError(
            f"Ordinal() needs labels with an order, but y holds text, such as "
            f"{labels[places[0]]!r} in row 0. Declare the order, as in pandas.Categorical(y, "
            "levels, ordered=True) or with a polars.Enum, or number the levels."
        )
    _reject_continuous(classes, len(places), "Ordinal()")
    return Target(places.astype(np.float64), classes, kind=OrderedLevels())


def read_shares(y: Any) -> Target:
    """Shares, or two columns: the numbers of successes and of failures."""
    columns = columns_of(y, "y")
    if len(columns) < 2:
        target = read_numbers(y)
        need = (
            "Binomial() needs shares from 0 to 1, with the trials as sample_weight, or two "
            "columns: successes and failures"
        )
        require_range((target.y >= 0) & (target.y <= 1), target.y, need)
        return target
    if len(columns) > 2:
        raise ValueError(
            f"Binomial() needs shares, or two columns of successes and failures, but y has "
            f"{len(columns)} columns."
        )
    successes, failures = _as_table(columns, "y").T
    require_range(successes >= 0, successes, "Binomial() needs successes >= 0")
    require_range(failures >= 0, failures, "Binomial() needs failures >= 0")
    trials = successes + failures
    if not trials.any():
        raise ValueError("y has no successes and no failures in any row.")
    return Target(successes / np.where(trials > 0, trials, 1.0), kind=Shares(), trials=trials)


def read_survival(y: Any) -> Target:
    """The event is the column of only 0 and 1. Of several, a boolean one, or else the last."""
    columns = columns_of(y, "y")
    if len(columns) not in (2, 3):
        raise ValueError(
            "Cox() needs y with two columns: the time, and whether the event was seen. A "
            "record array of scikit-survival will do. With three, they are start, stop and event."
        )
    arrays = [as_column(values, f"Column {name!r} of y") for name, values in columns.items()]
    place = max(reversed(range(len(arrays))), key=lambda k: _likeness_to_events(arrays[k]))
    event = as_vector(arrays.pop(place), "The event in y")
    wrong = np.flatnonzero((event != 0) & (event != 1))
    if len(wrong):
        position = "second" if len(arrays) == 1 else "third"
        raise ValueError(
            f"The event in y, its {position} column, must be 0 or 1, but is {event[wrong[0]]:g} "
            f"in row {wrong[0]}."
        )
    table = np.zeros((len(event), STRATUM + 1))
    table[:, EVENT] = event
    if len(arrays) == 1:
        table[:, STOP] = with_exact_ties(read_times(arrays[0], "The time in y"))
        table[:, START] = -1.0  # So a row is at risk at time 0.
        require_range(table[:, STOP] >= 0, table[:, STOP], "Cox() needs times >= 0")
    else:
        table[:, START], table[:, STOP] = _read_intervals(*arrays)
    return Target(table, kind=TimesToEvent())


def _read_intervals(starts: NDArray[Any], stops: NDArray[Any]) -> tuple[Vector, Vector]:
    times = np.append(read_times(starts, "The start in y"), read_times(stops, "The stop in y"))
    start, stop = with_exact_ties(times).reshape(2, -1)
    wrong = np.flatnonzero(stop <= start)
    if len(wrong):
        row = wrong[0]
        relation = "before" if stop[row] < start[row] else "equal to"
        raise ValueError(
            f"Cox() needs each stop to be after its start, but in row {row} of y the stop "
            f"{stop[row]:g} is {relation} the start {start[row]:g}. The columns are start, stop "
            "and event."
        )
    return start, stop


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


def read_offset(
    offset: Any, n: int, outputs: tuple[Hashable, ...], is_shared: bool = False
) -> Table:
    """One number for each fitted value. A frame that has the outputs' names is matched by them.

    If it ``is_shared``, one column serves all outputs.
    """
    if outputs and is_shared:
        values = np.tile(as_vector(offset, "offset")[:, None], len(outputs))
    elif outputs:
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


def _reject_continuous(classes: NDArray[Any], n: int, loss: str) -> None:
    if classes.dtype.kind == "f" and np.any(classes % 1) and 2 * len(classes) > n:
        raise ValueError(f"{loss} needs labels, but y looks continuous. Use a regression loss.")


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
