"""Running the branch and bound that suits a problem, and reading its results."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lossreg.arrays import Vector
from lossreg.clock import Clock
from lossreg.errors import BackendError, InfeasibleError, warn
from lossreg.model.cardinality import CardinalityProblem
from lossreg.results.solution import Solution
from lossreg.solvers.interface import Auto
from lossreg.solvers.settings import Extent
from lossreg.solvers.subsets.candidates import Candidates, Incumbent, Incumbents
from lossreg.solvers.subsets.factor import Squares
from lossreg.solvers.subsets.fits import rank_of
from lossreg.solvers.subsets.general import GeneralSearch, try_subset
from lossreg.solvers.subsets.perspective import PerspectiveSearch, has_perspective
from lossreg.solvers.subsets.refit import FITS_PER_SECOND, Refitter
from lossreg.solvers.subsets.scope import (
    NAME,
    can_enumerate,
    count_subsets,
    has_bounds,
    is_compiled,
    is_hopeless,
    require_hope,
)
from lossreg.solvers.subsets.start import Start
from lossreg.solvers.subsets.triangular import TriangularSearch, relaxation, set_up_effort
from lossreg.solvers.subsets.watch import Search, Watch

# Beyond this many refits, the constraints matter too much to be left out of the bounds.
_MOST_REFITS = 400
_GRACE_SECONDS = 0.5  # To finish the fit that is under way when the time is up.
# The effort that a search gets to find a first model, or to show that bounds prune a vast tree.
_TRIAL_EFFORT = 1.0
_SHORT_EFFORT = 0.1  # A search that ends within it needs no start and no second search.
_FEW_SUBSETS = 1000  # Among no more, a start would take as many fits as the search.
_PROMISING_GAP = 0.1  # A relative gap that the perspective relaxation may well close.
_PATIENCE_SECONDS = 3.0  # After this long, a search that may never end says so.


@dataclass(eq=False)
class Searcher:
    """Runs the search that suits a problem, and keeps its incumbents.

    Where the perspective relaxation applies, a search on it takes turns with the main one. Either
    can be far quicker than the other, and the first to finish proves the answer.
    """

    incumbents: Incumbents
    auto: Auto
    clock: Clock
    progress: bool | None = None
    timed_out: bool = False
    squares: Squares | None = None  # The least squares problem, if that is the whole convex part.
    refits: int = 0  # Of subsets that the compiled search proposed.
    is_on_trial: bool = False  # Whether the search may yet be refused as hopeless.
    has_started: bool = False  # Whether the heuristic start has been made.
    perspective: PerspectiveSearch | None = None
    earlier_effort: float = 0.0  # Of the set-up, and of a search that gave way to another.

    def __post_init__(self) -> None:
        self.candidates = self.incumbents.candidates
        self.patience: Clock | None = None if self.clock.is_limited else Clock(_PATIENCE_SECONDS)
        clock = self.clock.extended(_GRACE_SECONDS)
        self.refitter = Refitter(
            self.candidates.problem, self.candidates.lam, self.incumbents.tol, self.auto, clock
        )

    def run(self) -> None:
        candidates = self.candidates
        if not has_bounds(candidates):
            if self.incumbents.by_size or not candidates.costs.any():
                self._require_hope(min(candidates.most, candidates.problem.n))
        elif self.incumbents.by_size:
            self._require_hope(candidates.most)
        self._search(first_only=False)

    def first_model(self, problem: CardinalityProblem) -> Solution:
        """A feasible model, by a heuristic if that finds one. It proves no bounds."""
        self._search(first_only=True)
        return Solution(problem, self.candidates.lam, self.theta(-1, exists=True), NAME)

    def theta(self, size: int, exists: bool = False) -> Vector:
        """The best model under a size. ``exists`` skips the check that it is a minimizer."""
        incumbent = self.incumbents.best[size]
        if incumbent.value == np.inf:
            label = self.candidates.problem.label
            if self.incumbents.bounds()[-1] == np.inf:
                raise InfeasibleError.of(label)
            raise BackendError(f"The search for {label} ended before it found a feasible model.")
        used = self.candidates.columns(incumbent.features)
        if incumbent.theta is None:
            assert self.squares is not None
            return self.squares.solve(used)
        if not exists:
            self.refitter.require_minimizer(used, incumbent.theta)
        return incumbent.theta

    def freedom(self, size: int) -> int:
        used = self.candidates.columns(self.incumbents.best[size].features)
        if self.squares is None:
            return rank_of(self.candidates.problem, used)
        if self.candidates.always.any() or np.any(self.candidates.widths > 1):
            return self.squares.rank(used)
        # No selected feature is redundant.
        return int(used.sum()) + self.candidates.problem.layout.has_intercept

    def solution(self, problem: CardinalityProblem, size: int, name: str) -> Solution:
        """The best subset under a size. Its objective is computed afresh from the data."""
        lam = self.candidates.lam
        theta = self.theta(size)
        bound = float(self.incumbents.bounds()[size])
        if problem.is_known:
            bound = max(bound, problem.floor)
            return Solution(problem, lam, theta, name, bound, timed_out=self.timed_out)
        value = self.incumbents.best[size].value
        is_closed = bound >= value - self.incumbents.tol * abs(value) - problem.rounding(theta)
        return Solution(problem, lam, theta, name, converged=is_closed, timed_out=self.timed_out)

    def _search(self, first_only: bool) -> None:
        candidates = self.candidates
        is_single_fit = not (first_only or self.incumbents.by_size)
        needs_refits = not (is_compiled(candidates) and candidates.problem.region.is_everywhere)
        if needs_refits and count_subsets(candidates, candidates.most) > _FEW_SUBSETS:
            self._start()
        if first_only and self.incumbents.has_feasible:
            return
        with Extent(progress=self.progress).bar(desc="search", unit=" nodes") as bar:
            if is_compiled(candidates):
                if is_single_fit:
                    self.earlier_effort = set_up_effort(candidates)
                    if self._is_proven_meanwhile(0.0):
                        self.incumbents.record_bound(0, -np.inf)  # It leaves the other's bound.
                        return
                search = self._triangular()
                if is_single_fit and not has_bounds(candidates):
                    self._require_hope(self.incumbents.most)
                if self._follow(search, bar, first_only):
                    return
                self.earlier_effort += search.effort + self.refits / FITS_PER_SECOND
            self.refits = 0
            self._follow(GeneralSearch(self.incumbents, self.refitter), bar, first_only)

    def _start(self) -> None:
        if not self.has_started and len(self.candidates):
            self.has_started = True
            Start(self.incumbents, self.refitter, self.clock).find()
            if not self.incumbents.by_size and has_perspective(self.candidates):
                self.perspective = PerspectiveSearch(self.incumbents, self.refitter)

    def _is_proven_meanwhile(self, effort: float) -> bool:
        """Once the main search is no short one, let the other catch up with its ``effort``."""
        effort += self.earlier_effort + self.refits / FITS_PER_SECOND
        if effort < _SHORT_EFFORT:
            return False
        self._start()
        other = self.perspective
        if other is None:
            return False
        while other.effort < effort and not (other.is_finished or self.clock.expired):
            other.step()
        return other.is_finished

    def _triangular(self) -> Search:
        squares = relaxation(self.candidates)
        if self.candidates.problem.region.is_everywhere:
            self.squares = squares
        return TriangularSearch(self.incumbents, squares, self._consider, self.refitter.clock)

    def _consider(self, proposed: Incumbent) -> None:
        """Under constraints its value is only a lower bound, so the subset is fitted."""
        incumbents = self.incumbents
        if self.squares is not None:
            incumbents.offer(proposed)
        elif self.clock.expired and incumbents.has_feasible:
            incumbents.record_bound(len(proposed.features), proposed.value)
            self.timed_out = True
        else:
            try_subset(incumbents, self.refitter, proposed.features, incumbents.best[-1].theta)
            self.refits += 1

    def _follow(self, search: Search, bar: Any, first_only: bool) -> bool:
        """Run a search. Returns False if it ended early, to give way to the general one."""
        incumbents = self.incumbents
        if not len(self.candidates) or (first_only and search.has_start):
            return True
        self.is_on_trial = not (first_only or incumbents.by_size)
        watch = Watch(search, partial(self._must_end, first_only), bar)
        unseen = search.run(watch)
        watch.show_progress()
        if np.all(unseen >= incumbents.cutoffs) or (first_only and search.has_start):
            return True
        is_proven = self.perspective is not None and self.perspective.is_finished
        if is_proven or self._is_out_of_time(search):
            self.timed_out = not is_proven
            np.minimum(incumbents.unexplored, unseen, out=incumbents.unexplored)
            return True
        return False

    def _must_end(self, first_only: bool, search: Search) -> bool:
        if self._is_out_of_time(search) or (first_only and search.has_start):
            return True
        if self._is_proven_meanwhile(search.effort):
            return True
        if self.is_on_trial and search.effort > _TRIAL_EFFORT:
            self.is_on_trial = False
            self._require_hope(self.incumbents.most)
        if self.patience is not None and self.patience.expired:
            self._warn_if_endless()
        return self.refits > _MOST_REFITS

    def _warn_if_endless(self) -> None:
        candidates = self.candidates
        if self.is_on_trial and is_hopeless(candidates, self.incumbents.most):
            return  # It is about to end or to be refused.
        self.patience = None
        if not can_enumerate(candidates, self.incumbents.most):
            warn(
                f"The search for {candidates.problem.label} has not ended after "
                f"{_PATIENCE_SECONDS:g} s, and with up to {self.incumbents.most} of "
                f"{len(candidates)} columns it may not end in any useful time. Stop it with "
                "Ctrl-C, and set time_limit to get the best model found and its gap."
            )

    def _is_out_of_time(self, search: Search) -> bool:
        may_end = self.incumbents.has_feasible or search.effort > _TRIAL_EFFORT
        return may_end and self.clock.expired

    def _require_hope(self, most: int) -> None:
        is_promising = self.incumbents.floor >= (1 - _PROMISING_GAP) * self.incumbents.cutoffs[-1]
        if not (self.clock.is_limited or is_promising):
            require_hope(self.candidates, most)


def solve(
    problem: CardinalityProblem,
    lam: float,
    tol: float,
    clock: Clock,
    auto: Auto,
    progress: bool | None = None,
) -> Solution:
    incumbents = Incumbents(Candidates.of(problem, lam), by_size=False, tol=tol)
    searcher = Searcher(incumbents, auto, clock, progress)
    searcher.run()
    return searcher.solution(problem, -1, NAME)
