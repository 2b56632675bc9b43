import itertools
import json
import os
import signal
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

# Set before NumPy loads.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["MPLBACKEND"] = "Agg"
os.environ["SCIPY_ARRAY_API"] = "1"  # Without it, scikit-learn skips one of its estimator checks.

import pytest
from hypothesis import settings
from sampling import sample_cases
from sklearn.datasets import load_diabetes

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=1, help="how many draws of the hard cases to run")


def pytest_generate_tests(metafunc):
    if "hard_seed" in metafunc.fixturenames:
        metafunc.parametrize("hard_seed", range(metafunc.config.getoption("seeds")))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test marked ``one_in(k)``, the cases that are not in its sample are long."""
    sweeps = defaultdict(list)
    for item in items:
        if item.get_closest_marker("one_in") and not item.get_closest_marker("long"):
            sweeps[item.function].append(item)
    for sweep in sweeps.values():
        cases = [tuple(map(repr, item.callspec.params.values())) for item in sweep]
        chosen = sample_cases(cases, sweep[0].get_closest_marker("one_in").args[0])
        for k, item in enumerate(sweep):
            if k not in chosen:
                item.add_marker("long")


@pytest.fixture(scope="session")
def diabetes():
    return load_diabetes(return_X_y=True, as_frame=True)


@pytest.fixture(scope="session")
def r_figures():
    return json.loads(Path(__file__).with_name("r_figures.json").read_text())


@pytest.fixture
def press_ctrl_c():
    """Another process presses it after some seconds, since a backend may hold the GIL."""
    before, senders = signal.signal(signal.SIGINT, signal.default_int_handler), []

    def press(seconds):
        script = (
            f"import os, time; time.sleep({seconds}); os.kill({os.getpid()}, {signal.SIGINT:d})"
        )
        senders.append(subprocess.Popen([sys.executable, "-S", "-c", script]))

    yield press
    for sender in senders:
        sender.kill()
        sender.wait()
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def spy(monkeypatch):
    """Wraps a function, and gives the list of its calls as pairs of arguments and result."""

    def wrap(owner, name):
        calls, function = [], getattr(owner, name)

        def recorded(*arguments):
            calls.append((arguments, result := function(*arguments)))
            return result

        monkeypatch.setattr(owner, name, recorded)
        return calls

    return wrap


@pytest.fixture
def ticking_clock(monkeypatch):
    """A second passes whenever a solver or a progress bar reads the time, and only then."""
    for name in ["lossreg.clock._now", "tqdm.std.time"]:
        monkeypatch.setattr(name, itertools.count().__next__)


@pytest.fixture(scope="session")
def client():
    """A local Dask cluster of two processes."""
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster, set_as_default=False) as c,
    ):
        yield c
