"""Time the default ``cv`` on many real tables beside ``cv.glmnet``, in CPU seconds on one core.

glmnet lacks two of the losses. The negative binomial is raced against glum, and the ordinal loss
against our own logistic regression of the upper levels against the lower.
"""

import argparse
import os
import signal
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.census_tables import CASES, FAMILIES, THETA, Case
from benchmarks.outside import RSCRIPT
from lossreg import CrossValidation
from lossreg.arrays import Table

_ALPHAS = (1.0, 0.5)
_LONGEST = 15.0  # A run is stopped after so many seconds, and counts as this long.
_REPEATED_BELOW = 0.5  # A shorter run is timed twice, on both sides.
UNNOTICED = 0.2  # Nobody waits for a shorter run, so it never loses.
# glmnet has no Huber or quantile loss. They may take this multiple of its least squares.
# An ordinal loss may take this multiple of a logistic one.
_ALLOWANCES = {"Huber": 10.0, "Quantile": 10.0, "Ordinal": 3.0}
_OTHER_PEERS = {"NegativeBinomial": "glum", "Ordinal": "Logistic()"}

Glmnet = Callable[[Case, Table, Table, float], float]


class Run(NamedTuple):
    case: Case
    shape: tuple[int, ...]
    alpha: float
    ours: float
    theirs: float
    trouble: str

    @property
    def loses(self) -> bool:
        return self.ours > max(self.theirs * _ALLOWANCES.get(self.case.loss, 1.0), UNNOTICED)

    def __str__(self) -> str:
        name = f"{self.case.name:17}{self.case.source:31}{self.shape!s:14}{self.alpha:<4}"
        remarks = ["loses" if self.loses else "", self.trouble]
        return f"{name}{self.ours:8.3f}{self.theirs:8.3f}  {' '.join(remarks).strip()}"


class _Stopped(BaseException):
    pass


def _stop(*_: object) -> None:
    raise _Stopped


def timed(call: Callable[[], str]) -> tuple[float, str]:
    """The seconds, and what went wrong if anything did. The call returns a status."""
    signal.signal(signal.SIGPROF, _stop)
    start = time.process_time()
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            signal.setitimer(signal.ITIMER_PROF, _LONGEST)
            status = call()
        except _Stopped:
            status = "stopped"
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    seconds = time.process_time() - start
    if status != "optimal":
        return seconds, status
    return seconds, "warned" if caught else ""


@contextmanager
def glmnet_in_r() -> Iterator[Glmnet]:
    command = [RSCRIPT, str(Path(__file__).with_suffix(".R"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as r:

        def seconds(case: Case, X: Table, y: Table, alpha: float) -> float:
            assert r.stdout is not None
            with tempfile.NamedTemporaryFile() as file:
                np.append(X.ravel("F"), y.ravel("F")).tofile(file.name)
                family = FAMILIES.get(case.loss, "gaussian")
                print(file.name, *X.shape, family, alpha, sep="\t", file=r.stdin, flush=True)
                return float(r.stdout.readline())

        yield seconds


def time_ours(call: Callable[[], CrossValidation]) -> tuple[float, str]:
    def status() -> str:
        return call().best.status

    seconds, trouble = timed(status)
    if seconds < _REPEATED_BELOW:
        seconds = min(seconds, timed(status)[0])
    return seconds, trouble


def time_glum(X: Table, y: Table, alpha: float) -> float:
    """On 10 folds and its default grid of 100 values. Its theta is the reciprocal of ours."""
    from glum import GeneralizedLinearRegressorCV, NegativeBinomialDistribution

    family = NegativeBinomialDistribution(1 / THETA)
    model = GeneralizedLinearRegressorCV(
        family=family, l1_ratio=alpha, cv=10, scale_predictors=True
    )
    return timed(lambda: repr(model.fit(X, y)))[0]


def time_peer(case: Case, X: pd.DataFrame, y: Table, alpha: float, glmnet: Glmnet) -> float:
    if case.loss == "NegativeBinomial":
        return time_glum(X.to_numpy(), y, alpha)
    if case.loss == "Ordinal":
        return time_ours(case._replace(loss="Logistic").cv(X, y > y.mean(), alpha))[0]
    return glmnet(case, X.to_numpy(), y, alpha)


def race(cases: list[Case], glmnet: Glmnet) -> Iterator[Run]:
    small = np.random.default_rng(0).random((80, 4))
    CASES[0].objective(small[:, 0], 1.0).cv(small[:, 1:], small[:, 0])  # Loading is not timed.
    for case in cases:
        X, y = case.read()
        for alpha in _ALPHAS:
            theirs = time_peer(case, X, y, alpha, glmnet)
            ours, trouble = time_ours(case.cv(X, y, alpha))
            yield Run(case, X.shape, alpha, ours, theirs, trouble)


def report(runs: list[Run]) -> str:
    lines = [
        f"Of {len(runs)} runs, {sum(run.loses for run in runs)} lose, and "
        f"{sum(bool(run.trouble) for run in runs)} stop or warn."
    ]
    by_peer: dict[str, dict[Run, float]] = {}
    for run in runs:
        if run.case.loss in _OTHER_PEERS or run.case.loss not in _ALLOWANCES:
            peer = _OTHER_PEERS.get(run.case.loss, "cv.glmnet")
            if run.case.is_stratified:
                peer += " with strata"
            by_peer.setdefault(peer, {})[run] = run.theirs / run.ours
    for peer, ratios in by_peer.items():
        mean = np.exp(np.mean(np.log(list(ratios.values()))))
        worst = min(ratios, key=ratios.__getitem__)
        lines.append(
            f"The speed-up over {peer} is {mean:.2f} in geometric mean, and at least "
            f"{ratios[worst]:.2f} ({worst.case.source})."
        )
    return "\n".join(lines)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.census", description=__doc__)
    parser.add_argument("words", nargs="*", help="run the losses and tables that contain any")
    words = parser.parse_args(arguments).words or [""]
    cases = [case for case in CASES if any(word in f"{case.name} {case.source}" for word in words)]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # For R.
    runs = []
    with threadpool_limits(1), glmnet_in_r() as glmnet:
        for run in race(cases, glmnet):
            print(run, flush=True)
            runs.append(run)
    print(report(runs))
    return int(any(run.trouble for run in runs))


if __name__ == "__main__":
    raise SystemExit(main())
