"""Follows a course one stretch at a time, and lets out only what has been checked."""

from collections.abc import Callable, Iterator

import numpy as np

from lossreg.arrays import Indices, Mask
from lossreg.solvers.homotopy.course import Batch, Course, DefeatedError, Position
from lossreg.solvers.homotopy.kernels import loop
from lossreg.solvers.homotopy.kernels.state import HINGE
from lossreg.solvers.homotopy.screen import Screen
from lossreg.solvers.homotopy.spaces import Space
from lossreg.solvers.homotopy.stairs import AT_REST, placed
from lossreg.solvers.homotopy.stretch import Stretch

COLUMN_LIMIT = 12_000  # The most columns whose products are held at once.
_UNSCREENED = 600  # Up to this many columns, screening costs more than it saves.
_FORESEEN = 2000  # Up to this many, it is given up at the start if most seem likely to enter.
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
        self.rest = position.segments.copy()
        self.rest[: space.coefs] = AT_REST  # An intercept may be free from the start.
        self.outcome = loop.ENDED  # How the last course ended.
        self._soon = _NONE, np.empty((0, 0), np.int8)  # Columns, and their next few segments.

    def follow(self, course: Course, vouch: Callable[[Batch, int], bool]) -> Iterator[Batch]:
        """``vouch(batch, k)`` has the last word on an edge that the audit cannot pass.

        A stretch that fails is run again from its last good vertex: with the columns that spoiled
        it, or else with a fresh factorization and more distrust of small rates.
        """
        screen, stretch = self._begin(course)
        spoilers, retries, idle, carried = _NONE, 0, 0.0, None
        while True:
            busy = self._busy().nonzero()[0]
            length = self._stretch_length(len(busy), screen is not None)
            if screen is not None:
                wanted = screen.nearest(np.union1d(busy, spoilers), _SPARE_COLUMNS + 2 * length)
                if self._has_outgrown_screen(len(wanted)):
                    wanted, screen = np.arange(self.space.coefs), None
                self._select(wanted)
            stretch = stretch or Stretch(self.space, course, self.rule, self.position)
            try:
                stretch.prepare(_NOISES[retries], idle, carried)
                carried = None  # It may have been copied to a larger table.
                stretch.walk(length, self.poll)
            except np.linalg.LinAlgError:
                raise DefeatedError(self.in_play()) from None
            batch, status, logged = stretch.batch, stretch.status, len(stretch.log.t)
            fenced, found = (
                (logged, _NONE) if screen is None else screen.check(batch.t, stretch.log.inputs)
            )
            sound = next((k for k in stretch.doubtful_edges(fenced) if not vouch(batch, k)), fenced)
            stretch.advance(sound - 1)
            self._soon = batch.columns, batch.segments[sound - 1 : sound + 2].copy()
            yield batch.first(sound)

            if sound == logged and status in (loop.ENDED, loop.RAY, loop.WALL):
                # A column outside the working set may yet end an edge that looks endless.
                found = (course.eligible & (self.space.places[: self.space.coefs] < 0)).nonzero()[0]
                if status == loop.ENDED or not len(found):
                    self.outcome = status
                    return
            stuck = status == loop.SPENT and logged == 2 and stretch.idle == idle
            if sound < fenced or stuck:
                retries += 1
                if retries == len(_NOISES):
                    raise DefeatedError(self.in_play())
                screen = screen and self._screen(course)
            elif sound == logged:
                retries = 0
            spoilers = np.union1d(spoilers, found) if sound <= 2 else found
            idle = stretch.idle
            carried = stretch.carried if sound == logged else None
            stretch = None
            del batch  # Their memory is free for the next.

    def in_play(self) -> Indices:
        """The columns that are not at rest, or were about to leave it."""
        columns, segments = self._soon
        stirring = columns[(segments != self.rest[columns]).any(axis=0)]
        return np.union1d(self._busy().nonzero()[0], stirring)

    def _busy(self) -> Mask:
        """The columns with an element that is not at rest at zero."""
        position, size = self.position, self.space.coefs * self.space.families
        away = (position.segments[:size] != self.rest[:size]) | (position.inputs[:size] != 0)
        if position.drive is not None and 0 <= position.drive[HINGE] < size:
            away[int(position.drive[HINGE])] = True
        return away[: self.space.coefs] | away[-self.space.coefs :]  # One family, or two.

    def _has_outgrown_screen(self, wanted: int) -> bool:
        """On tall data, all columns' products soon cost less than copies of most columns."""
        rows, columns = self.space.problem.design.shape
        return self.space.holds_products and columns <= min(2 * wanted, rows, COLUMN_LIMIT)

    def _select(self, columns: Indices) -> None:
        if len(columns) > COLUMN_LIMIT and self.space.holds_products:
            raise DefeatedError(columns, too_large=True)
        self.space.select(columns if len(columns) else np.zeros(1, np.intp))

    def _begin(self, course: Course) -> tuple[Screen | None, Stretch | None]:
        """Set ``t`` to the start of the course. Returns its screen, or else its first stretch."""
        position = self.position
        position.t, position.drive = course.start or 0.0, None
        screened = course.start is None and np.count_nonzero(course.eligible) > _UNSCREENED
        self._select((self._busy() | (course.eligible & (not screened))).nonzero()[0])
        stretch = Stretch(self.space, course, self.rule, position)
        if course.start is None:
            position.t = max(stretch.first_contact(), course.end)
        if not screened:
            return None, stretch
        screen = self._screen(course)
        position.t = max(position.t, screen.first_contact())
        if self.space.coefs <= _FORESEEN and self._has_outgrown_screen(screen.beyond(course.end)):
            self._select(np.arange(self.space.coefs))
            return None, Stretch(self.space, course, self.rule, position)
        screen.start(position.t)
        return screen, None

    def _screen(self, course: Course) -> Screen:
        space, position = self.space, self.position
        every = np.arange(space.coefs * space.families)
        at_rest = placed(course.stairs, every, space.coefs, self.rule, space.u_scale, self.rest)
        fences = np.hsplit(at_rest.shape[:4], space.families)
        return Screen(space, fences, position.inputs[space.index], position.t)

    def _stretch_length(self, busy: int, screened: bool) -> int:
        """Vertices between two checks. A longer stretch needs a larger working set."""
        has_rows = len(self.position.inputs) > self.space.coefs
        wanted = 20 * (1 + has_rows) + busy // 10 if screened else 256 + busy // 2
        entries = max(_LOG_ENTRIES, int(_LOG_SHARE * self.space.problem.design.stored))
        return min(wanted, 8 + entries // len(self.space.index))
