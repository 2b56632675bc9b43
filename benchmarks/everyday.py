"""Time ``cv`` with standardized columns and every default, beside each peer at its defaults."""

import argparse
import os
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import ElasticNetCV, LassoCV
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from benchmarks import outside
from benchmarks.tables import TABLES, Data
from lossreg import (
    L1,
    L2,
    ElasticNet,
    Gamma,
    GroupLasso,
    Huber,
    Logistic,
    Poisson,
    Squared,
    Tweedie,
    lam,
)
from lossreg.arrays import Vector

_REPEATS, _PATIENCE = 5, 10.0  # A call is repeated so often, or until so many seconds are spent.
_LOSSES = {"squared": Squared(), "logistic": Logistic(), "poisson": Poisson(), "huber": Huber(0.1)}
_LOSSES |= {"gamma": Gamma(), "tweedie": Tweedie(1.5)}
_ALPHAS = {"lasso": 1.0, "net": 0.5, "ridge": 0.0, "groups": 1.0}


class Run(NamedTuple):
    table: str
    loss: str
    penalty: str
    peers: tuple[str, ...]
    scoring: str | None = None

    def objective(self, data: Data) -> Any:
        """The elastic net is glmnet's alpha = 0.5. For squared loss, glmnet scales y first."""
        if self.penalty == "groups":
            return _LOSSES[self.loss] + lam * GroupLasso(data.sources)
        net = ElasticNet(0.5, 0.25 / (data.y.std() if self.loss == "squared" else 1.0))
        return _LOSSES[self.loss] + lam * {"lasso": L1(), "net": net, "ridge": L2()}[self.penalty]


_BY_LOSS = {
    "squared": ("hitters", "ames", "tall", "wide"),
    "logistic": ("cancer", "caravan", "nci60"),
    "poisson": ("visits",),
}
HEADLINE = {
    f"{table}_{penalty}": Run(
        table, loss, penalty, ("glmnet", "adelie", *["sklearn"] * (loss == "squared"))
    )
    for loss, tables in _BY_LOSS.items()
    for table in tables
    for penalty in ("lasso", "net")
}
RUNS = HEADLINE | {
    "ames_groups": Run("ames", "squared", "groups", ("adelie",)),
    "ames_huber": Run("ames", "huber", "lasso", ()),
    "caravan_auc": Run("caravan", "logistic", "lasso", (), "roc_auc"),
    "visits_gamma": Run("visits", "gamma", "lasso", ("glum",)),
    "visits_tweedie": Run("visits", "tweedie", "lasso", ("glum",)),
    "tall_ridge": Run("tall", "squared", "ridge", ("glmnet",)),
    "text_lasso": Run("text", "squared", "lasso", ("glmnet", "glmnet_range")),
    "text_logistic": Run("text", "logistic", "lasso", ("glmnet", "glmnet_range")),
    "text_ridge": Run("text", "squared", "ridge", ("glmnet",)),
}


def _seconds(call: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < _REPEATS and sum(times) < _PATIENCE:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def _glum_seconds(loss: str, X: Any, y: Any) -> float:
    from glum import GeneralizedLinearRegressorCV

    family = "tweedie (1.5)" if loss == "tweedie" else loss
    model = GeneralizedLinearRegressorCV(
        family=family, link="log", l1_ratio=1, cv=10, min_alpha_ratio=1e-4
    )
    return _seconds(lambda: model.fit(X, y))


def _peer_seconds(peer: str, run: Run, data: Data, lambdas: Vector) -> float | None:
    X, y, alpha = data.X, data.y, _ALPHAS[run.penalty]
    if peer == "glmnet_range":  # It stops where lossreg's own curve does.
        grid = np.array([len(lambdas), lambdas[-1] / lambdas[0]])
        return outside.time_cv(peer, run.loss, X, y, grid, alpha)
    if peer == "sklearn":
        model = LassoCV(cv=10) if alpha == 1 else ElasticNetCV(l1_ratio=alpha, cv=10)
        with warnings.catch_warnings(action="ignore"):  # It may stop before it has converged.
            return _seconds(lambda: model.fit(scale(X), y))
    if peer == "glum":
        return _glum_seconds(run.loss, scale(X), y) if find_spec("glum") else None
    groups = data.sources if run.penalty == "groups" else np.arange(X.shape[1])
    starts = np.unique(np.asarray(groups), return_index=True)[1]
    return outside.time_cv(peer, run.loss, X, y, starts.astype(float), alpha)


def measure(name: str, without: list[str]) -> tuple[bool, dict[str, float]]:
    """Print one run. Returns whether the chosen fit is proven, and the speed-up over each peer."""
    run = RUNS[name]
    data = TABLES[run.table]()
    if run.loss == "gamma":
        data = data._replace(y=data.y + 1)
    if run.loss == "logistic" and run.table == "text":
        data = data._replace(y=np.sign(data.y))
    X, options = data.X, {"standardize": True, "scoring": run.scoring, "progress": False}
    cv = partial(run.objective(data).cv, X, data.y, cv=10, **options)  # NCI60 would get 8.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # NCI60 has 8 melanomas.
        result, seconds = cv(), _seconds(lambda: cv().best)
        best = result.best
        tracemalloc.start()
        cv()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    size = X.data.nbytes + X.indices.nbytes if sp.issparse(X) else X.nbytes
    print(f"{name} ({X.shape[0]} x {X.shape[1]})")
    print(f"  lossreg {seconds:8.3f} s   {best.status}, {peak / 1e6:.1f} MB = {peak / size:.1f} X")
    ratios = {}
    for peer in [each for each in run.peers if each not in without]:
        if (theirs := _peer_seconds(peer, run, data, result.lambdas)) is None:
            print(f"  {peer:<7} skipped: not installed")
        else:
            ratios[peer] = theirs / seconds
            print(f"  {peer:<7} {theirs:8.3f} s   speed-up {ratios[peer]:.1f}", flush=True)
    return best.status == "optimal", ratios


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.everyday", description=__doc__)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"default: all of {', '.join(RUNS)}")
    parser.add_argument("--without", nargs="+", default=[], metavar="PEER")
    options = parser.parse_args(arguments)
    for name in set(options.runs) - set(RUNS):
        parser.error(f"unknown run {name!r}; the runs are {', '.join(RUNS)}")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # For R and adelie.
    with threadpool_limits(1):
        found = {name: measure(name, options.without) for name in options.runs or RUNS}
    headline = [ratios for name, (_, ratios) in found.items() if name in HEADLINE and ratios]
    by_peer = {
        peer: [each[peer] for each in headline if peer in each] for peer in set().union(*headline)
    }
    by_peer["the fastest peer"] = [min(each.values()) for each in headline]
    for peer, ratios in sorted(by_peer.items()) if headline else []:
        mean = np.exp(np.mean(np.log(ratios)))
        print(f"Over {peer} in {len(ratios)} runs: geometric mean {mean:.2f}")
    return int(not all(is_proven for is_proven, _ in found.values()))


if __name__ == "__main__":
    raise SystemExit(main())
