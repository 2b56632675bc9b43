"""Releasing the copy of all the rows while the folds run, so that ``cv`` holds one at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

from lossreg.data.dataset import Dataset
from lossreg.model.problem import Problem

_LEAST_ENTRIES = 2**17  # A smaller design is not worth the time that it takes to build again.


@contextmanager
def set_aside(problem: Problem, prepare: Callable[[], Dataset]) -> Iterator[None]:
    """Within it the problem has no design. ``prepare`` must give the same dataset again.

    The design is emptied and refilled in place, since the path and its solver refer to it too.
    """
    if problem.design.stored < _LEAST_ENTRIES:
        yield
        return
    _drop_cached_properties(problem.loss)
    attributes = vars(problem.design)
    attributes.clear()
    try:
        yield
    finally:
        attributes.update(vars(prepare().design))


def _drop_cached_properties(owner: object) -> None:
    for name in list(vars(owner)):
        if isinstance(getattr(type(owner), name, None), cached_property):
            del vars(owner)[name]
