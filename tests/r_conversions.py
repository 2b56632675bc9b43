"""The R calls in docs/conversions.md, and what R answers to them.

After a change to one, run ``python tests/r_conversions.py`` with R's glmnet and lars installed.
"""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
from sklearn.datasets import load_diabetes

PAGE = Path(__file__).parent.parent / "docs" / "conversions.md"
ANSWERS = Path(__file__).with_suffix(".json")
CREDIT = "Computed with R's glmnet and lars, on scikit-learn's unscaled diabetes data."


def table(heading):
    """The pairs of code in the table under a heading."""
    section = PAGE.read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^\| `(.+?)` \| `(.+?)` \|$", section, flags=re.MULTILINE)


def values_for(call):
    """The values of the names in a row. lars's are where its three paths differ."""
    X, y = load_diabetes(return_X_y=True, scaled=False)
    y = 1.0 * (y > 140) if "binomial" in call else y
    s = 0.02 if "binomial" in call else 40.0 if "normalize" in call else 2.0
    return {"X": X, "y": y, "s": s, "a": 0.4, "w": np.arange(10.0), "n": len(y)}


def ask_r(call):
    """The intercept, and then the coefficients."""
    script = []
    for name, value in values_for(call).items():
        entries = ",\n".join(map(str, np.ravel(value, "F").tolist()))
        script.append(f"{name} <- drop(matrix(c({entries}), {len(np.atleast_1d(value))}))")
    if call.startswith("glmnet"):
        script.append(f"b <- coef(glmnet::{call[:-1]}, control=list(thresh=1e-20)))[, 1]")
    else:
        script.append(f"path <- lars::{call}; b <- coef(path, s=s, mode='lambda')")
        script.append("b <- c(mean(y - X %*% b), b)")
    script.append("cat(format(b, digits=15))")
    output = subprocess.check_output(["Rscript", "-"], input="\n".join(script), text=True)
    return [float(word) for word in output.split()]


if __name__ == "__main__":
    answers = {call: ask_r(call) for call, _ in table("glmnet") + table("lars")}
    ANSWERS.write_text(json.dumps({"credit": CREDIT, **answers}, indent=1) + "\n")
