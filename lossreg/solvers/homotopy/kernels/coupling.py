"""The matrix that turns inputs into outputs, dense or sparse."""

from typing import NamedTuple

from lossreg.arrays import Indices, Table
from lossreg.solvers.homotopy.kernels.staircase import INPUT, OUTPUT
from lossreg.solvers.kernels.blas import list_nonzero
from lossreg.solvers.kernels.compiler import kernel
from lossreg.solvers.kernels.lines import Lines, add_lines, dot_lines
from lossreg.solvers.kernels.reference import by_reference

_FEW, _VERY_FEW = 3, 16  # One row in so many: few enough to add up, from a copy or without one.


@by_reference
class Coupling(NamedTuple):
    """Rows' outputs are ``X @ inputs``, and coefficients' outputs are ``-X' @ inputs``."""

    columns: Lines
    rows: Lines  # A dense matrix may come without them.
    coefs: int
    listed: Indices  # Room for a list of elements.


@kernel
def to_rows(coupling: Coupling, flows: Table) -> None:
    """Find the rows' outputs, which must be zero so far."""
    inputs, listed, coefs = flows[INPUT], coupling.listed, coupling.coefs
    count = list_nonzero(inputs[:coefs], listed)
    add_lines(coupling.columns, listed[:count], inputs, 1.0, flows[OUTPUT, coefs:])


@kernel
def to_coefs(coupling: Coupling, flows: Table, wanted: Indices) -> None:
    """Find the coefficients' outputs, which must be zero so far; at least those ``wanted``."""
    inputs, outputs = flows[INPUT, coupling.coefs :], flows[OUTPUT, : coupling.coefs]
    rows, listed = coupling.rows, coupling.listed[: list_nonzero(inputs, coupling.listed)]
    if len(rows.dense) + len(rows.starts) > 0 and _FEW * len(listed) < len(inputs):
        add_lines(rows, listed, inputs, -1.0, outputs)
    elif len(rows.starts) == 0 and _VERY_FEW * len(listed) < len(inputs):
        for j in wanted:
            for i in listed:
                outputs[j] -= coupling.columns.dense[j, i] * inputs[i]
    else:
        dot_lines(coupling.columns, wanted, inputs, -1.0, outputs)
