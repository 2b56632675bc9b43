"""Holding BLAS to one thread, from any number of threads at once.

Some libraries have a limit for each thread, which that thread restores. Others have one for the
whole process, which is restored by whoever leaves last.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import LibController, ThreadpoolController

_lock = threading.Lock()
_holders: list[object] = []
_shared_limits: dict[LibController, int] = {}  # What they were before the first holder came.


@contextmanager
def one_blas_thread() -> Iterator[int | None]:
    """It gives the least limit that the user had set, or None if no library has one."""
    holder = object()
    own_limits: dict[LibController, int] = {}
    try:
        with _lock:
            _holders.append(holder)
            limits = [_lower(library, own_limits) for library in _libraries()]
        yield min(limits, default=None)
    finally:
        with _lock:
            _restore(own_limits)
            if holder in _holders:
                _holders.remove(holder)
            if not _holders:
                _restore(_shared_limits)


def _lower(library: LibController, own_limits: dict[LibController, int]) -> int:
    """Set the library's limit to 1, and return the user's."""
    limit = library.num_threads
    if limit == 1:
        return _shared_limits.get(library, 1)
    saved = _shared_limits if _is_process_wide(library) else own_limits
    saved[library] = limit
    library.set_num_threads(1)
    return limit


def _restore(limits: dict[LibController, int]) -> None:
    for library, limit in limits.items():
        if library.num_threads == 1:  # Any other value was set by the user in the meantime.
            library.set_num_threads(limit)
    limits.clear()


@cache
def _is_process_wide(library: LibController) -> bool:
    """Whether another thread can lower this thread's limit, which must be above 1."""
    other = threading.Thread(target=library.set_num_threads, args=[1])
    other.start()
    other.join()
    return library.num_threads == 1


@cache
def _libraries() -> list[LibController]:
    """Finding the loaded libraries takes longer than a small fold."""
    return [each for each in ThreadpoolController().lib_controllers if each.num_threads]
