"""Time limits, and calls that can be left before they return."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from copy import copy
from typing import TypeVar

Result = TypeVar("Result")

_LONG_CALL = 2e9  # Floating-point operations that take a noticeable part of a second.
_POLL_SECONDS = 0.05
_OVERTIME_SHARE = 0.1  # Of the limit.
_LEAST_OVERTIME = 0.3  # In seconds.
_thread = threading.local()

# Once this event is set, nobody waits for the work of the current thread.
cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)


class OutOfTimeError(Exception):
    """The time limit ended some work that has no partial result."""


class CancelledError(BaseException):
    """The thread that waited for this work has stopped waiting."""


def stop_if_cancelled() -> None:
    event = cancellation.get()
    if event is not None and event.is_set():
        raise CancelledError


class Clock:
    """The time that is left of a limit. The time that importing CVXPY takes does not count."""

    def __init__(self, seconds: float | None = None) -> None:
        self.is_limited = seconds is not None
        self._seconds = math.inf if seconds is None else seconds
        self._end = _now() + self._seconds

    @property
    def left(self) -> float:
        stop_if_cancelled()
        return self._end - _now()

    @property
    def expired(self) -> bool:
        return self.left <= 0

    def require_time(self) -> None:
        if self.expired:
            raise OutOfTimeError

    def extended(self, seconds: float) -> "Clock":
        later = copy(self)
        later._end += seconds
        return later

    def with_overtime(self) -> "Clock":
        """The clock for what follows a stop, such as bounding the gap of the last point."""
        return self.extended(max(_OVERTIME_SHARE * self._seconds, _LEAST_OVERTIME))

    def call(
        self, function: Callable[[], Result], operations: float, daemon: bool = False
    ) -> Result:
        """``function()``, which may spend all its time in one library call.

        Python sees neither Ctrl-C nor the clock during such a call. So a long one runs on a
        thread, which is cancelled and left behind if either stops the wait. Unless it is a
        ``daemon``, the process waits for it at exit: OpenBLAS hangs if it is shut down in a call.
        """
        stop_if_cancelled()
        if operations < _LONG_CALL:
            return function()
        self.require_time()
        future: Future[Result] = Future()
        is_left_behind = threading.Event()

        def work() -> None:
            cancellation.set(is_left_behind)
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=copy_context().run, args=[work], daemon=daemon).start()
        try:
            while not wait([future], _POLL_SECONDS).done:
                self.require_time()
        finally:
            is_left_behind.set()
        return future.result()

    def finish(self, function: Callable[[], Result], operations: float) -> Result:
        """``function()``, which reads no clock. It is left once the overtime is up too."""
        if not self.is_limited:
            return function()
        return self.with_overtime().call(function, operations)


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
