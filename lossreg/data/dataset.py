"""The data as solvers see them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from lossreg.arrays import Indices, Table, Vector
from lossreg.data.columns import Columns
from lossreg.data.design import Design, build_design
from lossreg.data.outputs import OutputColumns, OutputDesign
from lossreg.data.sample import NO_DASK, Sample, Tally, require_weight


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
    is_survival: bool
    inflation: float  # As in a sample.

    def sample(self) -> Sample:
        """The rows again, up to rounding. Those of weight zero repeat the first."""
        if self.tally is not None:
            raise ValueError(NO_DASK)
        design, count, outputs = self.design, self.row_count, self.columns.outputs
        if isinstance(design, OutputDesign):
            own = (each[:: len(outputs)] for each in (design.centre, design.scale, design.rms))
            design = Design(design.X, *own, self.weight)  # type: ignore[call-arg]
        matrix = design.columns(slice(len(design.scale)))
        if design.is_sparse:
            centres = sp.csc_array(np.ones((len(self.y), 1))) @ sp.csc_array(design.centre[None, :])
            matrix = sp.csc_array(matrix @ sp.diags_array(design.scale) + centres)
        else:
            matrix = matrix * design.scale
            matrix += design.centre
        place = np.zeros(count, np.intp)
        place[self.rows] = np.arange(len(self.rows))
        weight = np.bincount(self.rows, self.weight, count).astype(np.float64)
        whole = Sample(matrix, self.columns.base, self.y, self.weight, self.classes)
        whole = replace(whole, offset=self.offset, outputs=outputs, is_survival=self.is_survival)
        return whole if count == len(self.rows) else replace(whole.take(place), weight=weight)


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
        kept, origin, y_origin = sample.weight.nonzero()[0], sample.origin, 0.0
        if len(kept) < len(sample.y):
            _require_rows_left(sample, kept)
        matrix, y, weight = sample.matrix, sample.y[kept], sample.weight[kept]
        build = partial(build_design, weight=sample.weight, columns=sample.columns)
        centred = partial(
            build, matrix, intercept=True, origin=None if origin is None else origin[:-1]
        )
        if origin is not None and not self.fit_intercept:
            matrix, y = matrix + origin[:-1], y + origin[-1]
        is_centred = self.fit_intercept or sample.is_survival
        design = centred() if is_centred else build(matrix, intercept=False)
        scale = np.ones(len(sample.columns))
        if self.standardize:
            about_mean = design if is_centred else centred()
            deviations = about_mean.scale * about_mean.deviations()
            scale = np.where(deviations > 0, deviations, 1.0)
        if origin is not None and self.fit_intercept:
            design = replace(design, centre=design.centre + origin[:-1])
            y_origin = float(origin[-1])
        if sample.is_survival:
            design = design.without_intercept()
        if count := len(sample.outputs):
            design, scale = OutputDesign.of(design, count), np.repeat(scale, count)
        return Dataset(
            design=design,
            columns=OutputColumns.of(sample.columns, sample.outputs),
            y=y,
            weight=weight,
            rows=kept,
            classes=sample.classes,
            penalty_scale=scale,
            y_origin=y_origin,
            tally=sample.tally,
            row_count=len(sample.y),
            offset=None if sample.offset is None else sample.offset[kept],
            is_survival=sample.is_survival,
            inflation=sample.inflation,
        )


def _require_rows_left(sample: Sample, kept: Indices) -> None:
    require_weight(sample.weight)
    if absent := sample.absent_class(kept):
        raise ValueError(
            f"The rows of positive sample_weight {'lack a' if sample.outputs else 'hold only one'} "
            f"class of y: the class {absent} has no weight."
        )
