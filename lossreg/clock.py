"""Time limits, and calls that can be left before they return."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import copy_context
from typing import TypeVar

Result = TypeVar("Result")

WORK_PER_CALL = 1e8  # The operations that a compiled loop does between two chances for Ctrl-C.
_LONG_CALL = 2e9  # Floating-point operations that take a noticeable part of a second.
_POLL_SECONDS = 0.1
_thread = threading.local()


class OutOfTimeError(Exception):
    """The time limit ended some work that has no partial result."""


class Clock:
    """The time that is left of a limit. Time spent on loading or compiling does not count."""

    def __init__(self, seconds: float | None = None) -> None:
        self.is_limited = seconds is not None
        self._end = _now() + (math.inf if seconds is None else seconds)

    @property
    def left(self) -> float:
        return self._end - _now()

    @property
    def expired(self) -> bool:
        return self.left <= 0

    def require_time(self) -> None:
        if self.expired:
            raise OutOfTimeError

    def extended(self, seconds: float) -> "Clock":
        return Clock(self.left + seconds if self.is_limited else None)

    def call(
        self, function: Callable[[], Result], operations: float, daemon: bool = False
    ) -> Result:
        """``function()``, which may spend all its time in one library call.

        Python sees neither Ctrl-C nor the clock during such a call. So a long one runs on a
        thread, which is left to finish by itself if either stops the wait. Unless it is a
        ``daemon``, the process waits for it at exit: OpenBLAS hangs if it is shut down in a call.
        """
        if operations < _LONG_CALL:
            return function()
        future: Future[Result] = Future()

        def work() -> None:
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=copy_context().run, args=[work], daemon=daemon).start()
        while not wait([future], _POLL_SECONDS).done:
            self.require_time()
        return future.result()


@contextmanager
def paused() -> Iterator[None]:
    """Stop the clocks of this thread."""
    start = _now()
    try:
        yield
    finally:
        _thread.paused = time.monotonic() - start


def _now() -> float:
    return time.monotonic() - getattr(_thread, "paused", 0.0)


NO_LIMIT = Clock()
