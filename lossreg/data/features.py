"""X as a matrix of numbers: for fitting, and again in the same form for prediction."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Mask, Matrix
from lossreg.data.columns import Columns
from lossreg.data.encoding import encode
from lossreg.data.frames import Frame, array_as_frame, as_frame
from lossreg.data.numbers import as_matrix, reject_non_finite
from lossreg.data.planning import Plan
from lossreg.data.values import Values

# From here on float32 holds whole numbers only. Those are dates or counts, and no rounding error.
_WHOLE_IN_FLOAT32 = 2.0**23


def read_features(
    X: Any, plan: Plan | None = None, left_out: tuple[Hashable, ...] = ()
) -> tuple[Matrix, Columns]:
    """X as a matrix, which may share its memory, and the columns that it has."""
    frame = as_frame(X)
    if frame is None and plan is None and not left_out:
        matrix = as_matrix(X, "X")
        columns = Columns(range(matrix.shape[1]))
        is_float32 = np.full(len(columns), matrix.dtype == np.float32)
    else:
        frame = array_as_frame(X) if frame is None else frame
        if left_out and len(left_out) == len(frame.names):
            raise ValueError("X has no columns beside its strata.")
        frame = frame.without(left_out) if left_out else frame
        matrix, columns = _read_frame(frame, plan)
        columns = replace(columns, left_out=left_out)
        by_source = np.zeros(len(columns.sources), bool)
        by_source[: len(frame.names)] = frame.is_float32()
        is_float32 = np.repeat(by_source, columns.widths)
    if len(columns) == 0:
        raise ValueError("X has no columns.")
    if is_float32.any():
        columns = replace(columns, is_float32=is_float32 & _has_fractions(matrix))
    return matrix, columns


def read_features_like(X: Any, columns: Columns, wanted: Indices, unseen: str) -> Matrix:
    """Some encoded columns of new rows. A frame is matched by name if the fitted rows had names."""
    require_unseen(unseen)
    frame = as_frame(X)
    if columns.left_out and columns.frame_library is None:
        frame = array_as_frame(X) if frame is None else frame
        _require_width(len(frame.names), len(columns.inputs) + len(columns.left_out), columns)
        frame = frame.renamed(range(len(frame.names)))
    elif columns.expansion and (frame is None or columns.frame_library is None):
        frame = _by_position(array_as_frame(X) if frame is None else frame, columns)
    elif columns.frame_library is None:
        frame = None
    if frame is None:
        matrix, found = read_features(X)
        _require_width(matrix.shape[1], len(columns), columns)
        places = wanted
    else:
        found = columns.behind(wanted)
        values = Values(frame, found.inputs, found.levels)
        values.reject_gaps(found.expansion.fills)
        matrix = encode(values, found, unseen)
        places = np.searchsorted(columns.fellows(wanted), wanted)
    if len(places) < matrix.shape[1]:
        matrix = matrix[:, places]
    reject_non_finite(matrix, lambda k: found.describe(places[k]))
    return matrix


def require_unseen(unseen: str) -> None:
    if unseen not in ("error", "baseline"):
        raise ValueError(f"unseen must be 'error' or 'baseline', not {unseen!r}.")


def _read_frame(frame: Frame, plan: Plan | None) -> tuple[Matrix, Columns]:
    values = Values(frame, frame.names)
    filled: set[Hashable] = set()
    if plan is not None:
        plan.require_known(Columns(frame.names, frame_library=frame.library))
        filled = set(plan.filled(frame.names))
    values.reject_gaps(filled)
    values.reject_empty_columns()
    columns = Columns(frame.names, values.levels(), frame.library)
    if plan is not None:
        columns = plan.applied(columns, values)
    if columns.groups:
        _require_distinct_names(columns)
    return encode(values, columns, "error"), columns


def _require_distinct_names(columns: Columns) -> None:
    """A term's own name may be that of one of its columns, but of no other's."""
    counts = Counter(columns.names)
    counts.update(name for name in columns.groups if name not in columns.names_of(name))
    for name, count in counts.items():
        if count > 1:
            raise ValueError(f"With its categoricals as indicators, X has two columns {name!r}.")


def _by_position(frame: Frame, columns: Columns) -> Frame:
    if columns.levels:
        raise ValueError("X is an array. Pass a frame, so that categoricals can be encoded.")
    _require_width(len(frame.names), len(columns.inputs), columns)
    return frame.renamed(columns.inputs)


def _require_width(given: int, fitted: int, columns: Columns) -> None:
    if given != fitted:
        hint = " Pass a frame, so that categoricals can be encoded." if columns.levels else ""
        raise ValueError(f"X has {given} columns, but the model was fitted on {fitted}.{hint}")


def _has_fractions(matrix: Matrix) -> Mask:
    first_row = matrix[[0]].toarray()[0] if sp.issparse(matrix) else matrix[0]
    return np.abs(first_row) < _WHOLE_IN_FLOAT32
