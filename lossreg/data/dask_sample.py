"""A sample whose X is a Dask collection, and the first passes over it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import Indices, Vector
from lossreg.data.blocks import FAN_IN, Blocks, row_ranges
from lossreg.data.columns import Columns
from lossreg.data.dataset import Dataset, Preparation
from lossreg.data.lazy import FITTED_COLUMNS, LazySample, OrderedBlocks
from lossreg.data.numbers import reject_non_finite
from lossreg.data.reduction import Parts
from lossreg.data.row_order import RowOrder, row_keys
from lossreg.data.sample import Sample, read_rows, read_sample, require_weight
from lossreg.data.targets import Target, read_numbers
from lossreg.memory import require_memory


class Demands(NamedTuple):
    """What an objective asks of its data."""

    objective: object  # For messages.
    read_target: Callable[[Any], Target]
    is_classifier: bool
    is_least_squares: bool
    why_all_rows: Callable[[], str | None]  # Why passes over blocks of rows cannot solve it.
    strata_columns: tuple[Hashable, ...] = ()


class HeldRows(NamedTuple):
    """What this process holds of each row, in the order of one pass."""

    sample: Sample  # It has no columns.
    columns: dict[str, Any]  # The arguments that it was read from, and any groups or fold labels.
    orders: list[RowOrder]
    key_names: list[str]  # The columns by which the ``orders`` know the rows.


@dataclass(frozen=True, eq=False)
class DaskSample:
    """A sample that is not read yet, so that what cannot be done is refused before any pass.

    Least squares reduces it to a few equivalent rows. Any other loss reads X at every step.
    """

    X: Any
    columns: dict[str, Any]  # y, and any other argument that has an entry for each row.
    demands: Demands

    def with_columns(self, **columns: Any) -> "DaskSample":
        given = {name: value for name, value in columns.items() if value is not None}
        return replace(self, columns=self.columns | given)

    @cached_property
    def blocks(self) -> Blocks:
        reason = None if self.demands.is_least_squares else self.demands.why_all_rows()
        if reason:
            raise ValueError(
                f"X is a Dask collection, which {self.demands.objective!r} cannot take: {reason}. "
                "If the data fit in memory, pass X.compute()."
            )
        _require_known_categories(self.X)
        return Blocks.of(self.X, self.columns)

    def prepared(self, preparation: Preparation) -> Dataset:
        if self.demands.is_least_squares:
            return preparation(self.in_memory())
        return self.lazily(self.hold_rows()).dataset(preparation)

    def require_in_memory(self, what: str) -> None:
        if not self.demands.is_least_squares:
            raise ValueError(
                f"{what} needs all rows of {self.demands.objective!r} in memory, but X is a Dask "
                "collection. Pass X.compute(), or leave it out."
            )

    def in_memory(self) -> Sample:
        if not self.demands.is_least_squares:
            raise ValueError(
                "X is a Dask collection, on which a subset search takes only Squared(), not "
                f"{self.demands.objective!r}. If the data fit in memory, pass X.compute()."
            )
        return self.reduced().merged()

    def with_own_rows(self, what: str) -> Sample:
        raise ValueError(
            f"{what} needs the rows, which a Dask input does not keep. Pass X.compute()."
        )

    def hold_rows(self, needs_y: bool = True) -> HeldRows:
        """Read everything but X. Unless y is needed, it is left in its blocks with the offset."""
        names = [name for name in self.columns if needs_y or name not in ("y", "offset")]
        gathered, orders = self.blocks.gather(names)
        columns = {name: self.columns[name] for name in names} | gathered
        n = sum(order.height for order in orders)
        if n == 0:
            raise ValueError("X has no rows.")
        read = read_numbers if self.demands.is_least_squares else self.demands.read_target
        target = read(columns["y"] if needs_y else np.zeros(n))
        sample = read_rows(
            np.empty((n, 0)),
            Columns(()),
            target,
            columns.get("sample_weight"),
            columns.get("offset"),
        )
        require_weight(sample.weight)
        return HeldRows(sample, columns, orders, list(gathered))

    def reduced(self, held: HeldRows | None = None, parts: list[Indices] | None = None) -> Parts:
        """One pass, for the cross products of X and y: of all rows, or of each of these parts."""
        return replace(self._summarize(held, parts).parts, has_offset="offset" in self.columns)

    def lazily(self, held: HeldRows, parts: list[Indices] | None = None) -> LazySample:
        """The first pass of many, for the cross products of X."""
        found = self._summarize(held, parts)
        blocks = OrderedBlocks(self.blocks.only(FITTED_COLUMNS), found.orders)
        examples = np.array([part[0] for part in parts or []], np.intp)
        rows = replace(held.sample, columns=found.parts.columns)
        return LazySample(blocks, rows, found.parts, examples)

    def _summarize(self, held: HeldRows | None, parts: list[Indices] | None) -> "_Summarized":
        blocks = self.blocks
        width = self.X.shape[1]
        require_memory(
            8.0 * (FAN_IN + 1) * width**2 * (len(parts) if parts else 1),
            f"Reducing a Dask input of {width:,} columns",
            "Dask suits tall data. Pass wide data as an array or a sparse matrix.",
        )
        if held is None:
            tasks = [_summarize_block] * len(blocks.X)
        else:
            tasks = self._labelled_tasks(held, parts or [])
        found = blocks.reduce(tasks, _merged)
        if not found.parts.summaries:
            raise ValueError("X has no rows.")
        found.parts.columns.warn_of_levels()
        return found

    def _labelled_tasks(self, held: HeldRows, parts: list[Indices]) -> list[Any]:
        labels = np.zeros(len(held.sample.y), np.min_scalar_type(len(parts)))
        for k, part in enumerate(parts):
            labels[part] = k
        ranges = row_ranges([order.height for order in held.orders])
        blocks = zip(held.orders, ranges, strict=True)
        if self.demands.is_least_squares:
            return [
                partial(_summarize_parts, _Earlier(held.key_names, order, labels[rows]))
                for order, rows in blocks
            ]
        later_names = list(self.blocks.only(FITTED_COLUMNS).lazy)
        return [
            partial(
                _summarize_features,
                _Earlier(held.key_names, order, labels[rows]),
                held.sample.weight[rows],
                later_names,
                not self.blocks.held,
            )
            for order, rows in blocks
        ]


@dataclass(frozen=True, eq=False)
class _Summarized:
    parts: Parts
    orders: list[RowOrder]  # Of each block, for later passes.


class _Earlier(NamedTuple):
    """A block as an earlier pass found it, with the part that each row was then dealt to."""

    key_names: list[str]
    order: RowOrder
    labels: Indices

    def places(self, block: Any, columns: dict[str, Any]) -> Indices | None:
        keys = row_keys(block.shape[0], [columns[name] for name in self.key_names])
        return self.order.restoring(keys)


def _summarize_parts(earlier: _Earlier, block: Any, columns: dict[str, Any]) -> _Summarized:
    places = earlier.places(block, columns)
    if block.shape[0] == 0:
        return _Summarized(Parts({}), [])
    sample = _read_block(block, columns)
    return _Summarized(
        Parts.of(sample if places is None else sample.take(places), earlier.labels), []
    )


def _summarize_features(
    earlier: _Earlier,
    weight: Vector,
    later_names: list[str],
    may_move: bool,
    block: Any,
    columns: dict[str, Any],
) -> _Summarized:
    """X alone. Later passes know the rows by X and by the columns ``later_names``."""
    places = earlier.places(block, columns)
    height = block.shape[0]
    if height == 0:
        return _Summarized(Parts({}), [earlier.order])
    sample = _read_block(block, {"y": np.zeros(height)})
    keys = row_keys(height, [columns[name] for name in later_names], sample.matrix)
    if places is not None:
        sample = sample.take(places)
        keys = keys[:, places]
    parts = Parts.of(replace(sample, weight=weight), earlier.labels)
    return _Summarized(parts, [RowOrder.of(keys, may_move)])


def _summarize_block(block: Any, columns: dict[str, Any]) -> _Summarized:
    return _Summarized(Parts.of(_read_block(block, columns)) if block.shape[0] else Parts({}), [])


def _read_block(block: Any, columns: dict[str, Any]) -> Sample:
    given = columns["y"], columns.get("sample_weight"), columns.get("offset")
    sample = read_sample(block, *given, read_numbers)
    reject_non_finite(sample.matrix, sample.columns.describe)
    return sample.net()


def _merged(found: list[_Summarized]) -> _Summarized:
    orders = [order for each in found for order in each.orders]
    return _Summarized(Parts.union([each.parts for each in found]), orders)


def _require_known_categories(X: Any) -> None:
    for name, dtype in getattr(X, "dtypes", {}).items():
        if dtype == "category" and not X[name].cat.known:
            raise ValueError(
                f"Column {name!r} of X has unknown categories, which may differ between its "
                "partitions. Find them first, with X.categorize()."
            )
