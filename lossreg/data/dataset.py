"""The data as solvers see them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from lossreg.arrays import Indices, Vector
from lossreg.data.columns import Columns
from lossreg.data.design import Design, build_design
from lossreg.data.sample import NO_DASK, Sample, Tally, require_weight


@dataclass(frozen=True, eq=False)
class Dataset:
    """Validated data, without its rows of weight zero. It shares no memory with the user's."""

    design: Design
    columns: Columns
    y: Vector  # -1 and +1 for a classifier.
    weight: Vector
    rows: Indices  # The position of each row in the user's X.
    classes: NDArray[Any] | None
    penalty_scale: Vector  # Penalties apply to ``penalty_scale * coef``.
    y_origin: float  # The user's y is ``y_origin + y``.
    tally: Tally | None  # As in a sample.
    row_count: int  # Of the user's X.

    def sample(self) -> Sample:
        """The rows again, up to rounding. Those of weight zero repeat the first."""
        if self.tally is not None:
            raise ValueError(NO_DASK)
        design, count = self.design, self.row_count
        matrix = design.columns(slice(len(design.scale)))
        if design.is_sparse:
            centres = sp.csc_array(np.ones((len(self.y), 1))) @ sp.csc_array(design.centre[None, :])
            matrix = sp.csc_array(matrix @ sp.diags_array(design.scale) + centres)
        else:
            matrix = matrix * design.scale
            matrix += design.centre
        place = np.zeros(count, np.intp)
        place[self.rows] = np.arange(len(self.rows))
        weight = np.bincount(self.rows, self.weight, count)
        whole = Sample(matrix, self.columns, self.y, self.weight, self.classes)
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
        design = centred() if self.fit_intercept else build(matrix, intercept=False)
        scale = np.ones(len(sample.columns))
        if self.standardize:
            about_mean = design if self.fit_intercept else centred()
            deviations = about_mean.scale * about_mean.deviations()
            scale = np.where(deviations > 0, deviations, 1.0)
        if origin is not None and self.fit_intercept:
            design = replace(design, centre=design.centre + origin[:-1])
            y_origin = float(origin[-1])
        return Dataset(
            design,
            sample.columns,
            y,
            weight,
            kept,
            sample.classes,
            scale,
            y_origin,
            sample.tally,
            len(sample.y),
        )


def _require_rows_left(sample: Sample, kept: Indices) -> None:
    require_weight(sample.weight)
    if absent := sample.absent_class(kept):
        raise ValueError(
            "The rows of positive sample_weight hold only one class of y: the class "
            f"{absent} has no weight."
        )
