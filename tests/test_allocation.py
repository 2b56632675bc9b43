"""A solver that runs out of memory raises MemoryError, and the process lives on."""

import os
import subprocess
import sys

import pytest

# Each call first runs freely, so that libraries have their buffers. It then gets ever more room.
SCRIPT = """
import resource, numpy as np, psutil
from lossreg import *
rng = np.random.default_rng(0)
X = rng.standard_normal((400, 300))
y = X[:, :20].sum(axis=1) + rng.standard_normal(400)
call = lambda: {call}
call()
outcomes = []
for room in 2.0 ** np.arange(17, 28, 0.5):
    limit = int(psutil.Process().memory_info().vms + room)
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
    try:
        outcomes.append(call().status)
        break
    except MemoryError:
        outcomes.append("MemoryError")
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
print(*outcomes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It limits the address space as Linux does.")
@pytest.mark.parametrize(
    "call",
    [
        "(Squared() + 5 * L1()).fit(X, y, solver='homotopy')",
        "(Logistic() + L1()).fit(X, y > 0, solver='descent')",
        "(Squared() + 50 * L1().of(Differences())).fit(X, y, solver='lagrangian')",
        "Squared().subject_to(L0() <= 2).fit(X, y)",
    ],
    ids=["homotopy", "descent", "lagrangian", "subsets"],
)
def test_a_failed_allocation_is_a_memory_error(call):
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}  # Freed arrays are given back.
    command = [sys.executable, "-c", SCRIPT.format(call=call)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    outcomes = done.stdout.split()
    assert outcomes.count("MemoryError") > 3 and outcomes[-1] == "optimal"
