"""Where a call spends its time, by the samples that Linux's `perf` takes of this process."""

import os
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import lossreg

_SECONDS = 3.0
_COMPILED = [file.name for file in Path(lossreg.__file__).parent.rglob("*.so")]
_PARTS = {  # By a part of the name of the library that was running.
    "blas": "BLAS",
    "sparsetools": "BLAS",
    **dict.fromkeys(_COMPILED, "compiled loops"),
    "[kernel": "system",
}


def shares(call: Callable[[], object]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        samples = str(Path(folder, "samples"))
        record = ["perf", "record", "-q", "-e", "cpu-clock", "-o", samples, "-p", str(os.getpid())]
        with subprocess.Popen(record) as sampler:
            end = time.monotonic() + _SECONDS
            while time.monotonic() < end:
                call()
            sampler.send_signal(signal.SIGINT)
        report = ["perf", "report", "-q", "--stdio", "--sort", "dso", "-i", samples]
        lines = subprocess.run(report, capture_output=True, text=True, check=True).stdout
    totals: Counter[str] = Counter()
    for share, library in (line.split("%", 1) for line in lines.splitlines() if "%" in line):
        part = next((part for key, part in _PARTS.items() if key in library), "Python and NumPy")
        totals[part] += round(100 * float(share))
    return ", ".join(f"{part} {total / 100:.0f}%" for part, total in totals.most_common())
