"""The calls of other packages in docs/conversions.md, and what those packages answer.

After a change to one, run ``python tests/r_conversions.py`` with its package installed. It asks
only for the answers that are missing.
"""

import json
import re
import subprocess
from importlib import import_module
from pathlib import Path

import numpy as np
from sklearn.datasets import load_diabetes

PAGE = Path(__file__).parent.parent / "docs" / "conversions.md"
ANSWERS = Path(__file__).with_suffix(".json")
CREDIT = "Computed with the package that each call names, on scikit-learn's diabetes data."


def table(heading):
    """The pairs of code in the table under a heading."""
    section = PAGE.read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^\| `(.+?)`[^`|]* \| `(.+?)` \|$", section, flags=re.MULTILINE)


def calls():
    return dict(table("glmnet") + table("lars") + table("Other packages"))


def values_for(call):
    """The values of the names in a row. lars's are where its three paths differ."""
    X, y = load_diabetes(return_X_y=True, scaled=False)
    if "sortedl1" in call:  # It does not converge to six digits on the unscaled columns.
        X = (X - X.mean(axis=0)) / X.std(axis=0)
    targets = {
        "binomial": 1.0 * (y > 140),
        "multinomial": np.digitize(y, [100, 200]),
        "cox": np.column_stack([y, np.arange(len(y)) % 4 > 0]),
    }
    y = next((target for name, target in targets.items() if f'"{name}"' in call), y)
    is_small = re.search("nomial|cox|amma|tweedie", call)
    s = 0.02 if is_small else 40.0 if "normalize" in call else 2e4 if "fused" in call else 2.0
    values = {"X": X, "y": y, "s": s, "a": 0.4, "w": np.arange(10.0), "n": len(y), "K": 3}
    return values | {"o": np.sin(np.arange(len(y))) / 4}


def ask_python(call):
    values, package = values_for(call), call.split(".")[0]
    model = eval(call, {package: import_module(package)}, values)
    model.set_params(
        max_iter=10**5, **{"gradient_tol": 1e-11} if "glum" in call else {"tol": 1e-13}
    )
    model.fit(values["X"], values["y"])
    return np.append(model.intercept_, model.coef_).tolist()


def ask_r(call):
    """The intercept, and then the coefficients. With several classes, each has one per class."""
    script = []
    for name, value in values_for(call).items():
        entries = ",\n".join(map(str, np.ravel(value, "F").tolist()))
        script.append(f"{name} <- drop(matrix(c({entries}), {len(np.atleast_1d(value))}))")
    if "cox" in call:
        script.append("colnames(y) <- c('time', 'status')")
    if call.startswith("glmnet"):
        control = "thresh=1e-20, maxit=1e8" + ", epsnr=1e-15" * bool(re.search("cox|Gamma", call))
        script.append(f"b <- coef(glmnet::{call[:-1]}, control=list({control})))")
        script.append("b <- if (is.list(b)) t(sapply(b, as.vector)) else as.vector(b)")
    elif call.startswith("lars"):
        script.append(f"path <- lars::{call}; b <- coef(path, s=s, mode='lambda')")
        script.append("b <- c(mean(y - X %*% b), b)")
    else:
        script.append(f"b <- {call}$beta")
    script.append("cat(format(c(if (length(b) == ncol(X)) 0, b), digits=15))")
    output = subprocess.check_output(["Rscript", "-"], input="\n".join(script), text=True)
    return [float(word) for word in output.split()]


if __name__ == "__main__":
    known = json.loads(ANSWERS.read_text())
    answers = {
        call: known.get(call) or (ask_python if re.match(r"\w+\.", call) else ask_r)(call)
        for call in calls()
    }
    ANSWERS.write_text(json.dumps({"credit": CREDIT, **answers}, indent=1) + "\n")
