"""Building, installing and starting the package."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MAIN_JOB = ROOT / "tests" / "main_job.py"
PIP = [sys.executable, "-m", "pip"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_sources(folder):
    built = shutil.ignore_patterns("__pycache__", "*.so", "*.pyd")
    shutil.copytree(ROOT / "lossreg", folder / "lossreg", ignore=built)
    for name in ["pyproject.toml", "setup.py", "MANIFEST.in", "Makefile", "README.md"]:
        shutil.copy(ROOT / name, folder)
    return folder


def files_in(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    source = copy_sources(tmp_path_factory.mktemp("source"))
    tools = Path(sys.executable).parent
    run("make", "wheel", f"BIN={tools}", "INSTALLED=", cwd=source)
    return source / "dist"


@pytest.mark.long
def test_the_wheel_runs_in_a_clean_environment_without_a_compiler(dist, tmp_path):
    """It is built from the sdist, so that is tested too."""
    (wheel,) = dist.glob("*.whl")
    assert "-linux_" not in wheel.name and len(list(dist.glob("*.tar.gz"))) == 1
    venv.create(tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    run(*PIP, "--python", python, "install", "--only-binary", ":all:", wheel)
    before = files_in(tmp_path)
    bare = {"PATH": str(python.parent), "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    package = Path(run(python, MAIN_JOB, env=bare, cwd=tmp_path).strip()).parent
    assert package.is_relative_to(tmp_path) and (package / "py.typed").exists()
    assert files_in(tmp_path) == before
    assert "numba" not in run(*PIP, "--python", python, "list")


@pytest.mark.long
def test_a_git_url_installs(tmp_path):
    source, site = copy_sources(tmp_path / "source"), tmp_path / "site"
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in [["init"], ["add", "."], ["commit", "-m", "Copy"]]:
        run(*git, *command)
    run(*PIP, "install", "--no-deps", "--target", site, f"git+{source.as_uri()}")
    assert str(site) in run(sys.executable, MAIN_JOB, env=os.environ | {"PYTHONPATH": str(site)})


def test_the_main_job_writes_nothing(tmp_path):
    before = files_in(ROOT / "lossreg")
    places = dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME"], str(tmp_path))
    environment = os.environ | places | {"PYTHONPATH": str(ROOT)}
    run(sys.executable, "-B", MAIN_JOB, env=environment, cwd=tmp_path)
    # Other tests may import modules meanwhile, for which Python caches the bytecode.
    changed = files_in(ROOT / "lossreg").items() - before.items()
    assert not [file for file, _ in changed if file.suffix != ".pyc"] and not files_in(tmp_path)


def test_a_first_path_loads_no_heavy_library():
    script = (
        "import sys; from lossreg import L1, Squared, lam; "
        "(Squared() + lam * L1()).path([[1], [2]], [1, 3]).at(1); print(*sys.modules)"
    )
    loaded = set(run(sys.executable, "-c", script, cwd=ROOT).split())
    assert not loaded & {"cvxpy", "sklearn", "numba", "pandas", "matplotlib", "dask", "scipy.stats"}


@pytest.mark.parametrize(
    ("compiler", "has_headers", "message"),
    [("no-such-cc", True, "a C compiler"), (sys.executable, False, "Python's headers")],
    ids=["compiler", "headers"],
)
def test_a_build_says_what_to_install(compiler, has_headers, message, tmp_path):
    """The package is left empty, so that there is no Cython to translate first."""
    shutil.copy(ROOT / "setup.py", tmp_path)
    (tmp_path / "lossreg" / "solvers").mkdir(parents=True)
    script = "import runpy, sys, sysconfig; sys.argv = ['setup.py', 'build_ext']; "
    if not has_headers:
        script += "sysconfig.get_path = lambda *_, **__: 'nowhere'; "
    script += "runpy.run_path('setup.py', run_name='__main__')"
    done = subprocess.run(
        [sys.executable, "-c", script],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ | {"CC": compiler},
    )
    assert done.returncode and message in done.stderr and "apt install gcc" in done.stderr
