"""The cache of compiled kernels, in installs that are upgraded or cannot be written to."""

import io
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from lossreg.solvers.kernels import compiler

ROOT = Path(__file__).parent.parent
# A small kernel that calls a helper in another file. It stands for all, and compiles quickly.
PROBE = """
import numpy as np, lossreg
from lossreg.clock import Clock
from lossreg.solvers.descent.kernels.hessian import moments
from lossreg.solvers.kernels.lines import lines_of
places = np.zeros((2, 1), np.intp)
arguments = lines_of(np.ones((1, 1))), places, np.arange(1), np.ones(1), 1.0, np.zeros((2, 1))
clock = Clock(0.2)
moments(*arguments)
print(arguments[-1][0, 0], clock.expired, lossreg.__file__)
"""


def copy_of_the_package(folder):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(ROOT / "lossreg", folder / "lossreg", ignore=ignored)


def probe(site, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"PYTHONPATH": str(site), **variables}
    output = subprocess.check_output([sys.executable, "-c", PROBE], env=environment, cwd=site)
    value, expired, file = output.decode().split()
    assert file.startswith(str(site)) and expired == "False"  # Compiling took none of the time.
    return float(value)


def test_an_upgrade_that_changes_only_a_helper_compiles_again(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    package = copy_of_the_package(source)
    shutil.copy(ROOT / "README.md", source)

    def install(version):
        """As pip does it, which leaves the cache behind, and keeps the unchanged files' dates."""
        project = (ROOT / "pyproject.toml").read_text().replace('"0.1.0"', f'"{version}"')
        (source / "pyproject.toml").write_text(project)
        pip = [sys.executable, "-m", "pip", "install", "-qU", "--no-deps", "--no-compile"]
        subprocess.run(
            [*pip, "--no-build-isolation", "--target", tmp_path / version, source], check=True
        )
        for file in (tmp_path / version).rglob("*.py"):
            os.utime(file, (0, 1e9))
        shutil.copytree(tmp_path / version, site, dirs_exist_ok=True)

    install("0.1.0")
    assert probe(site, PYTHONDONTWRITEBYTECODE="1") == 1 and list(site.rglob("*.nbi"))
    helper = package / "solvers" / "kernels" / "blas.py"
    helper.write_text(helper.read_text().replace("+= a[i] * b[i]", "+= 2 * a[i] * b[i]"))
    install("0.2.0")
    assert probe(site, PYTHONDONTWRITEBYTECODE="1") == 2


def test_without_a_writable_folder_kernels_run_uncached(tmp_path):
    """A file in the place of each cache folder stops even root from writing there."""
    package, home = copy_of_the_package(tmp_path), tmp_path / "home"
    for place in [home, *(folder / "__pycache__" for folder in package.glob("**/kernels"))]:
        place.touch()
    assert probe(tmp_path, HOME=str(home), XDG_CACHE_HOME=str(home)) == 1
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.parametrize("on_terminal", [True, False])
def test_a_terminal_is_told_once_of_a_slow_compilation(on_terminal, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: on_terminal
    monkeypatch.setattr("sys.stderr", screen)
    compiler._announce.cache_clear()
    kernel = SimpleNamespace(compile=lambda signature: time.sleep(0.1))
    compiler._load(kernel, ())
    assert not screen.getvalue()  # It was as quick as reading the cache.
    monkeypatch.setattr(compiler, "_NOTICE_SECONDS", 0.0)
    for _ in range(2):
        compiler._load(kernel, ())
    assert screen.getvalue().count("compiling") == on_terminal
