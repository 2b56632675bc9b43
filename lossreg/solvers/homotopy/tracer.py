"""Runs the event loop one stretch at a time, and lets out only what has been checked."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import Indices, Mask, Table, Vector
from lossreg.solvers.homotopy.kernels import loop
from lossreg.solvers.homotopy.kernels import state as slots
from lossreg.solvers.homotopy.kernels.audit import audit
from lossreg.solvers.homotopy.kernels.staircase import BREAK, RATCHET, Elements
from lossreg.solvers.homotopy.kernels.state import Log, State
from lossreg.solvers.homotopy.screen import Screen
from lossreg.solvers.homotopy.spaces import Space
from lossreg.solvers.homotopy.stairs import first_contact, placed

COLUMN_LIMIT = 12_000  # The most columns whose products are held at once.
_UNSCREENED = 600  # Up to this many columns, screening costs more than it saves.
_NOISES = (4e-14, 1e-11, 1e-9)  # The rounding that a rate must exceed, at first and on each retry.
_WORK_PER_CALL = 2e8  # Operations between two chances for Ctrl-C.
_LOG_ENTRIES = 4_000_000
_IDLE_PER_ELEMENT = 200  # Events at one value of t, beyond which the loop is taken to be cycling.


@dataclass(frozen=True, eq=False)
class Course:
    """One run of the parameter ``t``. With no ``start``, it falls from the first event."""

    stairs: Table
    end: float
    eligible: Mask  # The columns that may move.
    start: float | None = None


class Batch(NamedTuple):
    """Consecutive vertices. The first is where the last batch ended."""

    t: Vector
    columns: Indices
    coefs: Table
    pulls: Table
    segments: Any
    stairs: Table


class DefeatedError(Exception):
    """Rounding error, or size, has stopped the path. ``columns`` were in play."""

    def __init__(self, columns: Indices, too_large: bool = False) -> None:
        self.columns, self.too_large = columns, too_large


class Tracer:
    """Holds the current vertex: every element's input and segment.

    ``vouch(batch, k)`` has the last word on an edge that the quick audit cannot pass.
    """

    def __init__(
        self, space: Space, rule: int, inputs: Vector, segments: Any, poll: Callable[[], None]
    ) -> None:
        self.space, self.rule, self.poll = space, rule, poll
        self.inputs, self.segments, self.rest = inputs, segments, segments.copy()
        self.outcome, self.stirring = loop.ENDED, np.empty(0, np.intp)

    def follow(self, course: Course, vouch: Callable[[Batch, int], bool]) -> Iterator[Batch]:
        self.course, self.idle = course, 0.0
        heading = -1.0 if course.start is None else 1.0
        self.drive = np.array([-1.0, heading, 0.0, 0.0, -heading])
        screen = self._begin()
        spoilers, retries = np.empty(0, np.intp), 0
        while True:
            busy = self._busy()
            length = self._stretch_length(len(busy), screen is not None)
            if screen is not None:
                self._select(screen.nearest(np.union1d(busy, spoilers), 3 * length))
            elements, log, status = self._walk(length, _NOISES[retries])
            outputs = self.space.outputs(log.inputs)
            width = elements.coefs
            coef_parts = (part[:, :width] for part in (log.inputs, outputs, log.segments))
            batch = Batch(log.t, self.space.columns, *coef_parts, course.stairs)
            good, found = len(log.t), spoilers[:0]
            if screen is not None:
                good, found = screen.check(log.t, log.inputs)
            sound = self._sound(elements, log, outputs, good, lambda k, b=batch: vouch(b, k))
            self._adopt(elements, log, sound - 1)
            yield Batch(
                log.t[:sound], batch.columns, *(part[:sound] for part in batch[2:5]), course.stairs
            )

            if sound == len(log.t) and status in (loop.ENDED, loop.RAY, loop.WALL):
                if not self._is_false_end(status, screen):
                    self.outcome = status
                    return
                found = np.flatnonzero(course.eligible)
            advanced = sound > 2 or (sound == 2 and (status != loop.SPENT or self.events > 0))
            if sound < good or not (advanced or len(found)):
                retries += 1
                if retries == len(_NOISES):
                    raise DefeatedError(self.in_play())
                screen = screen and self._screen()
            elif sound == len(log.t):
                retries = 0
            spoilers = np.union1d(spoilers, found) if sound <= 2 else found

    def _is_false_end(self, status: int, screen: Screen | None) -> bool:
        """Only the working set is known not to end an endless edge, so the rest must join it."""
        outside = self.course.eligible.copy()
        outside[self.space.columns] = False
        return status != loop.ENDED and screen is not None and bool(outside.any())

    def _busy(self) -> Indices:
        """The columns with an element that is not at rest at zero."""
        size = self.space.coefs * self.space.families
        away = (self.segments[:size] != self.rest[:size]) | (self.inputs[:size] != 0)
        hinge = int(self.drive[slots.HINGE])
        if 0 <= hinge < size:
            away[hinge] = True
        return np.flatnonzero(away.reshape(self.space.families, -1).any(axis=0))

    def _select(self, columns: Indices) -> None:
        if len(columns) > COLUMN_LIMIT and self.space.holds_products:
            raise DefeatedError(columns, too_large=True)
        self.index = self.space.select(columns if len(columns) else np.zeros(1, np.intp))

    def _begin(self) -> Screen | None:
        course, busy = self.course, self._busy()
        screened = course.start is None and np.count_nonzero(course.eligible) > _UNSCREENED
        self._select(busy if screened else np.union1d(busy, np.flatnonzero(course.eligible)))
        self.t = course.start or 0.0
        if course.start is None:
            elements, point = self._elements(), self._point()
            values = point[elements.axis, np.arange(len(self.index))]
            self.t = max(first_contact(elements.shape, values), course.end)
        return self._screen(first=True) if screened else None

    def _screen(self, first: bool = False) -> Screen:
        space, size = self.space, self.space.coefs
        every = np.arange(size * space.families)
        at_rest = placed(self.course.stairs, every, size, self.rule, space.u_scale, self.rest)
        screen = Screen(space, np.hsplit(at_rest.shape, space.families), self.inputs[self.index])
        if first:
            self.t = max(self.t, screen.first_contact(np.delete(every[:size], space.columns)))
        screen.start(self.t)
        return screen

    def _stretch_length(self, busy: int, screened: bool) -> int:
        """Vertices between two factorizations, which are to cost little beside the updates."""
        wanted = 24 + busy // 6 if screened else 256 + busy // 2
        rows = len(self.inputs) > self.space.coefs * self.space.families
        return int(
            min(wanted * (3 if rows and screened else 1), 8 + _LOG_ENTRIES // len(self.index))
        )

    def _elements(self) -> Elements:
        columns, stairs = self.space.columns, self.course.stairs
        if self.rule == RATCHET:
            stairs[BREAK, 1, columns] = self.inputs[columns]
        return placed(
            stairs, self.index, len(columns), self.rule, self.space.u_scale, self.segments
        )

    def _point(self) -> Table:
        inputs = self.inputs[self.index]
        return np.stack([inputs, self.space.outputs(inputs[None, :])[0]])

    def _state(self, elements: Elements, noise: float) -> State:
        size, width, point = len(self.index), elements.coefs, self._point()
        u_scale = elements.u_scale * max(float(self.space.u_sizes(point[:1])[0]), 1.0)
        scale = np.ones((2, size))
        scale[0, width:], scale[1, :width] = u_scale[width:], u_scale[:width]
        scale[0, :width] = self.space.problem.region.room[self.space.columns]
        clock = np.zeros(slots.LOGGED + 1)
        clock[[slots.T, slots.T_END, slots.NOISE]] = self.t, self.course.end, noise
        clock[[slots.STALE, slots.IDLE, slots.LOGGED]] = 1, self.idle, 1
        drive = self.drive.copy()
        if drive[slots.HINGE] >= 0:
            drive[slots.HINGE] = np.searchsorted(self.index, drive[slots.HINGE])
        widths = _generic_numbers(len(self.inputs))[self.index]
        speed, epsilon = np.zeros((2, 2, size))
        return State(
            point,
            speed,
            scale,
            epsilon,
            widths,
            np.zeros(size, bool),
            np.empty(2 * size, np.intp),
            clock,
            drive,
        )

    def _walk(self, length: int, noise: float) -> tuple[Elements, Log, int]:
        elements = self._elements()
        state, size = self._state(elements, noise), len(self.index)
        log = Log(
            np.empty(length + 1),
            np.empty((length + 1, size)),
            np.empty((length + 1, size), np.int8),
            np.empty((length + 1, len(self.drive))),
        )
        log.t[0], log.inputs[0], log.segments[0], log.drives[0] = (
            self.t,
            state.point[0],
            elements.segment,
            state.drive,
        )
        try:
            system = self.space.system(elements, state)
        except np.linalg.LinAlgError:
            raise DefeatedError(self.in_play()) from None
        events, status = 1 + int(_WORK_PER_CALL / (size * elements.coefs + 1e4)), loop.PAUSED
        while status == loop.PAUSED:
            self.poll()
            if state.clock[slots.IDLE] > _IDLE_PER_ELEMENT * (size + 10):
                raise DefeatedError(self.in_play())
            status = loop.walk(system, elements, state, log, events)
        self.events = int(state.clock[slots.IDLE] != self.idle)
        self.idle = state.clock[slots.IDLE]
        return elements, Log(*(part[: int(state.clock[slots.LOGGED])] for part in log)), status

    def _sound(
        self, elements: Elements, log: Log, outputs: Table, good: int, vouch: Callable[[int], bool]
    ) -> int:
        """How many of the first ``good`` vertices pass the audit."""
        excesses = np.zeros((good, len(self.index)))
        u_sizes = np.maximum.accumulate(self.space.u_sizes(log.inputs)) + 1e-100
        audit(elements, log, outputs[:good], u_sizes, excesses)
        doubtful = np.flatnonzero(~(excesses.max(axis=1) <= 1)).tolist()
        return next((k for k in doubtful if not vouch(k)), good)

    def _adopt(self, elements: Elements, log: Log, k: int) -> None:
        columns = self.space.columns
        self.stirring = columns[
            (log.segments[k : k + 3, : len(columns)] != self.rest[columns]).any(axis=0)
        ]
        self.t, self.drive = float(log.t[k]), log.drives[k].copy()
        self.inputs[self.index], self.segments[self.index] = log.inputs[k], log.segments[k]
        if self.drive[slots.HINGE] >= 0:
            self.drive[slots.HINGE] = self.index[int(self.drive[slots.HINGE])]

    def in_play(self) -> Indices:
        """The columns that are not at rest, or were about to leave it."""
        return np.union1d(self._busy(), self.stirring)


@lru_cache(maxsize=1)
def _generic_numbers(count: int) -> Vector:
    return np.random.default_rng(0).uniform(1.0, 2.0, count)
