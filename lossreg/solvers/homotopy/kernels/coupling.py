"""The matrix that turns inputs into outputs, dense or sparse, by columns and by rows."""

from typing import NamedTuple

from lossreg.arrays import Vector
from lossreg.solvers.kernels.blas import kernel
from lossreg.solvers.kernels.lines import Lines, add_line, dot_line


class Coupling(NamedTuple):
    """Rows' outputs are ``X @ inputs``, and coefficients' outputs are ``-X' @ inputs``."""

    columns: Lines
    rows: Lines
    coefs: int


@kernel
def spread(coupling: Coupling, e: int, amount: float, outputs: Vector) -> None:
    """Add what an input of ``e`` does to the outputs of the other side."""
    if e < coupling.coefs:
        add_line(coupling.columns, e, amount, outputs[coupling.coefs :])
    else:
        add_line(coupling.rows, e - coupling.coefs, -amount, outputs)


@kernel
def gather(coupling: Coupling, e: int, inputs: Vector) -> float:
    """The output of ``e``."""
    if e < coupling.coefs:
        return -dot_line(coupling.columns, e, inputs[coupling.coefs :])
    return dot_line(coupling.rows, e - coupling.coefs, inputs)
