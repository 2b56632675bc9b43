"""How kernels are compiled: each entry point once, together with the helpers that it calls.

Numba would optimize every helper and turn it into machine code, and then do so again within each
of its callers, and theirs. That takes at least half as long again.
"""

import hashlib
import time
from collections.abc import Callable
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder

from lossreg.clock import discount

# For what kernels do not contain: with blocks, closures, exceptions, literals, array expressions.
_IDLE_PASSES = {
    "WithLifting", "InlineClosureLikes", "RewriteSemanticConstants", "DeadBranchPrune",
    "RewriteDynamicRaises", "MakeFunctionToJitFunction", "FindLiterallyCalls", "LiteralUnroll",
    "LiteralPropagationSubPipelinePass", "NopythonRewrites", "InlineOverloads", "GenericRewrites",
}  # fmt: skip
_SMALL = 12  # A helper with more basic blocks is called, not copied into each of its callers.


class _Typing:
    """Numba's typing context, with a memory: inference asks about each operation many times."""

    def __init__(self, context: Any) -> None:
        self.context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self.context, name)

    def resolve_function_type(self, function: Any, args: Any, keywords: Any) -> Any:
        return _signature(self.context, function, *args, **dict(keywords))


@cache
def _signature(context: Any, function: Any, /, *args: Any, **keywords: Any) -> Any:
    return context.resolve_function_type(function, args, keywords)


class _Code(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout


class _HelperCode(_Code):
    """It stays as it was written until an entry point takes it in."""

    def finalize(self) -> None:
        self._finalized = True

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if len(function.blocks) > _SMALL and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)


class _EntryCode(_Code):
    def add_linking_library(self, library: Any) -> None:
        super().add_linking_library(library)
        for called in library._linking_libraries if isinstance(library, _HelperCode) else []:
            self.add_linking_library(called)

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage.name == "linkonce_odr":
                function.linkage = "internal"  # So that none is kept once it has been inlined.
        passes, builder = self.codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _EntryCompiler(CompilerBase):
    code: type[_Code] = _EntryCode

    def define_pipelines(self) -> list[Any]:
        state, pipeline = self.state, DefaultPassBuilder.define_nopython_pipeline(self.state)
        state.typingctx = _Typing(state.typingctx)
        state.library = self.code(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        pipeline.passes = [each for each in pipeline.passes if each[0].__name__ not in _IDLE_PASSES]
        return [pipeline]


class _HelperCompiler(_EntryCompiler):
    code = _HelperCode

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.flags.no_compile = True
        result = super().compile_extra(function)
        # Numba finds a helper by its entry point: any built-in method, since none calls it.
        token = result.fndesc.__sizeof__
        self.state.targetctx.insert_user_function(token, result.fndesc, [result.library])
        return result._replace(entry_point=token)


# Without its runtime, Numba counts no references to the many arrays that are passed around.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
HELPER = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": _HelperCompiler}
_helper = partial(njit, **HELPER)

_entry = partial(njit, nogil=True, pipeline_class=_EntryCompiler, **_OPTIONS)
kernel: Callable[..., Any] = _helper()
inlined: Callable[..., Any] = _helper(forceinline=True)  # Into a vector loop.
view: Callable[..., Any] = _helper(inline="always")  # It may return a slice.
vectorized: Callable[..., Any] = _helper(fastmath={"reassoc", "contract"})


def entry(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that Python calls. It is cached on disk, if there is a place to write to.

    Numba checks only the kernel's own file for changes, but names the cache after the kernel.
    With a digest of all kernel sources in that name, a change to a helper compiles it again.
    """
    function.__qualname__ += f"_{_digest()}"
    try:
        compiled = _entry(cache=True)(function)
    except RuntimeError:  # Numba found no writable directory.
        compiled = _entry(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        known, start = len(compiled.signatures), time.monotonic()
        result = compiled(*arguments)
        if len(compiled.signatures) > known:
            discount(time.monotonic() - start)
        return result

    return call


@cache
def _digest() -> str:
    sources = sorted(Path(__file__).parent.parent.glob("**/kernels/*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]
