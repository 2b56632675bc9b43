"""What lossreg raises and warns of, beyond ``ValueError`` and ``TypeError``."""

import contextlib
import functools
import inspect
import os
import traceback
import warnings
from collections.abc import Hashable, Iterator, Sequence
from contextvars import ContextVar
from itertools import takewhile

# The package, and the modules of the decorators that stand between its calls.
_NOT_USERS = os.path.dirname(__file__) + os.sep, contextlib.__file__, functools.__file__
_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class InfeasibleError(ValueError):
    """No coefficients satisfy the constraints."""

    @classmethod
    def of(cls, label: str) -> "InfeasibleError":
        return cls(f"{label} is infeasible: no coefficients satisfy all its constraints.")


class NoMinimizerError(ValueError):
    """The objective keeps falling as the coefficients grow."""

    columns: Sequence[Hashable] = ()  # The names of those that grow, where they are known.


class UnprovenError(RuntimeError):
    """A point of a grid cannot be proven, and the caller has a way to go on without it."""


class UndefinedScoreError(ValueError):
    """A score has no value on some held-out rows."""


class BackendError(RuntimeError):
    """A CVXPY backend took the problem and gave no usable answer."""


class PathError(Exception):
    """A solver could not find even the first point of a path."""


class AccuracyWarning(UserWarning):
    """An answer falls short of what was asked for."""


def warn(message: str) -> None:
    """Issue an ``AccuracyWarning`` that points at the user's line."""
    if (messages := _collected.get()) is not None:
        return messages.append(message)
    frames = traceback.walk_stack(inspect.currentframe())
    inside = takewhile(lambda entry: entry[0].f_code.co_filename.startswith(_NOT_USERS), frames)
    warnings.warn(message, AccuracyWarning, stacklevel=1 + len(list(inside)))


@contextlib.contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Within it, this thread's calls of ``warn`` add to a list instead, for a worker to return."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)
