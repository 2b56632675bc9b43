"""Follows a phase one stretch at a time, and yields only vertices that have been checked."""

from collections.abc import Callable, Iterator

import numpy as np

from lossreg.arrays import Indices, Mask
from lossreg.solvers.homotopy.graphs import AT_ZERO, placed
from lossreg.solvers.homotopy.kernels import loop
from lossreg.solvers.homotopy.kernels.state import DRIVER
from lossreg.solvers.homotopy.phase import Batch, BreakdownError, Phase, Position
from lossreg.solvers.homotopy.screen import Screen
from lossreg.solvers.homotopy.spaces import Space
from lossreg.solvers.homotopy.stretch import Stretch

COLUMN_LIMIT = 12_000  # The most columns whose products are held at once.
_UNSCREENED = 600  # Up to this many columns, screening costs more than it saves.
_FORESEEN = 2000  # Up to this many, screening is skipped if most columns seem likely to enter.
_SPARE_COLUMNS = 70
_NOISES = (4e-14, 1e-11, 1e-9)  # The rounding that a rate must exceed, at first and on each retry.
_LOG_ENTRIES, _LOG_SHARE = 2**16, 0.05  # The size of a log, unless this share of X is more.
_NONE: Indices = np.empty(0, np.intp)


class Tracer:
    """``poll`` is called often, and may raise to stop the tracing."""

    def __init__(
        self, space: Space, rule: int, position: Position, poll: Callable[[], None]
    ) -> None:
        self.space, self.rule, self.position, self.poll = space, rule, position, poll
        self.zero_segments = position.segments.copy()
        self.zero_segments[: space.coefs] = AT_ZERO  # An intercept may be free from the start.
        self.outcome = loop.ENDED  # How the last phase ended.
        self._soon = _NONE, np.empty((0, 0), np.int16)  # Columns, and their next few segments.

    def follow(self, phase: Phase, verify: Callable[[Batch, int], bool]) -> Iterator[Batch]:
        """Yield the phase's vertices. ``verify(batch, k)`` decides an edge that fails the KKT
        check.

        A stretch that fails is run again from its last good vertex: with the violating columns
        added, or else with a fresh factorization and a higher threshold for small rates.
        """
        screen, stretch = self._begin(phase)
        violators, retries, idle, factorization = _NONE, 0, 0.0, None
        while True:
            active = self._is_active().nonzero()[0]
            length = self._stretch_length(len(active), screen is not None)
            if screen is not None:
                wanted = screen.nearest(np.union1d(active, violators), _SPARE_COLUMNS + 2 * length)
                if self._has_outgrown_screen(len(wanted)):
                    wanted, screen = np.arange(self.space.coefs), None
                self._select(wanted)
            stretch = stretch or Stretch(self.space, phase, self.rule, self.position)
            try:
                stretch.prepare(_NOISES[retries], idle, factorization)
                factorization = None  # It may have been copied to a larger table.
                stretch.walk(length, self.poll)
            except np.linalg.LinAlgError:
                raise BreakdownError(self.active_columns()) from None
            batch, status, logged = stretch.batch, stretch.status, len(stretch.log.t)
            screened_count, found = (
                (logged, _NONE) if screen is None else screen.check(batch.t, stretch.log.inputs)
            )
            sound = next(
                (k for k in stretch.doubtful_edges(screened_count) if not verify(batch, k)),
                screened_count,
            )
            stretch.advance(sound - 1)
            self._soon = batch.columns, batch.segments[sound - 1 : sound + 2].copy()
            yield batch.first(sound)

            if sound == logged and status in (loop.ENDED, loop.RAY, loop.BLOCKED):
                # A column outside the working set may yet end an edge that looks unbounded.
                found = (phase.eligible & (self.space.places[: self.space.coefs] < 0)).nonzero()[0]
                if status == loop.ENDED or not len(found):
                    self.outcome = status
                    return
            stuck = status == loop.BROKE_DOWN and logged == 2 and stretch.idle == idle
            if sound < screened_count or stuck:
                retries += 1
                if retries == len(_NOISES):
                    raise BreakdownError(self.active_columns())
                screen = screen and self._screen(phase)
            elif sound == logged:
                retries = 0
            violators = np.union1d(violators, found) if sound <= 2 else found
            idle = stretch.idle
            factorization = stretch.factorization if sound == logged else None
            stretch = None
            del batch  # Their memory is free for the next.

    def active_columns(self) -> Indices:
        """The columns that are active, or were about to enter."""
        columns, segments = self._soon
        changing = columns[(segments != self.zero_segments[columns]).any(axis=0)]
        return np.union1d(self._is_active().nonzero()[0], changing)

    def _is_active(self) -> Mask:
        """The columns with an element that is off its segment at zero."""
        position, size = self.position, self.space.coefs * self.space.families
        away = (position.segments[:size] != self.zero_segments[:size]) | (
            position.inputs[:size] != 0
        )
        if position.drive is not None and 0 <= position.drive[DRIVER] < size:
            away[int(position.drive[DRIVER])] = True
        # Each column stands for one element, or two.
        return away[: self.space.coefs] | away[-self.space.coefs :]

    def _has_outgrown_screen(self, wanted: int) -> bool:
        """On tall data, all columns' products soon cost less than copies of most columns."""
        rows, columns = self.space.design.shape
        return self.space.holds_products and columns <= min(2 * wanted, rows, COLUMN_LIMIT)

    def _select(self, columns: Indices) -> None:
        if len(columns) > COLUMN_LIMIT and self.space.holds_products:
            raise BreakdownError(columns, too_large=True)
        self.space.select(columns if len(columns) else np.zeros(1, np.intp))

    def _begin(self, phase: Phase) -> tuple[Screen | None, Stretch | None]:
        """Set ``t`` to the start of the phase. Returns its screen, or else its first stretch."""
        position = self.position
        position.t, position.drive = phase.start or phase.falls_from, None
        screened = phase.start is None and np.count_nonzero(phase.eligible) > _UNSCREENED
        self._select((self._is_active() | (phase.eligible & (not screened))).nonzero()[0])
        stretch = Stretch(self.space, phase, self.rule, position)
        if phase.start is None:
            position.t = max(phase.falls_from or stretch.first_contact(), phase.end)
        if not screened:
            return None, stretch
        screen = self._screen(phase)
        position.t = max(position.t, screen.first_contact())
        if self.space.coefs <= _FORESEEN and self._has_outgrown_screen(screen.beyond(phase.end)):
            self._select(np.arange(self.space.coefs))
            return None, Stretch(self.space, phase, self.rule, position)
        screen.start(position.t)
        return screen, None

    def _screen(self, phase: Phase) -> Screen:
        space, position = self.space, self.position
        every = np.arange(space.coefs * space.families)
        at_rest = placed(
            phase.graphs, every, space.coefs, self.rule, space.u_scale, self.zero_segments
        )
        dual_bounds = np.hsplit(at_rest.shape[:4], space.families)
        return Screen(space, dual_bounds, position.inputs[space.index], position.t)

    def _stretch_length(self, active: int, screened: bool) -> int:
        """Vertices between two checks. A longer stretch needs a larger working set."""
        has_rows = len(self.position.inputs) > self.space.coefs
        wanted = 20 * (1 + has_rows) + active // 10 if screened else 256 + active // 2
        entries = max(_LOG_ENTRIES, int(_LOG_SHARE * self.space.design.stored))
        return min(wanted, 8 + entries // len(self.space.index))
