"""The order of a Dask input's rows, which is not fixed.

After a shuffle, it depends on which columns are asked for and on which task ends first. So rows
pair up by position only within one computation, and only if they come from the same shuffles.
"""

import hashlib
import re
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import Indices, Matrix, Table, Vector, dense, row_chunks
from lossreg.data.sample import pandas_indexes

# The names of the tasks in which Dask gathers rows from several partitions.
_SHUFFLE = re.compile(r"(disk|task|simple)shuffle|shuffle-barrier|broadcastjoin")
_EXACT_PRIME = 2**53 - 111  # The largest prime that a float holds exactly.
_ROUNDING = 1e-10  # A recomputed column, such as one less its mean, may differ by rounding.

CHANGED_ROWS = (
    "The block has other rows than in an earlier pass, as happens where sample(), repartition() "
    "or a choice among duplicates follows a shuffle. Fix the rows first: call persist() on the "
    "frame, or write it to Parquet and read it back."
)


def shuffles(graph: Mapping[Any, Any]) -> set[str]:
    """The shuffles that computing this graph would run. One that is persisted has no inputs."""
    from dask.core import get_dependencies

    graph = dict(graph)
    found = set()
    for key in graph:
        name = str(key[0] if isinstance(key, tuple) else key)
        if name not in found and _SHUFFLE.search(name) and len(get_dependencies(graph, key)) > 1:
            found.add(name)
    return found


def cannot_pair(name: str) -> ValueError:
    return ValueError(
        f"The rows of X and {name} cannot be paired. They do not come from the same Dask shuffle "
        "(merge, drop_duplicates, shuffle, sort_values, set_index or groupby), and a shuffle does "
        "not fix the order of its rows. Pass columns of one Dask frame, as in frame[names] and "
        "frame['y'], without compute() or to_dask_array(). Or call persist() on the frame first, "
        "and take all arguments from that."
    )


def index_differences(arguments: dict[str, Any]) -> dict[tuple[str, str], int]:
    """For each pandas index that differs from the first, how much their labels' hashes differ.

    Where the differences of all blocks sum to 0, the labels are the same but their order is not.
    """
    indexes = pandas_indexes(arguments)
    if not indexes:
        return {}
    first, *others = indexes
    return {
        (first, name): _label_sum(indexes[first]) - _label_sum(indexes[name])
        for name in others
        if not indexes[name].equals(indexes[first])
    }


def require_same_order(differences: dict[tuple[str, str], int]) -> None:
    for (first, name), difference in differences.items():
        if difference % 2**64 == 0:
            raise ValueError(
                f"{first} and {name} have the same index labels in different orders. Note that "
                "dask.dataframe.from_pandas sorts by the index, unless it is given sort=False. "
                "Pass columns of one Dask frame."
            )


class RowOrder(NamedTuple):
    """How to put a block's rows back in the order that they had in an earlier pass.

    Rows are known by their ``row_keys``. Rows with equal keys are alike in all that is read of
    them, so it does not matter which of them takes which place.
    """

    height: int
    digest: int  # Of the keys, in that order.
    by_key: Indices | None  # The rows, sorted by their keys. None if they may not move.
    checksums: Vector  # Of each key, over the sorted rows.

    @classmethod
    def of(cls, keys: Table, may_move: bool) -> "RowOrder":
        by_key = None
        if may_move and keys.size:
            by_key = np.lexsort(keys[::-1]).astype(np.min_scalar_type(keys.shape[1]))
        in_order = keys if by_key is None else keys[:, by_key]
        checksums = in_order @ (2 + np.cos(np.arange(keys.shape[1])))
        return cls(keys.shape[1], zlib.crc32(keys.tobytes()), by_key, checksums)

    def require_height(self, height: int) -> None:
        if height != self.height:
            raise ValueError(CHANGED_ROWS)

    def restoring(self, keys: Table) -> Indices | None:
        """For each earlier row, its place among the rows with these keys. None if none moved."""
        self.require_height(keys.shape[1])
        if zlib.crc32(keys.tobytes()) == self.digest:
            return None
        now = RowOrder.of(keys, may_move=self.by_key is not None)
        if np.any(np.abs(now.checksums - self.checksums) > _ROUNDING * np.abs(keys).sum(axis=1)):
            raise ValueError(CHANGED_ROWS)
        if self.by_key is None or now.by_key is None:
            return None
        places = np.empty(self.height, np.intp)
        places[self.by_key] = now.by_key
        return places


def row_keys(height: int, columns: list[Any], X: Matrix | None = None) -> Table:
    """A row of keys for each of the columns, and one for all of X."""
    keys = [_as_keys(each) for column in columns for each in np.atleast_2d(np.asarray(column).T)]
    if X is not None:
        keys.append(_projection(X))
    return np.array(keys).reshape(len(keys), height)


def _as_keys(values: np.ndarray) -> Vector:
    if values.dtype.kind in "iu" and values.itemsize == 8:
        return np.fmod(values, _EXACT_PRIME).astype(np.float64)
    if values.dtype.kind in "biuf":
        return values.astype(np.float64)
    labels = values.tolist()
    hashes = {label: _hash(label) for label in set(labels)}
    return np.array([hashes[label] for label in labels], np.float64)


def _hash(label: Any) -> int:
    """The same in every process, which Python's own is not."""
    return int.from_bytes(hashlib.blake2b(repr(label).encode(), digest_size=6).digest())


def _projection(X: Matrix) -> Vector:
    """The rows along a direction in which each column counts, whatever its mean and scale."""
    low = dense(X.min(axis=0)).astype(np.float64).ravel()
    high = dense(X.max(axis=0)).astype(np.float64).ravel()
    direction = np.random.default_rng(0).uniform(1, 2, len(low))
    direction /= np.where(high > low, high - low, np.inf)
    if not isinstance(X, np.ndarray):
        return X @ direction
    return np.concatenate([(X[rows] - low) @ direction for rows in row_chunks(X, len(low))])


def _label_sum(index: Any) -> int:
    from pandas.util import hash_pandas_object

    return int(hash_pandas_object(index).to_numpy().sum())
