"""The matrix that turns inputs into outputs, dense or sparse.

It is stored by columns. Often only a few rows have an input, and much the same few from one step
to the next. So a dense matrix keeps copies of the rows that were last needed.
"""

from typing import NamedTuple

from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.homotopy.kernels.elements import INPUT, OUTPUT
from lossreg.solvers.kernels.blas import list_nonzero
from lossreg.solvers.kernels.compiler import inlined, kernel
from lossreg.solvers.kernels.lines import Lines, add_lines, dot_lines

NONE = -1


class Coupling(NamedTuple):
    """Rows' outputs are ``X @ inputs``, and coefficients' outputs are ``-X' @ inputs``."""

    columns: Lines
    rows: Lines
    few: int  # Up to this many rows are added up one by one. There are at least as many lines.
    lines: Indices  # The line of ``rows`` that holds each row, or NONE.
    owners: Indices  # The row in each line, or NONE.
    turn: Indices  # One entry: the line that was last filled.
    factors: Vector  # Room for one on each line.
    coefs: int
    listed: Indices  # Room for a list of elements.


@inlined
def to_rows(coupling: Coupling, flows: Table) -> None:
    """Find the rows' outputs, which must be zero so far."""
    inputs, listed, coefs = flows[INPUT], coupling.listed, coupling.coefs
    count = list_nonzero(inputs[:coefs], listed)
    add_lines(coupling.columns, listed[:count], inputs, 1.0, flows[OUTPUT, coefs:])


@inlined
def to_coefs_by_columns(coupling: Coupling, flows: Table, wanted: Indices) -> None:
    """Find the outputs of the ``wanted`` coefficients."""
    dot_lines(coupling.columns, wanted, flows[INPUT, coupling.coefs :], -1.0, flows[OUTPUT])


@inlined
def to_coefs_by_rows(coupling: Coupling, flows: Table) -> bool:
    """Find all coefficients' outputs, which must be zero so far, if few rows have an input."""
    inputs, outputs = flows[INPUT, coupling.coefs :], flows[OUTPUT, : coupling.coefs]
    listed = coupling.listed[: list_nonzero(inputs, coupling.listed)]
    if len(listed) > coupling.few:
        return False
    for k in range(len(listed)):
        i = listed[k]
        if coupling.lines[i] == NONE:
            _fetch(coupling, inputs, i)
        listed[k] = coupling.lines[i]
        coupling.factors[listed[k]] = inputs[i]
    add_lines(coupling.rows, listed, coupling.factors, -1.0, outputs)
    return True


@kernel
def _fetch(coupling: Coupling, inputs: Vector, i: int) -> None:
    """Copy a row over the next one that has no input."""
    owners, line = coupling.owners, (coupling.turn[0] + 1) % len(coupling.owners)
    while owners[line] != NONE and inputs[owners[line]] != 0:
        line = (line + 1) % len(owners)
    if owners[line] != NONE:
        coupling.lines[owners[line]] = NONE
    owners[line], coupling.lines[i], coupling.turn[0] = i, line, line
    for j in range(coupling.coefs):
        coupling.rows.dense[line, j] = coupling.columns.dense[j, i]
