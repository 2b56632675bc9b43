"""Branch and bound as a solver."""

import time
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from lossreg.arrays import Vector
from lossreg.clock import Clock, paused
from lossreg.errors import BackendError, InfeasibleError
from lossreg.model.counted import CountedProblem
from lossreg.results.solution import Solution
from lossreg.solvers.interface import Auto
from lossreg.solvers.settings import Extent
from lossreg.solvers.subsets.factor import Squares
from lossreg.solvers.subsets.general import GeneralSearch, try_subset
from lossreg.solvers.subsets.menu import Board, Entry, Menu
from lossreg.solvers.subsets.models import rank_of
from lossreg.solvers.subsets.refit import Refitter
from lossreg.solvers.subsets.scope import NAME, has_bounds, is_compiled, require_hope

_REFITS = 400  # Beyond this many, the constraints matter too much to be left out of the bounds.
_SECONDS_PER_REPORT = 0.1
_GRACE_SECONDS = 0.5  # To finish the fit that is under way when the time is up.


class Search(Protocol):
    @property
    def nodes(self) -> int: ...

    @property
    def effort(self) -> float:
        """The work so far, in units of roughly a second."""

    @property
    def has_start(self) -> bool:
        """Whether its heuristic is over, and a feasible subset is known."""

    def step(self) -> bool:
        """Search for a moment. Returns whether any of the tree is left."""

    def abandon(self) -> None:
        """Tell the board what is known of the subsets that were not seen."""


@dataclass(eq=False)
class Searcher:
    """Fills in a board."""

    board: Board
    auto: Auto
    clock: Clock
    progress: bool | None = None
    timed_out: bool = False
    squares: Squares | None = None  # Set if they are the whole convex problem.

    def __post_init__(self) -> None:
        self.menu, self.refits = self.board.menu, 0
        clock = self.clock.extended(_GRACE_SECONDS)
        self.refitter = Refitter(self.menu.problem, self.menu.lam, self.board.tol, self.auto, clock)

    def run(self, first_only: bool = False) -> None:
        """``first_only`` stops soon after the first feasible subset, and leaves no bounds."""
        menu, board = self.menu, self.board
        if not first_only and (board.by_size or not (menu.prices.any() or has_bounds(menu))):
            self._require_hope(menu.most if has_bounds(menu) else min(menu.most, menu.problem.n))
        with Extent(progress=self.progress).bar(desc="search", unit=" nodes") as bar:
            if is_compiled(menu) and self._follow(self._triangular(), bar, first_only):
                return
            self._follow(GeneralSearch(board, self.refitter), bar, first_only)

    def theta(self, size: int, exists: bool = False) -> Vector:
        """The best model under a size. ``exists`` skips the check that it is a minimizer."""
        entry, label = self.board.entries[size], self.menu.problem.label
        used = self.menu.columns(entry.items)
        if entry.value == np.inf:
            if self.board.bounds()[-1] == np.inf:
                raise InfeasibleError.of(label)
            raise BackendError(f"The search for {label} ended before it found a feasible model.")
        if entry.theta is None:
            assert self.squares is not None
            return self.squares.solve(used)
        if not exists:
            self.refitter.require_minimizer(used, entry.theta)
        return entry.theta

    def freedom(self, size: int) -> int:
        used = self.menu.columns(self.board.entries[size].items)
        if self.squares is None:
            return rank_of(self.menu.problem, used)
        if self.menu.always.any() or np.any(self.menu.widths > 1):
            return self.squares.rank(used)
        return int(used.sum()) + self.menu.problem.layout.has_intercept  # None is redundant.

    def first_model(self, problem: CountedProblem) -> Solution:
        """A feasible model, by a heuristic if that finds one."""
        self.run(first_only=True)
        return Solution(problem, self.menu.lam, self.theta(-1, exists=True), NAME)

    def solution(self, problem: CountedProblem, size: int, name: str) -> Solution:
        """The best subset under a size. Its objective is computed afresh from the data."""
        entry, lam = self.board.entries[size], self.menu.lam
        theta, bound = self.theta(size), float(self.board.bounds()[size])
        if not problem.is_known:
            closed = bound >= entry.value - self.board.tol * abs(entry.value) - problem.rounding(
                theta
            )
            return Solution(problem, lam, theta, name, converged=closed, timed_out=self.timed_out)
        return Solution(
            problem, lam, theta, name, max(bound, problem.floor), timed_out=self.timed_out
        )

    def _triangular(self) -> Search:
        with paused():
            from lossreg.solvers.subsets.triangular import TriangularSearch, relaxation

        squares = relaxation(self.menu)
        self.squares = squares if self.menu.problem.region.is_everywhere else None
        return TriangularSearch(self.board, squares, self._settle, self.refitter.clock)

    def _settle(self, entry: Entry) -> None:
        if self.squares is not None:
            self.board.offer(entry)
        elif self.clock.expired and self.board.to_beat[-1] < np.inf:
            self.board.leave(len(entry.items), entry.value)
        else:
            try_subset(self.board, self.refitter, entry.items, self.board.entries[-1].theta)
            self.refits += 1

    def _follow(self, search: Search, bar: Any, first_only: bool) -> bool:
        """Returns False if the search gave way to the general one."""
        board, shown, reported = self.board, 0, time.monotonic()
        # Bounds can prune a vast tree to a few nodes, so a search is tried before it is refused.
        on_trial = not first_only and not board.by_size
        if on_trial and not has_bounds(self.menu) and is_compiled(self.menu):
            self._require_hope(board.most)
        while len(self.menu) and not (first_only and search.has_start) and search.step():
            if self.clock.expired and (board.to_beat[-1] < np.inf or search.effort > 1):
                self.timed_out = True
                search.abandon()
                break
            if on_trial and search.effort > 1:
                on_trial = False
                self._require_hope(board.most)
            if self.refits > _REFITS and not isinstance(search, GeneralSearch):
                return False
            if time.monotonic() > reported + _SECONDS_PER_REPORT:
                bar.update(search.nodes - shown)
                shown, reported = search.nodes, time.monotonic()
        bar.update(search.nodes - shown)
        return True

    def _require_hope(self, most: int) -> None:
        if not self.clock.is_limited:
            require_hope(self.menu, most)


def solve(
    problem: CountedProblem,
    lam: float,
    tol: float,
    clock: Clock,
    auto: Auto,
    progress: bool | None = None,
) -> Solution:
    board = Board(Menu.of(problem, lam), False, tol)
    searcher = Searcher(board, auto, clock, progress)
    searcher.run()
    return searcher.solution(problem, -1, NAME)
