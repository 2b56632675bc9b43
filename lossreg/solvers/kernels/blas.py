"""The kernels' dense vector operations."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.kernels.compiler import inlined, inlined_sum, kernel, vectorized

# A constant that is passed to a kernel as it is would compile a copy of the kernel for itself.
integer: Callable[[Any], int] = np.int64  # type: ignore[assignment]


@inlined
def either(condition: bool, if_true: float, if_false: float) -> float:
    """Choose between two values without a branch, which lets a loop run on vector registers."""
    return if_true if condition else if_false


@vectorized
def dot(a: Vector, b: Vector) -> float:
    """The inner product over the length of ``a``."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@inlined_sum
def dot_four(x: Vector, a: Vector, b: Vector, c: Vector, d: Vector) -> tuple[float, ...]:
    """Four inner products over the length of ``x``, which is read once."""
    p = q = r = s = 0.0
    for i in range(len(x)):
        p, q, r, s = p + a[i] * x[i], q + b[i] * x[i], r + c[i] * x[i], s + d[i] * x[i]
    return p, q, r, s


@vectorized
def total_size(a: Vector) -> float:
    total = 0.0
    for i in range(len(a)):
        total += abs(a[i])
    return total


@vectorized
def add_scaled(target: Vector, factor: float, source: Vector) -> None:
    """``target += factor * source``, over the length of ``source``."""
    for i in range(len(source)):
        target[i] += factor * source[i]


@vectorized
def add_rows(table: Table, listed: Indices, factors: Vector, sign: float, target: Vector) -> None:
    """Add ``sign * factors[k]`` times each listed row, over the length of ``target``.

    Rows go four at a time, so that the target is written less often. The last fills any gap.
    """
    last = len(listed) - 1
    for first in range(0, last + 1, 4):
        j, k = listed[first], listed[min(first + 1, last)]
        m, n = listed[min(first + 2, last)], listed[min(first + 3, last)]
        a, b, c, d = table[j], table[k], table[m], table[n]
        p, q = sign * factors[j], sign * factors[k] if k != j else 0.0
        r, s = sign * factors[m] if m != k else 0.0, sign * factors[n] if n != m else 0.0
        for i in range(len(target)):
            target[i] += p * a[i] + q * b[i] + r * c[i] + s * d[i]


@vectorized
def dot_rows(table: Table, listed: Indices, vector: Vector, sign: float, found: Vector) -> None:
    """Set ``found[k]`` to ``sign`` times the product of the vector with each listed row."""
    last = len(listed) - 1
    for first in range(0, last + 1, 4):
        j, k = listed[first], listed[min(first + 1, last)]
        m, n = listed[min(first + 2, last)], listed[min(first + 3, last)]
        p, q, r, s = dot_four(vector, table[j], table[k], table[m], table[n])
        found[j], found[k], found[m], found[n] = sign * p, sign * q, sign * r, sign * s


@kernel
def list_nonzero(values: Vector, listed: Indices) -> int:
    """Write down their places. Returns how many there are."""
    count = 0
    for k in range(len(values)):
        listed[count] = k
        count += values[k] != 0
    return count
