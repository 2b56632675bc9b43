"""What follows a running search: it shows the progress, and says when the search must end."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from lossreg.arrays import Vector


class Search(Protocol):
    @property
    def nodes(self) -> int: ...

    @property
    def effort(self) -> float:
        """The work so far, in units of roughly a second."""

    @property
    def has_start(self) -> bool:
        """Whether its heuristic is over, and a feasible subset is known."""

    def run(self, watch: "Watch") -> Vector:
        """Search until the watch expires. Returns bounds, by size, on the subsets left unseen."""


@dataclass(eq=False)
class Watch:
    """A search reads it now and then, as other solvers read a ``Clock``."""

    search: Search
    must_end: Callable[[Search], bool]
    bar: Any
    shown: int = 0
    has_ended: bool = False

    @property
    def expired(self) -> bool:
        self.show_progress()
        self.has_ended = self.has_ended or self.must_end(self.search)
        return self.has_ended

    def show_progress(self) -> None:
        self.bar.update(self.search.nodes - self.shown)
        self.shown = self.search.nodes
