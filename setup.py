"""Compile the solvers. All else about the package is in pyproject.toml.

LOSSREG_CHECKED=1 builds them with bounds checks and AddressSanitizer, for ``make test-checked``.
"""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

IS_CHECKED = os.environ.get("LOSSREG_CHECKED") == "1"
# Cython's support code for memoryviews is compiled once, into this module.
SHARED = "lossreg.solvers._cython"
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": IS_CHECKED,
    "initializedcheck": IS_CHECKED,
    "wraparound": False,
    "cdivision": True,
    "cpow": True,
    "auto_pickle": False,
    "binding": False,
}
WHAT_TO_INSTALL = """
    Debian or Ubuntu:  sudo apt install gcc python3-dev
    Fedora or RHEL:    sudo dnf install gcc python3-devel
    macOS:             xcode-select --install
    conda:             conda install c-compiler
"""


class Build(build_ext):
    """Says what to install if it cannot compile. On Windows, setuptools says so itself."""

    def build_extensions(self) -> None:
        if sys.platform != "win32":
            require_tools(self.compiler.compiler_so[0])
        super().build_extensions()


def require_tools(compiler: str) -> None:
    header = Path(sysconfig.get_path("include"), "Python.h")
    if shutil.which(compiler) is None:
        missing = f"a C compiler, but {compiler!r} was not found"
    elif not header.exists():
        missing = f"Python's headers, but {header} does not exist"
    else:
        return
    sys.exit(f"Building lossreg needs {missing}. Install them:\n{WHAT_TO_INSTALL}")


def compiler_flags() -> list[str]:
    """No flag ties the code to this processor, or changes the result of any arithmetic."""
    if sys.platform == "win32":
        return []
    if IS_CHECKED:
        return ["-O1", "-g", "-fsanitize=address", "-fno-omit-frame-pointer"]
    return ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-fopenmp-simd"]


def extension(name: str, source: Path) -> Extension:
    return Extension(
        name,
        [source.as_posix()],
        include_dirs=[".", source.parent.as_posix()],
        depends=[header.as_posix() for header in Path("lossreg").rglob("*.h")],
        extra_compile_args=compiler_flags(),
    )


if __name__ == "__main__":
    sources = sorted(Path("lossreg").rglob("*.pyx"))
    modules = [extension(".".join(source.with_suffix("").parts), source) for source in sources]
    modules.append(extension(SHARED, Path("lossreg/solvers/_cython.c")))
    setup(
        ext_modules=cythonize(
            modules,
            build_dir="build/cython",
            compiler_directives=DIRECTIVES,
            shared_utility_qualified_name=SHARED,
            quiet=True,
        ),
        cmdclass={"build_ext": Build},
        options={"build_ext": {"parallel": os.cpu_count()}},
    )
