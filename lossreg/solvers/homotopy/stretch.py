"""A stretch of the path: one run of the compiled loop on a fixed working set."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.clock import WORK_PER_CALL
from lossreg.solvers.homotopy.graphs import first_contact, placed
from lossreg.solvers.homotopy.kernels import loop
from lossreg.solvers.homotopy.kernels.audit import audit, has_drifted
from lossreg.solvers.homotopy.kernels.bordered import DRIFT, GAIN, Bordered
from lossreg.solvers.homotopy.kernels.elements import (
    BREAK,
    HIGH,
    HIGH_RATE,
    INPUT,
    LOW,
    LOW_RATE,
    OUTPUT,
    RATCHET,
)
from lossreg.solvers.homotopy.kernels.state import (
    DRIVER,
    IDLE,
    LOGGED,
    NOISE,
    STALE,
    T_END,
    T_RESCALE,
    Log,
    State,
    T,
)
from lossreg.solvers.homotopy.phase import Batch, Phase, Position
from lossreg.solvers.homotopy.spaces import Space
from lossreg.solvers.homotopy.systems import Factorization

_NEAR = 1e-6  # The longest such correction, relative to the point.
_GROWTH = 300.0  # How far multipliers may grow before their scales are measured again.
_IDLE_PER_ELEMENT = 200  # Events at one value of t, beyond which the loop is taken to be cycling.


class Stretch:
    """Runs the loop from a position, on the columns that the space has selected."""

    def __init__(self, space: Space, phase: Phase, rule: int, position: Position) -> None:
        self.space, self.phase, self.position, self.index = space, phase, position, space.index
        columns, inputs = space.columns, position.inputs[space.index]
        if rule == RATCHET:
            phase.graphs[BREAK, 1, columns] = inputs[: len(columns)]
        self.u_size = max(float(np.abs(inputs[len(columns) :]).sum()) / space.u_scale[0], 1.0)
        u_scale = self.u_size * space.u_scale
        self.elements = placed(
            phase.graphs, self.index, len(columns), rule, u_scale, position.segments
        )
        self.point = np.array([inputs, space.outputs(inputs[None, :])[0]])

    def first_contact(self) -> float:
        values = np.where(self.elements.axis, self.point[OUTPUT], self.point[INPUT])
        return first_contact(self.elements.shape, values)

    def prepare(self, noise: float, idle: float, factorization: Factorization | None) -> None:
        """Factorize, unless that is carried over. Raises ``LinAlgError`` if it cannot be done."""
        self.state = self._state(noise, idle)
        self.system = self.space.system(self.elements, self.state, factorization)
        if isinstance(self.system, Bordered):
            self._remove_drift(self.system)

    def _remove_drift(self, system: Bordered) -> None:
        """Put the point back on its segments' lines, by one step of iterative refinement.

        Rounding error from where the multipliers were large would otherwise outlast them.
        """
        count, t, (inputs, outputs) = system.used[0], self.position.t, self.point
        order, errors = system.order[1:count], np.empty(count - 1)
        if not has_drifted(self.elements, self.point, t, order, errors):
            return
        inverse = system.inverse[:count, :count]
        unknowns = np.array([-inverse[:, 1:] @ errors, inverse[:, 0]])
        moves = np.outer(unknowns[:, 0], system.elimination[DRIFT])
        moves[:, order] = unknowns[:, 1:]
        moves += system.elimination[GAIN] * self.space.outputs(moves)
        shares = np.array([1.0, self._step_to_vertex(moves, unknowns[:, 0])])
        inputs += shares @ moves
        outputs[:] = self.space.outputs(inputs[None, :])[0]
        self.position.t = self.state.scalars[T] = t + shares @ unknowns[:, 0]

    def _step_to_vertex(self, moves: Table, dt: Vector) -> float:
        """The step along the edge that ends at the vertex again, or 0 if there is none so near.

        The rows of ``moves`` are a correction and the edge's direction. The correction alone would
        leave the element of the next event just short of the end of its segment, or beyond it.
        """
        shape, axis, (inputs, outputs) = self.elements.shape, self.elements.axis, self.point
        ends, rates = shape[[LOW, HIGH]], shape[[LOW_RATE, HIGH_RATE]]
        room = (np.where(axis, outputs, inputs) - ends - rates * self.position.t).ravel()
        along = np.where(axis, self.space.outputs(moves), moves)
        shift, speed = (along[:, None] - dt[:, None, None] * rates).reshape(2, -1)
        with np.errstate(all="ignore"):
            reach = np.where(speed, (np.abs(room) + np.abs(shift)) / np.abs(speed), np.inf)
            k = int(np.argmin(reach))
            is_near = reach[k] * np.abs(moves[1]).max() < _NEAR * np.abs(inputs).max()
        return -(room[k] + shift[k]) / speed[k] if is_near and self.state.drive[DRIVER] >= 0 else 0

    def walk(self, length: int, poll: Callable[[], None]) -> None:
        """Log up to ``length`` vertices. Raises ``LinAlgError`` if the loop cannot go on."""
        elements, size, state, system = self.elements, len(self.index), self.state, self.system
        rows = length + 1
        log = Log(
            np.empty(rows),
            np.empty((rows, size)),
            np.empty((rows, size), np.int16),
            np.empty((rows, len(state.drive))),
        )
        log.t[0], log.inputs[0] = self.position.t, self.point[INPUT]
        log.segments[0], log.drives[0] = elements.segment, state.drive
        events, self.status = 1 + int(WORK_PER_CALL / (size * elements.coefs + 1e4)), loop.PAUSED
        while self.status == loop.PAUSED:
            poll()
            if state.scalars[IDLE] > _IDLE_PER_ELEMENT * (size + 10):
                raise np.linalg.LinAlgError
            self.status = loop.walk(system, elements, state, log, events)
        self.idle, factorization = float(state.scalars[IDLE]), Factorization.of(system, self.index)
        out_of_room = self.status == loop.FULL or system.used[0] + 1 >= len(factorization.table)
        self.factorization = factorization if out_of_room else None
        rows, coefs = int(state.scalars[LOGGED]), slice(elements.coefs)
        self.log = log = Log(
            log.t[:rows], log.inputs[:rows], log.segments[:rows], log.drives[:rows]
        )
        self.outputs: Table = self.space.outputs(log.inputs)
        parts = log.inputs[:, coefs], self.outputs[:, coefs], log.segments[:, coefs]
        self.batch = Batch(log.t, *parts, self.space.columns, self.phase.graphs)

    def doubtful_edges(self, count: int) -> Indices:
        """The indices of the first vertices whose edge fails the KKT check."""
        doubtful, usual = np.zeros(count, bool), self.u_size * self.space.u_scale[0]
        least = 1e-100 if len(self.index) > self.elements.coefs else 1.0
        audit(self.elements, self.log, self.outputs, usual, least, doubtful)
        return doubtful.nonzero()[0]

    def advance(self, k: int) -> None:
        """Move the position on to a logged vertex."""
        position, log = self.position, self.log
        position.t, position.drive = float(log.t[k]), log.drives[k].copy()
        position.inputs[self.index], position.segments[self.index] = log.inputs[k], log.segments[k]
        if position.drive[DRIVER] >= 0:
            position.drive[DRIVER] = self.index[int(position.drive[DRIVER])]

    def _state(self, noise: float, idle: float) -> State:
        size, coefs, position = len(self.index), self.elements.coefs, self.position
        scale, u_scale = np.ones((2, size)), self.elements.u_scale
        scale[INPUT, :coefs] = self.space.problem.region.extent[self.space.columns]
        scale[OUTPUT, :coefs], scale[INPUT, coefs:] = u_scale[:coefs], u_scale[coefs:]
        scalars = np.zeros(LOGGED + 1)
        scalars[T] = position.t
        scalars[T_END] = self.phase.end
        scalars[NOISE] = noise
        scalars[IDLE] = idle
        scalars[STALE] = scalars[LOGGED] = 1
        scalars[T_RESCALE] = _GROWTH * max(position.t, 1.0) if self.phase.scales_loss else np.inf
        heading = -1.0 if self.phase.start is None else 1.0
        drive = np.array(
            [-1, heading, 0, 0, -heading] if position.drive is None else position.drive
        )
        if drive[DRIVER] >= 0:
            drive[DRIVER] = self.space.places[int(drive[DRIVER])]
        speed, epsilon = np.zeros((2, 2, size))
        widths = _generic_numbers(len(position.inputs))[self.index]
        ties = np.empty(2 * size, np.intp)
        return State(
            self.point,
            speed,
            scale,
            epsilon,
            np.empty(size),
            widths,
            np.zeros(size, bool),
            ties,
            scalars,
            drive,
        )


@lru_cache(maxsize=1)
def _generic_numbers(count: int) -> Vector:
    return np.random.default_rng(0).uniform(1.0, 2.0, count)
