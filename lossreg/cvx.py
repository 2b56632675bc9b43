"""CVXPY, imported on first use: it is slow to load, and an exact path never needs it."""

import importlib
import math
import sys
from typing import Any, TypeAlias

from lossreg.clock import paused

Expression: TypeAlias = Any  # A cvxpy.Expression.


class _Lazy:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if "cvxpy" not in sys.modules:
            with paused():
                importlib.import_module("cvxpy")
        return getattr(importlib.import_module("cvxpy"), name)


cp: Any = _Lazy()


def opaque(value: Any) -> Expression:
    """The same expression, with no bounds that CVXPY can infer for it.

    CVXPY bounds a dense ``X @ b`` by NaN, and any multiple of that by [0, 0]. HIGHS, SCIPY and SCIP
    are handed those bounds, and report the wrong optimum.
    """
    from lossreg.cvx_classes import Opaque

    return Opaque(value)


def of_table(function: Any, outputs: tuple[int, ...], coef: Expression) -> Any:
    """Call a user's function with the coefficients in their shape: p x K for K outputs."""
    shape = (coef.size // math.prod(outputs), *outputs)
    return function(cp.reshape(coef, shape, order="C") if outputs else coef)
