"""The columns of the model, from the values of the columns of X."""

from collections.abc import Hashable, Iterable
from functools import cache, reduce

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from lossreg.arrays import Matrix, dense
from lossreg.data.columns import Columns
from lossreg.data.expansion import Entries
from lossreg.data.matching import MISSING
from lossreg.data.values import Values

# An expansion is sparse if at most this share is filled. Above it, least squares is faster dense.
_SPARSE_SHARE = 1 / 16


def encode(values: Values, columns: Columns, unseen: str) -> Matrix:
    """It is sparse if X is, or if an expansion leaves it mostly empty."""
    expansion = columns.expansion
    if not (expansion or columns.levels) and len(values.place) == len(columns):
        return values.block
    changed = {*expansion.bases, *values.gaps, *columns.groups}
    copied = [name for name in columns.sources if name in values.place and name not in changed]
    block = values.block
    if len(copied) < len(values.place) or expansion.products:
        block = block[:, [values.place[name] for name in copied]]
    places = np.array([columns.position[name] for name in copied], np.intp)

    def own_entries(name: Hashable) -> Entries:
        if name not in columns.levels:
            return column_entries(columns, name, values.numbers(name))
        if name in values.gaps and not expansion.has_indicator(name) and unseen == "error":
            raise ValueError(
                f"Column {name!r} of X has a missing value in row {values.gaps[name][0]}, which is "
                "an unseen level: no fitted row lacked one. With unseen='baseline', it is "
                "predicted as the first level."
            )
        return column_entries(columns, name, values.codes(name, columns.levels[name], unseen))

    if expansion.products:
        own_entries = cache(own_entries)
    is_copied = set(copied)
    starts = (np.cumsum(columns.widths) - columns.widths).tolist()
    terms = (
        (start, reduce(Entries.times, map(own_entries, columns.parents(name))))
        for name, start in zip(columns.sources, starts, strict=True)
        if name not in is_copied
    )
    shape = values.n, len(columns)
    if sp.issparse(block) or _is_mostly_empty(columns):
        return _as_sparse(shape, block, places, terms)
    matrix = np.zeros(shape, order="F")
    matrix[:, places] = dense(block)
    rows = np.arange(values.n)
    for start, entries in terms:
        for own_places, numbers in zip(entries.places.T, entries.values.T, strict=True):
            matrix[rows, start + own_places] += numbers
    return matrix


def column_entries(columns: Columns, name: Hashable, x: NDArray[np.number]) -> Entries:
    """For one column of X. ``x`` has the codes of its levels, or its numbers with NaN for none."""
    expansion = columns.expansion
    if name in columns.levels:
        is_missing = x == MISSING
        entries = Entries.of_codes(x, len(columns.levels[name].declared) - 1)  # type: ignore[arg-type]
    else:
        is_missing = np.isnan(x)
        if name in expansion.fills:
            x = np.where(is_missing, expansion.fills[name].value or 0.0, x)
        numbers = np.asarray(x, np.float64)
        basis = expansion.bases.get(name)
        entries = Entries.of_numbers(numbers) if basis is None else basis.encode(numbers)
    if expansion.has_indicator(name):
        return entries.beside(Entries.of_numbers(is_missing.astype(np.float64)))
    return entries


def _is_mostly_empty(columns: Columns) -> bool:
    if not columns.expansion:
        return False
    return sum(map(columns.entries_per_row, columns.sources)) <= _SPARSE_SHARE * len(columns)


def _as_sparse(
    shape: tuple[int, int],
    block: Matrix,
    places: NDArray[np.intp],
    terms: Iterable[tuple[int, Entries]],
) -> Matrix:
    copied = sp.coo_array(block)
    numbers = [copied.data]
    rows = [copied.row]
    columns = [places[copied.col]]
    for start, entries in terms:
        stored = np.nonzero(entries.values)
        numbers.append(entries.values[stored])
        rows.append(stored[0])
        columns.append(start + entries.places[stored])
    coordinates = np.concatenate(rows), np.concatenate(columns)
    matrix = sp.csc_array((np.concatenate(numbers), coordinates), shape=shape)
    matrix.eliminate_zeros()
    return matrix
