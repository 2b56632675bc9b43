import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Indices, Mask, Table, Vector
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.linalg.columns import Columns

BREAK: int
BREAK_RATE: int
SLOPE: int
SLOPE_RATE: int
CURVATURE: int

MINIMIZE: int
NEVER_LEAVE: int
RATCHET: int

NOBODY: int

PAUSED: int
BROKE_DOWN: int
ENDED: int
RAY: int
BLOCKED: int

class Elements:
    ends: Table
    def __init__(
        self,
        graphs: Table,
        rule: int,
        ids: Indices,
        segments: NDArray[np.int16],
        z_scale: Vector,
        u_scale: Vector,
    ) -> None: ...
    def set_point(self, inputs: Vector, outputs: Vector) -> None: ...
    def set_edge(self, t: float, driver: int, heading: int, former_segment: int) -> None: ...
    def values(self) -> Vector: ...

class Coupling:
    def __init__(self, columns: Columns, rows: Columns, few: int) -> None: ...

class CopyingCoupling(Coupling):
    def __init__(self, columns: Columns, few: int) -> None: ...

class System:
    def factorize(self) -> None: ...
    def inherit(self, previous: System, places: Indices) -> None: ...

class GramSystem(System):
    def __init__(
        self,
        elements: Elements,
        heading: int,
        noise: float,
        deadline: Deadline,
        gram: Columns,
        at_zero: Vector,
    ) -> None: ...

class ResidualSystem(System):
    def __init__(
        self, elements: Elements, heading: int, noise: float, deadline: Deadline, columns: Columns
    ) -> None: ...

class BorderedSystem(System):
    def __init__(
        self,
        elements: Elements,
        heading: int,
        noise: float,
        deadline: Deadline,
        coupling: Coupling,
        is_careful: bool,
    ) -> None: ...

class Log:
    count: int
    t: Vector
    inputs: Table
    segments: NDArray[np.int16]
    drivers: Indices
    def audit(self, outputs: Table, tol: float, is_start_proven: bool) -> Vector: ...

class Walk:
    log: Log
    events: int
    idle: float
    def __init__(
        self,
        system: System,
        length: int,
        t_end: float,
        t_pause: float,
        end_ties: float,
        idle: float,
        is_careful: bool,
    ) -> None: ...
    def run(self) -> int: ...

class Chords:
    def __init__(
        self, t: Vector, residuals: Table, metric: Vector, rounding: Vector, floor: Vector
    ) -> None: ...
    def find_violations(
        self,
        columns: Columns,
        lengths: Vector,
        dual_bounds: Table,
        start_slacks: Vector,
        end_slacks: Vector,
        violations: Vector,
    ) -> None: ...

def find_corners(t: Vector, values: Table) -> Mask: ...
