"""Refusing what cannot fit in memory, before any of it is built."""

import psutil

_ALWAYS_FITS = 2**20  # Bytes for which it is not worth asking the system.


class TooLargeError(MemoryError, ValueError):
    """A request needs more memory than the machine has."""


def require_memory(size: float, what: str, advice: str) -> None:
    """``size`` is in bytes."""
    if size <= _ALWAYS_FITS:
        return
    total = psutil.virtual_memory().total
    if size > total:
        raise TooLargeError(
            f"{what} needs about {size / 1e9:,.3g} GB of memory, but this machine has "
            f"{total / 1e9:,.3g} GB. {advice}"
        )
