import hashlib
import json
import os
import signal
import threading
from collections import defaultdict
from pathlib import Path

# Set before NumPy and Numba load. Numba's own cache would miss an edit to a called kernel.
ROOT = Path(__file__).parent.parent
KERNELS = b"".join(path.read_bytes() for path in sorted(ROOT.glob("lossreg/**/kernels/*.py")))
os.environ["NUMBA_CACHE_DIR"] = str(ROOT / ".pytest_cache" / hashlib.sha256(KERNELS).hexdigest())
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["MPLBACKEND"] = "Agg"
os.environ["SCIPY_ARRAY_API"] = "1"  # Without it, scikit-learn skips one of its estimator checks.

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402
from sklearn.datasets import load_diabetes  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=1, help="how many draws of the hard cases to run")


def pytest_generate_tests(metafunc):
    if "hard_seed" in metafunc.fixturenames:
        metafunc.parametrize("hard_seed", range(metafunc.config.getoption("seeds")))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test marked ``one_in(k)`` is long, but for every k-th diagonal of its table of cases."""
    seen = defaultdict(dict)
    for item in items:
        if mark := item.get_closest_marker("one_in"):
            ranks = 0
            for name, value in item.callspec.params.items():
                values = seen[item.function, name]
                ranks += values.setdefault(repr(value), len(values))
            if ranks % mark.args[0]:
                item.add_marker("long")


@pytest.fixture(scope="session")
def diabetes():
    return load_diabetes(return_X_y=True, as_frame=True)


@pytest.fixture(scope="session")
def r_figures():
    return json.loads(Path(__file__).with_name("r_figures.json").read_text())


@pytest.fixture
def press_ctrl_c():
    """Presses it after some seconds. A background job ignores that, unless it is told not to."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda seconds: threading.Timer(seconds, os.kill, [os.getpid(), signal.SIGINT]).start()
    signal.signal(signal.SIGINT, before)
