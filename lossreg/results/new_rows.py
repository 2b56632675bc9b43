"""A fitted model on rows that it was not fitted to: its error, and the face of its refit."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Matrix, dense, reduce_tall, scale_rows
from lossreg.data.blocks import in_memory, is_dask
from lossreg.data.dataset import Dataset, Preparation
from lossreg.data.features import read_features_like
from lossreg.data.labels import sorted_labels
from lossreg.data.numbers import as_column
from lossreg.data.outputs import columns_of
from lossreg.data.sample import Sample, read_rows, reject_shuffled_index, require_weight
from lossreg.data.targets import Target, read_responses
from lossreg.model.face import Face
from lossreg.model.losses import SORTED
from lossreg.model.problem import ConvexProblem, Problem
from lossreg.results.inference import Point
from lossreg.results.scores import Score
from lossreg.results.vertices import Vertices

_DEPENDENT = 1e-10  # A singular value that is zero, relative to the largest.


def read_new_rows(
    point: Point, X: Any, y: Any, sample_weight: Any, offset: Any, unseen: str
) -> Sample:
    """In the columns and classes of the fit. Only the selected columns are read. The rest are 0."""
    data = point.problem.data
    if X is None or y is None:
        raise TypeError("New rows need both X and y.")
    if is_dask(X):
        raise ValueError("The new rows must be in memory, but X is a Dask input. Pass X.compute().")
    if offset is None and data.offset is not None:
        raise ValueError("The model was fitted with an offset, so the new rows need offset= too.")
    y, sample_weight, offset = in_memory(y=y, sample_weight=sample_weight, offset=offset)
    reject_shuffled_index({"X": X, "y": y, "sample_weight": sample_weight, "offset": offset})
    columns = data.columns.base
    used = np.flatnonzero(point.coef.reshape(len(columns), -1).any(axis=1))
    matrix = _spread(read_features_like(X, columns, used, unseen), used, len(columns))
    target = _read_target(point.problem, y)
    if data.kind.baselines is not None:
        target = target.within(*data.kind.baselines.extended(X))
    sample = read_rows(matrix, columns, target, sample_weight, offset)
    require_weight(sample.weight)
    return sample


def error_on(point: Point, sample: Sample, scoring: Any) -> float:
    """As ``cv`` measures it on the held-out rows of a fold."""
    test = sample.weighted(sample.weight)
    score = replace(Score.read(scoring, point.problem, test), limit=np.inf)
    return float(score(point.problem, Vertices.of_points([(0.0, point.theta)]), test)[0])


def are_fitted_rows(point: Point, sample: Sample) -> bool:
    """Whether they are the very rows that selected the terms."""
    data = point.problem.data
    rows = np.flatnonzero(sample.weight)
    if data.tally is not None or not np.array_equal(sample.y[rows], data.y):
        return False
    given = sample.take(rows)
    if (given.offset is None) != (data.offset is None):
        return False
    used = np.flatnonzero(point.coef.reshape(len(point.coef), -1).any(axis=1))
    pairs = [
        (given.weight, data.weight),
        (dense(given.matrix[:, used]), dense(data.sample().matrix[data.rows][:, used])),
    ]
    if given.offset is not None and data.offset is not None:
        pairs.append((given.offset, data.offset))
    return all(np.allclose(new, old, atol=1e-9 * np.abs(old).max(initial=0)) for new, old in pairs)


def on_new_rows(face: Face, sample: Sample) -> Face:
    """The same face of the loss on these rows, within the same bounds and linear constraints."""
    old = face.problem
    has_intercept = old.layout.has_intercept or old.data.has_implied_intercept
    data = Preparation(has_intercept, False)(sample)
    _require_information(data, face)
    new = ConvexProblem.unpenalized(old.label, data, old.user_loss, old.loss_factor)
    units = old.region.units
    region = new.region.with_bounds(
        units * old.region.lower[: old.width], units * old.region.upper[: old.width]
    )
    rows = old.region.rows
    sizes = old.region.row_units
    if len(sizes):
        matrix = scale_rows(sizes, rows.matrix[:, : old.width]) @ sp.diags_array(1 / units)
        region = region.with_rows(matrix, sizes * rows.function.lower, sizes * rows.function.upper)
    region = replace(region, arguments=old.region.arguments)
    new = replace(new, region=region, full_label=old.full_label)
    equations = face.rows @ sp.diags_array(old.layout.padded(region.units / units))
    return Face(new, face.used, sp.csr_array(equations), face.levels)


def _require_information(data: Dataset, face: Face) -> None:
    """A solver would return one of many minimizers. Equations may still single out one."""
    if face.has_equations or len(face.problem.region.rows):
        return
    is_lost = face.used & (data.design.rms[: len(face.used)] == 0)
    if is_lost.any():
        name = data.columns.names[int(np.argmax(is_lost))]
        raise ValueError(
            f"The selected column {name!r} is constant in the new rows, so they cannot estimate "
            "its coefficient. Split the rows so that both parts vary in it."
        )
    entries = data.design.layout.with_intercept(np.flatnonzero(face.used))
    X = columns_of(data.design)[0][:, np.unique(entries // data.design.outputs)]
    n, count = X.shape
    if count > n:
        raise ValueError(f"A refit of {count:,} terms needs as many rows, but X has {n:,}.")
    root = reduce_tall(X, np.sqrt(data.weight), np.zeros(n))[:, :-1]
    if count and np.linalg.matrix_rank(root, rtol=_DEPENDENT) < count:
        raise ValueError(
            "The selected columns are linearly dependent in the new rows, so those do not "
            "determine the coefficients. Drop the columns that repeat others, and select again."
        )


def _spread(matrix: Matrix, places: Indices, width: int) -> Matrix:
    """Its columns at these places among columns of zeros."""
    if not sp.issparse(matrix):
        whole = np.zeros((matrix.shape[0], width), order="F")
        whole[:, places] = matrix
        return whole
    entries = sp.coo_array(matrix)
    index = entries.row, places[entries.col]
    return sp.csc_array((entries.data, index), shape=(matrix.shape[0], width), dtype=np.float64)


def _read_target(problem: Problem, y: Any) -> Target:
    data = problem.data
    if data.classes is not None and data.kind.has_thresholds:
        return Target(_places(y, data.classes).astype(np.float64), data.classes, kind=data.kind)
    if data.classes is not None:
        return Target(
            np.unique(data.y)[_places(y, data.classes)], data.classes, data.columns.outputs
        )
    outputs = data.columns.outputs
    if not outputs or data.y.ndim == 1 or problem.user_loss.link == SORTED:
        target = problem.user_loss.read_target(y, False)
        if target.y.shape[1:] != data.y.shape[1:]:
            raise ValueError("y must have as many columns as the y that the model was fitted to.")
        return target._replace(outputs=outputs)
    target = read_responses(y)
    if len(target.outputs) != len(outputs):
        raise ValueError(
            f"The model has {len(outputs)} responses, but y has {len(target.outputs) or 1}."
        )
    if target.outputs != outputs and set(target.outputs) == set(outputs):
        target = target._replace(y=target.y[:, [target.outputs.index(name) for name in outputs]])
    return target._replace(outputs=outputs)


def _places(y: Any, classes: Any) -> Indices:
    """Each label's place among the fitted classes. The new rows need not have them all."""
    labels, places = sorted_labels(as_column(y, "y"), "y")
    known = {label: k for k, label in enumerate(classes.tolist())}
    for label in labels.tolist():
        if label not in known:
            raise ValueError(f"y has the label {label!r}, but the classes are {list(known)}.")
    return np.array([known[label] for label in labels.tolist()], np.intp)[places]
