"""The matrix that turns inputs into outputs, dense or sparse, by columns and by rows."""

from typing import NamedTuple

from lossreg.arrays import Indices, Table
from lossreg.solvers.homotopy.kernels.staircase import INPUT, OUTPUT
from lossreg.solvers.kernels.blas import kernel
from lossreg.solvers.kernels.lines import Lines, add_lines, dot_lines


class Coupling(NamedTuple):
    """Rows' outputs are ``X @ inputs``, and coefficients' outputs are ``-X' @ inputs``."""

    columns: Lines
    rows: Lines
    coefs: int


@kernel
def spread(coupling: Coupling, first: int, listed: Indices, flows: Table) -> None:
    """Add what some inputs do to the outputs of the other side.

    They are ``listed`` by their place on the side that begins with the element ``first``.
    """
    inputs, outputs, coefs = flows[INPUT], flows[OUTPUT], coupling.coefs
    if first == 0:
        add_lines(coupling.columns, listed, inputs, 1.0, outputs[coefs:])
    else:
        add_lines(coupling.rows, listed, inputs[coefs:], -1.0, outputs)


@kernel
def gather(coupling: Coupling, first: int, listed: Indices, flows: Table) -> None:
    """Find some outputs, listed as for ``spread``."""
    inputs, outputs, coefs = flows[INPUT], flows[OUTPUT], coupling.coefs
    if first == 0:
        dot_lines(coupling.columns, listed, inputs[coefs:], -1.0, outputs)
    else:
        dot_lines(coupling.rows, listed, inputs, 1.0, outputs[coefs:])
