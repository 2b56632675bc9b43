"""The data as solvers see them."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from lossreg.arrays import Indices, Matrix, Table, Vector, dense
from lossreg.data.columns import Columns
from lossreg.data.design import Design, build_design
from lossreg.data.outputs import OutputColumns, OutputDesign
from lossreg.data.sample import NO_DASK, Sample, Tally, require_weight
from lossreg.data.target_kinds import TargetKind


@dataclass(frozen=True, eq=False)
class Dataset:
    """Validated data, without its rows of weight zero. It shares no memory with the user's."""

    design: Design
    columns: Columns
    y: Vector  # As in a ``Target``.
    weight: Vector
    rows: Indices  # The position of each row in the user's X.
    classes: NDArray[Any] | None
    penalty_scale: Vector  # Penalties apply to ``penalty_scale * coef``.
    y_origin: float  # The user's y is ``y_origin + y``.
    tally: Tally | None  # As in a sample.
    row_count: int  # Of the user's X.
    offset: Table | None
    kind: TargetKind
    # The loss ignores a shift, so no intercept is fitted. One is reported that centres the fit.
    has_implied_intercept: bool
    inflation: float  # As in a sample.

    @property
    def observed_rows(self) -> int:
        """The number of the user's rows that have a positive weight."""
        return (self.tally or Tally.of(self.weight)).rows

    @property
    def has_whole_weights(self) -> bool:
        return bool((self.tally or Tally.of(self.weight)).are_counts)

    @property
    def is_weighted(self) -> bool:
        """Whether some row has a weight other than 0 or 1."""
        return not self.has_whole_weights or round(self.weight.sum()) != self.observed_rows

    @cached_property
    def column_means(self) -> Vector:
        """Weighted, in the user's units."""
        design = self.design
        return design.centre + design.scale * design.means()[: len(design.scale)]

    def ranges(self, names: Iterable[Hashable]) -> dict[Hashable, tuple[float, float]]:
        """The least and greatest value of each of these encoded columns, if the rows are kept."""
        if self.tally is not None:
            return {}
        design, position = self.design, self.columns.base.position
        ranges = {}
        for name in position.keys() & set(names):
            j = position[name] * design.outputs
            scaled = dense(design.columns([j]))[: len(self.weight)]
            values = design.centre[j] + design.scale[j] * scaled
            ranges[name] = float(values.min()), float(values.max())
        return ranges

    def sample(self) -> Sample:
        """The rows again, up to rounding. Those of weight zero repeat the first."""
        if self.tally is not None:
            raise ValueError(NO_DASK)
        whole = Sample(
            self._user_matrix(),
            self.columns.base,
            y=self.y,
            weight=self.weight,
            classes=self.classes,
            offset=self.offset,
            outputs=self.columns.outputs,
            kind=self.kind,
        )
        if self.row_count == len(self.rows):
            return whole
        place = np.zeros(self.row_count, np.intp)
        place[self.rows] = np.arange(len(self.rows))
        weight = np.bincount(self.rows, self.weight, self.row_count).astype(np.float64)
        return replace(whole.take(place), weight=weight)

    def _user_matrix(self) -> Matrix:
        design = self.design
        centre = design.centre[:: design.outputs]
        scale = design.scale[:: design.outputs]
        matrix = design.X if isinstance(design, OutputDesign) else design.matrix
        matrix = matrix[:, : len(scale)]
        if design.is_sparse:
            centres = sp.csc_array(np.ones((len(self.y), 1))) @ sp.csc_array(centre[None, :])
            return sp.csc_array(matrix @ sp.diags_array(scale) + centres)
        matrix = matrix * scale
        matrix += centre
        return matrix


@dataclass(frozen=True)
class Preparation:
    """How a sample becomes a dataset."""

    fit_intercept: bool
    standardize: bool

    def __post_init__(self) -> None:
        for name, flag in vars(self).items():
            if not isinstance(flag, bool | np.bool_):
                raise TypeError(f"{name} must be True or False, not {flag!r}.")

    def __call__(self, sample: Sample) -> Dataset:
        kind = sample.kind
        kept = sample.weight.nonzero()[0]
        if len(kept) < len(sample.y):
            _require_rows_left(sample, kept)
        is_centred = self.fit_intercept or kind.ignores_shift
        design = _centred_design(sample) if is_centred else _uncentred_design(sample)
        columns = sample.columns
        scale = np.ones(len(columns))
        if self.standardize:
            scale = _deviations(design if is_centred else _centred_design(sample))
            for places in columns.splines():
                scale[places] = np.sqrt(np.mean(scale[places] ** 2))
            scale[scale == 0] = 1.0
            columns = replace(columns, penalty_scale=scale)
        if kind.ignores_shift:
            design = design.without_intercept()
        if sample.outputs:
            design = OutputDesign.of(design, len(sample.outputs))
            scale = np.repeat(scale, len(sample.outputs))
        y = sample.y[kept]
        y_origin = 0.0
        if sample.origin is not None and is_centred:
            y_origin = float(sample.origin[-1])
        elif sample.origin is not None:
            y = y + sample.origin[-1]
        implies_intercept = kind.ignores_shift and not kind.has_thresholds
        return Dataset(
            design=design,
            columns=OutputColumns.of(columns, sample.outputs),
            y=y,
            weight=sample.weight[kept],
            rows=kept,
            classes=sample.classes,
            penalty_scale=scale,
            y_origin=y_origin,
            tally=sample.tally,
            row_count=len(sample.y),
            offset=None if sample.offset is None else sample.offset[kept],
            kind=kind,
            has_implied_intercept=bool(self.fit_intercept and implies_intercept),
            inflation=sample.inflation,
        )


def _centred_design(sample: Sample) -> Design:
    origin = None if sample.origin is None else sample.origin[:-1]
    design = build_design(sample.matrix, sample.weight, True, sample.columns, origin)
    return design if origin is None else replace(design, centre=design.centre + origin)


def _uncentred_design(sample: Sample) -> Design:
    matrix = sample.matrix if sample.origin is None else sample.matrix + sample.origin[:-1]
    return build_design(matrix, sample.weight, False, sample.columns)


def _deviations(centred: Design) -> Vector:
    """The columns' standard deviations, in the user's units."""
    return centred.scale * centred.deviations()


def _require_rows_left(sample: Sample, kept: Indices) -> None:
    require_weight(sample.weight)
    absent = sample.absent_class(kept)
    if absent and sample.kind.needs_every_class:
        lack = "lack a" if sample.outputs else "hold only one"
        raise ValueError(
            f"The rows of positive sample_weight {lack} class of y: the class {absent} has no "
            "weight."
        )
