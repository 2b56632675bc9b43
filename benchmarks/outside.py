"""Peers that run in another process, and time themselves there.

Two files of raw doubles are exchanged. The first holds the numbers of rows, columns, grid points
and stored entries (0 if X is dense), the tolerance, X by columns, y and the grid. The second holds
the seconds, and then each grid point's intercept and coefficients, with the outputs of each
together. The time of a censored row is negative.

Cross-validation chooses its own grid. It is given the first column of each group in place of the
grid and the elastic net's alpha in place of the tolerance, and it returns the seconds alone.
"""

import os
import shutil
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from benchmarks.contestant import Answer, Contestant, ladder
from lossreg.arrays import Matrix, Vector

_HERE = Path(__file__).parent
_PEERS = Path(os.environ.get("LOSSREG_PEERS", _HERE.parent / ".peers"))
RSCRIPT = shutil.which("Rscript", path=_PEERS / "r" / "bin") or "Rscript"
_ADELIE_PYTHON = str(_PEERS / "adelie" / "bin" / "python")
_IN_R = RSCRIPT, str(_HERE / "outside.R")
_IN_ADELIE = _ADELIE_PYTHON, str(_HERE / "outside_adelie.py")


def _exchange(command: list[str], X: Matrix, y: Vector, lambdas: Vector, tol: float) -> Vector:
    stored, parts = (
        (X.nnz, [X.data, X.indices, X.indptr]) if sp.issparse(X) else (0, [X.ravel("F")])
    )
    y = y if y.ndim == 1 else y[:, 0] * (2 * y[:, 1] - 1)
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "given"), Path(folder, "found")
        np.concatenate([[*X.shape, len(lambdas), stored, tol], *parts, y, lambdas]).tofile(given)
        subprocess.run([*command, given, found], check=True)
        return np.fromfile(found)


def _run(command: list[str], X: Matrix, y: Vector, lambdas: Vector, tol: float) -> Answer:
    numbers = _exchange(command, X, y, lambdas, tol)
    table = numbers[1:].reshape(len(lambdas), X.shape[1] + 1, -1)
    table = table if table.shape[2] > 1 else table[..., 0]
    return Answer(table[:, 1:], table[:, 0], numbers[0])


def time_cv(
    package: str, family: str, X: Matrix, y: Vector, starts: Vector, alpha: float
) -> float | None:
    """The seconds of glmnet's or adelie's cross-validation, or None if it is not installed.

    ``starts`` are those of adelie's groups. For "glmnet_range", they are the length of the grid and
    its last value over its first.
    """
    peer, command = (glmnet, _IN_R) if package.startswith("glmnet") else (adelie, _IN_ADELIE)
    if not peer(family).is_installed():
        return None
    return float(_exchange([*command, f"{package}_cv_{family}"], X, y, starts, alpha)[0])


@cache
def _succeeds(*command: str) -> bool:
    return bool(shutil.which(command[0])) and not (
        subprocess.run(command, capture_output=True).returncode
    )


def _in_r(package: str, task: str, tolerances: tuple[float, ...]) -> Contestant:
    solve = partial(_run, [*_IN_R, f"{package}_{task}"])
    check = partial(_succeeds, RSCRIPT, "-e", f"library({package})")
    return Contestant(package, solve, tolerances, check)


def adelie(task: str) -> Contestant:
    solve = partial(_run, [*_IN_ADELIE, f"adelie_{task}"])
    check = partial(_succeeds, _ADELIE_PYTHON, "-c", "import adelie")
    return Contestant("adelie", solve, ladder(7, 14), check)


def glmnet(task: str) -> Contestant:
    return _in_r("glmnet", task, ladder(7, 14))


QUANTREG = _in_r("quantreg", "absolute", ladder(2, 8))
PFN = _in_r("quantreg", "median", ladder(6, 8))
LEAPS = _in_r("leaps", "subsets", (0.0,))
LMSUBSETS = _in_r("lmSubsets", "subsets", (0.0,))
GENLASSO = _in_r("genlasso", "fused", (0.0,))
HQREG = _in_r("hqreg", "huber", ladder(7, 14))
