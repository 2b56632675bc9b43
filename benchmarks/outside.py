"""Peers that run in another process, and time themselves there.

Two files of raw doubles are exchanged. The first holds the numbers of rows, columns, grid points
and stored entries (0 if X is dense), the tolerance, X by columns, y and the grid. The second holds
the seconds, and then each grid point's intercept and coefficients.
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
_RSCRIPT = shutil.which("Rscript", path=_PEERS / "r" / "bin") or "Rscript"
_ADELIE_PYTHON = str(_PEERS / "adelie" / "bin" / "python")


def _run(command: list[str], X: Matrix, y: Vector, lambdas: Vector, tol: float) -> Answer:
    stored, parts = (
        (X.nnz, [X.data, X.indices, X.indptr]) if sp.issparse(X) else (0, [X.ravel("F")])
    )
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "given"), Path(folder, "found")
        np.concatenate([[*X.shape, len(lambdas), stored, tol], *parts, y, lambdas]).tofile(given)
        subprocess.run([*command, given, found], check=True)
        numbers = np.fromfile(found)
    table = numbers[1:].reshape(len(lambdas), -1)
    return Answer(table[:, 1:], table[:, 0], numbers[0])


@cache
def _succeeds(*command: str) -> bool:
    return bool(shutil.which(command[0])) and not (
        subprocess.run(command, capture_output=True).returncode
    )


def _in_r(package: str, task: str, tolerances: tuple[float, ...]) -> Contestant:
    solve = partial(_run, [_RSCRIPT, str(_HERE / "outside.R"), f"{package}_{task}"])
    check = partial(_succeeds, _RSCRIPT, "-e", f"library({package})")
    return Contestant(package, solve, tolerances, check)


def adelie(task: str) -> Contestant:
    solve = partial(_run, [_ADELIE_PYTHON, str(_HERE / "outside_adelie.py"), f"adelie_{task}"])
    check = partial(_succeeds, _ADELIE_PYTHON, "-c", "import adelie")
    return Contestant("adelie", solve, ladder(7, 14), check)


def glmnet(task: str) -> Contestant:
    return _in_r("glmnet", task, ladder(7, 14))


QUANTREG = _in_r("quantreg", "absolute", ladder(2, 8))
LEAPS = _in_r("leaps", "subsets", (0.0,))
