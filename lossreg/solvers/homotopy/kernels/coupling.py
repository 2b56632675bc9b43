"""The matrix that turns inputs into outputs, dense or sparse, by columns and by rows."""

from typing import NamedTuple

from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.homotopy.kernels.blas import add_scaled, dot, kernel


class Lines(NamedTuple):
    """The columns, or the rows, of a matrix. Either ``dense`` or ``starts`` is empty."""

    dense: Table
    starts: Indices
    places: Indices
    values: Vector


class Coupling(NamedTuple):
    """Rows' outputs are ``X @ inputs``, and coefficients' outputs are ``-X' @ inputs``."""

    columns: Lines
    rows: Lines
    coefs: int


@kernel
def _add_line(lines: Lines, k: int, factor: float, target: Vector) -> None:
    if len(lines.starts) == 0:
        add_scaled(target, factor, lines.dense[k])
    else:
        for i in range(lines.starts[k], lines.starts[k + 1]):
            target[lines.places[i]] += factor * lines.values[i]


@kernel
def _dot_line(lines: Lines, k: int, vector: Vector) -> float:
    if len(lines.starts) == 0:
        return dot(lines.dense[k], vector)
    total = 0.0
    for i in range(lines.starts[k], lines.starts[k + 1]):
        total += lines.values[i] * vector[lines.places[i]]
    return total


@kernel
def spread(coupling: Coupling, e: int, amount: float, outputs: Vector) -> None:
    """Add what an input of ``e`` does to the outputs of the other side."""
    if e < coupling.coefs:
        _add_line(coupling.columns, e, amount, outputs[coupling.coefs :])
    else:
        _add_line(coupling.rows, e - coupling.coefs, -amount, outputs)


@kernel
def gather(coupling: Coupling, e: int, inputs: Vector) -> float:
    """The output of ``e``."""
    if e < coupling.coefs:
        return -_dot_line(coupling.columns, e, inputs[coupling.coefs :])
    return _dot_line(coupling.rows, e - coupling.coefs, inputs)
