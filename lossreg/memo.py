"""Work that all the folds of one call share.

Nothing is kept beyond the call, since a user's formula may read variables that change.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Result = TypeVar("Result")

_results: ContextVar[dict[Hashable, Any] | None] = ContextVar("results", default=None)


@contextmanager
def sharing_results() -> Iterator[None]:
    """Within it, and on the threads that it starts, ``shared`` computes each result once."""
    token = _results.set({})
    try:
        yield
    finally:
        _results.reset(token)


def shared(key: Hashable, compute: Callable[[], Result]) -> Result:
    results = _results.get()
    if results is None:
        return compute()
    if key not in results:
        results[key] = compute()
    return results[key]
