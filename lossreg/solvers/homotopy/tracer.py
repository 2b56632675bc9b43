"""Follows a phase one stretch at a time. A stretch is one walk on a fixed working set.

A stretch that fails is run again from its last good vertex. If columns outside the working set
violate their KKT conditions, they join it. If rounding is to blame, tracing turns careful: from
then on every vertex is refined. Further failures change the thresholds for small rates and for
ties, and then end the path.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lossreg.arrays import Indices, Mask
from lossreg.clock import Clock
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.homotopy.engine.walk import (
    BLOCKED,
    BREAK,
    BROKE_DOWN,
    ENDED,
    NOBODY,
    PAUSED,
    RATCHET,
    RAY,
    Elements,
    Log,
    System,
    Walk,
)
from lossreg.solvers.homotopy.graphs import AT_ZERO, first_contact, slack
from lossreg.solvers.homotopy.phase import (
    NO_DRIVER,
    Batch,
    BreakdownError,
    Driver,
    Phase,
    Position,
    Verdict,
)
from lossreg.solvers.homotopy.screen import UNSCREENED, Screen
from lossreg.solvers.homotopy.spaces import Equations, Space

Keep = Callable[[Batch], Verdict]

COLUMN_LIMIT = 12_000  # The most columns whose products are held at once.
_FORESEEN = 2000  # Up to this many, screening is skipped if most columns seem likely to enter.
_SPARE_COLUMNS = 70
# Near copies of the active columns crowd out those that enter. So while violators cut stretches
# short, the spare columns grow, by up to this factor. Their products cost the square of that.
_MOST_SPARE_FACTOR = 4.0
_USUAL_PROGRESS = 0.6  # The share of a stretch that must hold, for their number to fall again.
_LOG_ENTRIES = 2**16  # The size of a log, ...
_LOG_SHARE = 0.05  # ... unless this share of X is more.
_GROWTH = 300.0  # How far multipliers may grow before their scales are measured again.
_NEARLY_TIED = 1e-9  # A column this near to entering, relatively, may be to blame for a failure.
_NO_COLUMNS: Indices = np.empty(0, np.intp)


class _Thresholds(NamedTuple):
    noise: float  # A rate must exceed this share of its terms, or it is taken for rounding error.
    end_ties: float  # An event this near to the end of the path, in widths of a tie, is skipped.


# At first, and after each failure of careful tracing. An exact fit has many ties at the end of its
# path, which rounding spreads out. Nearly dependent columns have true events there.
_THRESHOLDS = [
    _Thresholds(4e-14, 300),
    _Thresholds(4e-16, 1),
    _Thresholds(1e-11, 300),
    _Thresholds(1e-9, 300),
]


class Tracer:
    """Moves ``position`` along the path. ``tol`` is the relative gap that a vertex may have."""

    # The state of the current phase.
    _phase: Phase
    _screen: Screen | None
    _system: System | None  # Its factorization fits the position.
    _elements: Elements | None  # They are at the position, and no walk has used them.
    _violators: Indices  # Columns that the working set must take in.
    _spare_factor: float  # On the inactive columns of the working set.
    _failures: int  # Of careful tracing, since a stretch last held.
    _idle: float  # The events since ``t`` last moved.
    _is_start_proven: bool

    def __init__(
        self, space: Space, rule: int, position: Position, tol: float, clock: Clock
    ) -> None:
        self.space = space
        self.rule = rule
        self.position = position
        self.tol = tol
        self.clock = clock
        self.deadline = Deadline(clock)
        self.is_careful = False
        self.outcome = ENDED  # How the last phase ended.
        self._zero_segments = position.segments[: space.coefs * space.families].copy()
        self._zero_segments[: space.coefs] = AT_ZERO  # An intercept may be free from the start.
        self._entering = _NO_COLUMNS  # Where the last stretch failed.

    def turn_careful(self) -> None:
        self.is_careful = True
        self.space = self.space.for_careful_tracing(self.position)

    def follow(self, phase: Phase, keep: Keep | None = None) -> bool:
        """Hand the phase's vertices to ``keep``, and return whether it has had enough.

        Without it, they are not checked. Raises ``BreakdownError`` if rounding stops the phase.
        """
        self._begin(phase)
        while True:
            self.clock.require_time()
            try:
                walk = self._walk()
            except np.linalg.LinAlgError:
                self._recover()
                continue
            outcome = walk.run()
            log = walk.log
            screened, violators = self._screened(log)
            if screened == log.count and outcome in (RAY, BLOCKED):
                # A column outside the working set may yet end an edge that looks unbounded.
                violators = (
                    phase.eligible & (self.space.places[: self.space.coefs] < 0)
                ).nonzero()[0]
            self._spare_factor *= 2 ** (_USUAL_PROGRESS - screened / log.count)
            self._spare_factor = min(max(self._spare_factor, 1.0), _MOST_SPARE_FACTOR)
            is_last = outcome in (ENDED, RAY, BLOCKED) and not len(violators)
            verdict = Verdict(screened)
            if keep is not None and screened > 1:
                verdict = keep(self._batch(log, screened, is_last and outcome == RAY))
            if verdict.is_enough:
                return True
            self._advance(walk, verdict.kept, violators)
            if verdict.kept == log.count and is_last:
                self.outcome = outcome
                return False
            if verdict.kept < log.count or outcome != PAUSED:
                self._system = None
            if verdict.kept < screened or (outcome == BROKE_DOWN and not walk.events):
                self._recover()
            elif verdict.kept == log.count:
                self._failures = 0
            del walk, log  # Their memory is free for the next.

    def active_columns(self) -> Indices:
        """The columns that are active, are on the verge of it, or were about to enter."""
        columns = self.space.columns
        elements = self._placed_elements()
        slacks = slack(elements.ends, elements.values(), self.position.t)[: len(columns)]
        tied = columns[slacks <= _NEARLY_TIED * self.space.u_scale[0]]
        return np.unique([*self._is_active().nonzero()[0], *tied, *self._entering]).astype(np.intp)

    def _begin(self, phase: Phase) -> None:
        """Set ``t`` to the start of the phase, and choose whether to screen."""
        position = self.position
        position.t = phase.start or phase.falls_from
        position.driver = NO_DRIVER
        self._phase = replace(phase, graphs=self.space.completed(phase.graphs))
        self._screen = None
        self._system = None
        self._elements = None
        self._violators = _NO_COLUMNS
        self._spare_factor = 1.0
        self._failures = 0
        self._idle = 0.0
        self._is_start_proven = False
        if phase.heading < 0 and np.count_nonzero(phase.eligible) > UNSCREENED:
            self._begin_screened()
        else:
            self._select((self._is_active() | phase.eligible).nonzero()[0])
            self._elements = self._placed_elements()
            if phase.heading < 0:
                position.t = self._first_t(self._elements)

    def _begin_screened(self) -> None:
        self._select(self._is_active().nonzero()[0])
        self.position.t = self._first_t(self._placed_elements())
        screen = self._new_screen()
        self.position.t = max(self.position.t, screen.first_contact())
        is_few = self.space.coefs <= _FORESEEN
        if is_few and self._has_outgrown_screen(screen.beyond(self._phase.end)):
            self._select(np.arange(self.space.coefs))
        else:
            screen.start(self.position.t)
            self._screen = screen

    def _first_t(self, elements: Elements) -> float:
        start = self._phase.falls_from or first_contact(elements.ends, elements.values())
        return max(start, self._phase.end)

    def _walk(self) -> Walk:
        """The next stretch, from the position. Raises ``LinAlgError`` if it cannot start."""
        phase = self._phase
        position = self.position
        active = self._is_active().nonzero()[0]
        length = self._stretch_length(len(active))
        if self._screen is not None:
            spare = int(self._spare_factor * (_SPARE_COLUMNS + 2 * length))
            self._select_strong_set(self._screen, active, spare)
        elements = self._elements or self._placed_elements()
        previous = self._system
        self._elements = None
        self._system = None

        driver = position.driver
        place = NOBODY if driver.element == NOBODY else self.space.places[driver.element]
        elements.set_edge(position.t, place, driver.heading, driver.former_segment)
        noise, end_ties = _THRESHOLDS[self._failures]
        equations = Equations(elements, phase.heading, noise, self.deadline)
        system = self.space.system(equations, self.is_careful)
        if previous is None:
            system.factorize()
        else:
            system.inherit(previous, self.space.places)
        self._system = system
        t_pause = _GROWTH * max(position.t, 1.0) if phase.scales_loss else np.inf
        return Walk(system, length, phase.end, t_pause, end_ties, self._idle, self.is_careful)

    def _placed_elements(self) -> Elements:
        """The working set, at the position."""
        space = self.space
        graphs = self._phase.graphs
        width = len(space.columns)
        inputs = self.position.inputs[space.index]
        if self.rule == RATCHET:
            graphs[BREAK, 1, space.columns] = inputs[:width]
        u_scale = space.u_scale[space.index]
        if len(inputs) > width:
            u_scale *= max(np.abs(inputs[width:]).sum() / u_scale[0], 1.0)
        z_scale = space.problem.region.extent[space.columns]
        segments = self.position.segments[space.index]
        elements = Elements(graphs, self.rule, space.index, segments, z_scale, u_scale)
        elements.set_point(inputs, space.outputs(inputs[None, :])[0])
        return elements

    def _screened(self, log: Log) -> tuple[int, Indices]:
        """How many vertices the columns outside the working set allow, and which do not."""
        if self._screen is None:
            return log.count, _NO_COLUMNS
        return self._screen.check(log.t[: log.count], log.inputs[: log.count])

    def _batch(self, log: Log, count: int, ends_in_ray: bool) -> Batch:
        width = len(self.space.columns)
        inputs = log.inputs[:count]
        with np.errstate(over="ignore", invalid="ignore"):  # The audit rejects such a vertex.
            outputs = self.space.outputs(inputs)
        return Batch(
            t=log.t[:count],
            columns=self.space.columns,
            coefs=inputs[:, :width],
            neg_gradients=outputs[:, :width],
            segments=log.segments[:count, :width],
            multipliers=self.space.multipliers(inputs),
            excess=log.audit(outputs, self.tol, self._is_start_proven),
            graphs=self._phase.graphs,
            is_careful=self.is_careful,
            ends_in_ray=ends_in_ray,
        )

    def _advance(self, walk: Walk, count: int, violators: Indices) -> None:
        """Move the position on to the last of some vertices."""
        log = walk.log
        position = self.position
        index = self.space.index
        position.t = float(log.t[count - 1])
        position.inputs[index] = log.inputs[count - 1]
        position.segments[index] = log.segments[count - 1]
        element, heading, former_segment = log.drivers[count - 1].tolist()
        if element != NOBODY:
            element = int(index[element])
        position.driver = Driver(element, heading, former_segment)
        self._idle = walk.idle
        self._is_start_proven |= count > 1
        if count <= 2 and len(self._violators):  # Without progress, earlier violators must stay.
            violators = np.union1d(self._violators, violators)
        self._violators = violators
        if count < log.count:
            columns = self.space.columns
            ahead = log.segments[count : min(count + 2, log.count), : len(columns)]
            self._entering = columns[(ahead != AT_ZERO).any(axis=0)]

    def _recover(self) -> None:
        """Prepare to run a stretch again, after rounding has defeated it."""
        if self.is_careful:
            self._failures += 1
            if self._failures == len(_THRESHOLDS):
                raise BreakdownError(self.active_columns())
        else:
            columns = self.space.columns
            self.turn_careful()
            self._select(columns)
            self._phase = replace(self._phase, graphs=self.space.completed(self._phase.graphs))
            self._idle = 0.0
        if self._screen is not None:
            self._screen = self._new_screen()

    def _is_active(self) -> Mask:
        """The columns with an element that is off its segment at zero."""
        position = self.position
        size = len(self._zero_segments)
        away = (position.segments[:size] != self._zero_segments) | (position.inputs[:size] != 0)
        if 0 <= position.driver.element < size:
            away[position.driver.element] = True
        # Each column stands for one element, or two.
        return away[: self.space.coefs] | away[-self.space.coefs :]

    def _select_strong_set(self, screen: Screen, active: Indices, spare: int) -> None:
        wanted = screen.nearest(np.union1d(active, self._violators), spare)
        if self._has_outgrown_screen(len(wanted)):
            wanted = np.arange(self.space.coefs)
            self._screen = None
        self._select(wanted)

    def _has_outgrown_screen(self, wanted: int) -> bool:
        """On tall data, all columns' products soon cost less than copies of most columns."""
        rows, columns = self.space.design.shape
        return self.space.holds_products and columns <= min(2 * wanted, rows, COLUMN_LIMIT)

    def _select(self, columns: Indices) -> None:
        if len(columns) > COLUMN_LIMIT and self.space.holds_products:
            raise BreakdownError(columns, too_large=True)
        self.space.select(columns if len(columns) else np.zeros(1, np.intp))

    def _new_screen(self) -> Screen:
        space = self.space
        size = len(self._zero_segments)
        at_rest = Elements(
            self._phase.graphs,
            self.rule,
            np.arange(size),
            self._zero_segments,
            space.problem.region.extent,
            space.u_scale[:size],
        )
        dual_bounds = np.hsplit(at_rest.ends, space.families)
        return Screen(space, dual_bounds, self.position.inputs[space.index], self.position.t)

    def _stretch_length(self, active: int) -> int:
        """Edges between two checks. A longer stretch needs a larger working set."""
        if self._screen is None:
            wanted = 256 + active // 2
        elif len(self.position.inputs) > self.space.coefs:  # Rows have events too.
            wanted = 40 + active // 10
        else:
            wanted = 20 + active // 10
        entries = max(_LOG_ENTRIES, int(_LOG_SHARE * self.space.design.stored))
        return min(wanted, 8 + entries // len(self.space.index))
