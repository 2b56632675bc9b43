"""How kernels are compiled, and their two vector operations."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

from lossreg.arrays import Vector

# Without its runtime, Numba counts no references to the many arrays that are passed around.
OPTIONS = {"error_model": "numpy", "_nrt": False}
_INTERNAL = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

entry: Callable[..., Any] = njit(cache=True, nogil=True, no_cfunc_wrapper=True, **OPTIONS)
kernel: Callable[..., Any] = njit(**OPTIONS, **_INTERNAL)
view: Callable[..., Any] = njit(inline="always", **OPTIONS, **_INTERNAL)  # It may return a slice.
# A constant that is passed to a kernel as it is would compile a copy of the kernel for itself.
integer: Callable[[Any], int] = np.int64  # type: ignore[assignment]
vectorized: Callable[..., Any] = njit(fastmath={"reassoc", "contract"}, **OPTIONS, **_INTERNAL)


@vectorized
def dot(a: Vector, b: Vector) -> float:
    """The inner product over the length of ``a``."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@vectorized
def add_scaled(target: Vector, factor: float, source: Vector) -> None:
    """``target += factor * source``, over the length of ``source``."""
    for i in range(len(source)):
        target[i] += factor * source[i]
