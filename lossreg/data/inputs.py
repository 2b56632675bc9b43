"""The data arguments of a call, as the kind of sample that suits X."""

from typing import Any

from lossreg.data.blocks import in_memory, is_dask
from lossreg.data.dask_sample import DaskSample, Demands
from lossreg.data.planning import Plan
from lossreg.data.sample import Sample, read_sample

AnySample = Sample | DaskSample


def read_input(
    X: Any, y: Any, sample_weight: Any, offset: Any, demands: Demands, plan: Plan | None
) -> AnySample:
    if is_dask(X) and plan is not None:
        raise ValueError(
            f"X is a Dask collection, which {demands.objective!r} cannot take: expand finds its "
            "knots, edges and medians from all rows at once. If the data fit in memory, pass "
            "X.compute(). A model that was fitted in memory does predict on a Dask collection."
        )
    if is_dask(X):
        unread = DaskSample(X, {"y": y}, demands)
        return unread.with_columns(sample_weight=sample_weight, offset=offset)
    y, sample_weight, offset = in_memory(y=y, sample_weight=sample_weight, offset=offset)
    sample = read_sample(
        X, y, sample_weight, offset, demands.read_target, plan, demands.strata_columns
    )
    sample.columns.warn_of_levels()
    return sample
