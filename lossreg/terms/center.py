"""The point that a penalty shrinks towards."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, final

import numpy as np

from lossreg.arrays import Vector
from lossreg.data.columns import Columns
from lossreg.results.fit import Fit
from lossreg.results.linear_model import LinearModel
from lossreg.terms.frozen import ByName, Value, code, entries_of, freeze_numbers, named_entries


@final
class Center(Value):
    """Coefficients in the user's units, by position or by name. Those that are left out are 0."""

    def __init__(self, given: Any) -> None:
        if isinstance(given, Fit):
            given = given.model
        if given is None:
            raise TypeError("center must be coefficients, a mapping by name or a fitted model.")
        if isinstance(given, LinearModel):
            parts = [_of_model(given, coef) for coef in np.atleast_2d(given.coef.T)]
        elif named_entries(given) is None and np.ndim(given) == 2:
            parts = list(np.transpose(given))
        else:
            parts = [given]
        # One for each output, or one for all of them.
        self._parts = tuple(freeze_numbers(part, "center") for part in parts)
        if any(math.isinf(number) for part in self._parts for _, number in entries_of(part)):
            raise ValueError("center has an infinite value.")

    def penalized(self, columns: Columns) -> Vector:
        """On the scale on which these columns are penalized."""
        outputs = len(columns.outputs) or 1
        if len(self._parts) not in (1, outputs):
            raise ValueError(f"center has {len(self._parts)} outputs, but the model has {outputs}.")
        base = columns.base
        table = np.column_stack([base.numbers(part, 0.0, "center") for part in self._parts])
        if base.penalty_scale is not None:
            table = base.penalty_scale[:, None] * table
        return np.broadcast_to(table, (len(base), outputs)).ravel()

    def named_columns(self) -> Sequence[Hashable]:
        first = self._parts[0]
        if isinstance(first, Mapping):
            return list(first)
        return range(len(first) if isinstance(first, tuple) else 0)

    def __repr__(self) -> str:
        first, *others = self._parts
        if not others:
            return code(first)
        if isinstance(first, tuple):
            return code(tuple(zip(*self._parts, strict=True)))
        return f"<a model with {len(self._parts)} outputs>"


def _of_model(model: LinearModel, coef: Vector) -> Any:
    """With names, the new data may lack the columns that the model does not use."""
    if model._columns.frame_library is None:
        return coef
    return ByName({name: x for name, x in zip(model.columns, coef.tolist(), strict=True) if x})
