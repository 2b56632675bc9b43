"""The Numba decorators of the kernels."""

import gc
import hashlib
import sys
import threading
from collections.abc import Callable
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

from numba import njit, typeof

from lossreg.clock import paused
from lossreg.text import is_terminal

_NOTICE_SECONDS = 1.0  # Loading a cached kernel takes less than this.

# Kernels allocate nothing, so they do without the runtime, as ``register_jitable`` documents. Numba
# then counts no references to the arrays that are passed around, which would double some times.
# They have no array expressions to rewrite, and only entry points are called from Python.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_rewrites": True, "no_cfunc_wrapper": True}
HELPER = _OPTIONS | {"no_cpython_wrapper": True}
_ANY_ORDER = {"reassoc", "contract"}  # Sums may be reordered, and fused with products.

kernel: Callable[..., Any] = njit(**HELPER)
# For a helper in a hot loop: a call would copy its tuples, and keep the loop from being vectorized.
inlined: Callable[..., Any] = njit(forceinline=True, **HELPER)
view: Callable[..., Any] = njit(inline="always", **HELPER)  # For a helper that returns a slice.
# For a helper with one caller and many callees. Numba optimizes those again at each level of calls.
merged = view
vectorized: Callable[..., Any] = njit(fastmath=_ANY_ORDER, **HELPER)
# Inlined, and vectorized too.
inlined_sum: Callable[..., Any] = njit(forceinline=True, fastmath=_ANY_ORDER, **HELPER)


def entry(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that Python calls. It is cached on disk, if there is a place to write to.

    Numba checks only the kernel's own file for changes, but names the cache after the kernel.
    With a digest of its own and the shared kernels in that name, a change to a helper compiles it
    again.
    """
    function.__qualname__ += f"_{_digest(Path(function.__code__.co_filename).parent)}"
    compile_ = partial(njit, function, nogil=True, **_OPTIONS)
    try:
        compiled = compile_(cache=True)
    except RuntimeError:  # Numba found no writable directory.
        compiled = compile_()
    loaded: set[type] = set()  # Kernels vary only in the type of their first argument.

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if type(arguments[0]) not in loaded:
            _load(compiled, arguments)
            loaded.add(type(arguments[0]))
        return compiled(*arguments)

    return call


def _load(compiled: Any, arguments: tuple[Any, ...]) -> None:
    """Compile a kernel, or read it from the cache. That counts against no time limit."""
    notice = threading.Timer(_NOTICE_SECONDS, _announce)
    notice.start()
    was_collecting = gc.isenabled()
    gc.disable()  # Garbage collection takes a seventh of the time to compile.
    try:
        with paused():
            compiled.compile(tuple(map(typeof, arguments)))
    finally:
        notice.cancel()
        if was_collecting:
            gc.enable()


@cache
def _announce() -> None:
    if is_terminal():
        print("lossreg is compiling a solver for its first use.", file=sys.stderr)


@cache
def _digest(folder: Path) -> str:
    sources = sorted({*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")})
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]
