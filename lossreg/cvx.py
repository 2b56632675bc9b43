"""CVXPY, imported on first use: it is slow to load, and an exact path never needs it."""

import importlib
from typing import Any, TypeAlias

Expression: TypeAlias = Any  # A cvxpy.Expression.


class _Lazy:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module("cvxpy"), name)


cp: Any = _Lazy()


def opaque(value: Any) -> Expression:
    """The same expression, with no bounds that CVXPY can infer for it.

    CVXPY bounds a dense ``X @ b`` by NaN, and any multiple of that by [0, 0]. HIGHS, SCIPY and SCIP
    are handed those bounds, and report the wrong optimum.
    """
    from lossreg.cvx_atom import Opaque

    return Opaque(value)
