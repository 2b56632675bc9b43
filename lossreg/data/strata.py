"""The columns of X that divide the rows of a Cox model into strata, and get no coefficients."""

from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import Indices, Matrix, Vector, dense, slices
from lossreg.data.columns import Columns
from lossreg.data.frames import array_as_frame, as_frame
from lossreg.data.labels import sorted_labels
from lossreg.data.numbers import as_column
from lossreg.data.spelling import tidy, warn_of_look_alikes

Label = tuple[Hashable, ...]  # A stratum's value in each of the columns.

_ENTRIES_AT_ONCE = 2**20


class Strata(NamedTuple):
    columns: tuple[Hashable, ...]
    labels: tuple[Label, ...]
    width: int | None  # The number of all columns of X, if they go by position and not by name.

    @classmethod
    def read(cls, X: Any, columns: tuple[Hashable, ...]) -> tuple["Strata", Indices]:
        """Those that X has, and the number of each row's."""
        width = None if as_frame(X) is not None else len(array_as_frame(X).names)
        labels, numbers = _labels_in(X, columns, width)
        for name, values in zip(columns, zip(*labels, strict=True), strict=True):
            warn_of_look_alikes(list(dict.fromkeys(values)), f"Column {name!r} of X")
        return cls(columns, labels, width), numbers

    def extended(self, X: Any) -> tuple["Strata", Indices]:
        """These strata and then any others that new rows have, and the number of each row's."""
        labels, places = _labels_in(X, self.columns, self.width)
        every = tuple(dict.fromkeys([*self.labels, *labels]))
        number = {label: k for k, label in enumerate(every)}
        return self._replace(labels=every), np.array([number[each] for each in labels])[places]

    def numbers_in(self, X: Any) -> Indices:
        """The number of each new row's stratum, which must be a fitted one."""
        every, numbers = self.extended(X)
        if len(every.labels) > len(self.labels):
            row = int(np.argmax(numbers >= len(self.labels)))
            pairs = zip(self.columns, every.labels[numbers[row]], strict=True)
            shown = " and ".join(f"{value!r} in column {name!r}" for name, value in pairs)
            raise ValueError(
                f"X has an unseen stratum in row {row}: {shown}. No fitted row had it, so it has "
                "no baseline hazard. predict needs none, and gives its relative risk."
            )
        return numbers

    def require_variation(
        self, X: Matrix, columns: Columns, numbers: Indices, weight: Vector
    ) -> None:
        """Raise if a column differs only between strata, where their baselines absorb it."""
        rows = np.flatnonzero(weight)
        rows = rows[np.argsort(numbers[rows], kind="stable")]
        within = np.flatnonzero(np.diff(numbers[rows]) == 0)
        for part in slices(X.shape[1], _ENTRIES_AT_ONCE // (len(rows) + 1)):
            block = X[:, part][rows]
            changes = block[1:] != block[:-1]
            is_absorbed = (changes.sum(axis=0) > 0) & (changes[within].sum(axis=0) == 0)
            if is_absorbed.any():
                name = columns.describe(part.start + int(np.argmax(is_absorbed)))
                raise ValueError(
                    f"{name} is constant within the strata of {list(self.columns)}, so their "
                    "baseline hazards absorb it, and its coefficient has no effect. Drop it."
                )


def _labels_in(
    X: Any, columns: tuple[Hashable, ...], width: int | None
) -> tuple[tuple[Label, ...], Indices]:
    levels = []
    places = []
    for name, column in zip(columns, _values_in(X, columns, width), strict=True):
        what = f"Column {name!r} of X"
        distinct, place = sorted_labels(as_column(column, what), what)
        if len(place) == 0:
            raise ValueError("X has no rows.")
        if distinct.dtype.kind in "mM":  # Nanoseconds would become integers.
            distinct = distinct.astype(f"{distinct.dtype.kind}8[us]")
        values = [tidy(each) if isinstance(each, str) else each for each in distinct.tolist()]
        first = {value: k for k, value in reversed(list(enumerate(values)))}
        levels.append(values)
        places.append(np.array([first[value] for value in values])[place])
    numbers = np.zeros(len(places[0]), np.intp)
    for place in places:
        keys = numbers * (place.max() + 1) + place
        _, examples, numbers = np.unique(keys, return_index=True, return_inverse=True)
    by_column = (
        [values[k] for k in place[examples].tolist()]
        for values, place in zip(levels, places, strict=True)
    )
    return tuple(zip(*by_column, strict=True)), numbers


def _values_in(X: Any, columns: Sequence[Any], width: int | None) -> list[Any]:
    frame = as_frame(X)
    if width is None:
        if frame is None:
            raise ValueError(f"X must be a frame that has the strata's columns, {list(columns)}.")
        missing = [name for name in columns if name not in frame.names]
        if missing:
            raise ValueError(f"X is missing column {missing[0]!r}, which strata names.")
        return [frame.series(name) for name in columns]
    unknown = [j for j in columns if not (isinstance(j, Integral) and 0 <= int(j) < width)]
    if unknown:
        raise ValueError(
            f"Unknown column {unknown[0]!r} in strata: X has no column names, only the positions "
            f"0 to {width - 1}."
        )
    frame = array_as_frame(X) if frame is None else frame
    if len(frame.names) != width:
        raise ValueError(f"X has {len(frame.names)} columns, but the model was fitted on {width}.")
    return list(dense(frame.block([frame.names[j] for j in columns])).T)
