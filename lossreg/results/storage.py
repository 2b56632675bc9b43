"""A model as a JSON file. docs/saving.md has the schema. Every format must stay readable."""

import json
import os
import shutil
import uuid
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Vector
from lossreg.data.columns import Columns, Levels
from lossreg.results.json_values import array_from_json, array_to_json, from_json, to_json

FORMAT = 2
_LINKS = {1: ("identity", "log"), 2: ("identity", "log", "logit", "softmax")}
_BEYOND_FORMAT_1: dict[str, Any] = {"offset": False, "outputs": [], "baseline": None}
_KIND = "lossreg.LinearModel"


class Origin(NamedTuple):
    """How a model was fitted. Prediction does not need it."""

    objective: str
    lam: float | None = None
    status: str | None = None
    gap: float | None = None


class Baseline(NamedTuple):
    """The log of the cumulative hazard where f is 0, at each time with an event."""

    times: Vector
    log_hazards: Vector


class Response(NamedTuple):
    """How fitted values become predictions."""

    link: str
    log_odds_factor: float | None
    has_offset: bool = False
    outputs: tuple[Hashable, ...] = ()
    baseline: Baseline | None = None

    @property
    def has_probabilities(self) -> bool:
        return self.log_odds_factor is not None or self.link == "softmax"


class Stored(NamedTuple):
    """The fields of a ``LinearModel``, in their order."""

    coef: Vector
    intercept: Any
    classes: NDArray[Any] | None
    columns: Columns
    origin: Origin
    response: Response


def write_model(model: Stored, file: Any) -> None:
    """In format 1 if that can hold it, so that older versions read it too."""
    link, factor, has_offset, outputs, baseline = model.response
    document = {
        "format": 1,
        "kind": _KIND,
        **{name: to_json(value) for name, value in model.origin._asdict().items()},
        "link": link,
        "log_odds_factor": factor,
        "classes": None if model.classes is None else array_to_json(model.classes),
        "frame_library": model.columns.frame_library,
        "columns": _columns_to_json(model.columns),
        "intercept": np.asarray(model.intercept).tolist(),
        "coef": model.coef.tolist(),
    }
    if link not in _LINKS[1] or has_offset or outputs or baseline:
        document |= {
            "format": 2,
            "offset": has_offset,
            "outputs": list(map(to_json, outputs)),
            "baseline": baseline
            and {name: each.tolist() for name, each in baseline._asdict().items()},
        }
    text = json.dumps(document, indent=1, allow_nan=False) + "\n"
    if hasattr(file, "write"):
        file.write(text)
    else:
        _replace(Path(file).resolve(), text)


def read_model(file: Any) -> Stored:
    is_open = hasattr(file, "read")
    name, text = ("The file", file.read()) if is_open else (str(file), Path(file).read_bytes())
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{name} is not a saved lossreg model, or it is truncated: it is not whole JSON."
        ) from error
    if not (isinstance(document, dict) and document.get("kind") == _KIND):
        raise ValueError(f"{name} is JSON, but not a saved lossreg model.")
    if type(version := document.get("format")) is int and version > FORMAT:
        raise ValueError(
            f"{name} has format {version}, which is newer than this lossreg's format {FORMAT}. "
            "Upgrade lossreg."
        )
    try:
        return _from_document(document)
    except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
        cause = f"it lacks the entry {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{name} is a damaged lossreg model: {cause}.") from error


def _replace(path: Path, text: str) -> None:
    """Write beside the file and then rename, so that a failed write leaves it whole."""
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="ascii") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        os.replace(draft, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def _columns_to_json(columns: Columns) -> list[dict[str, Any]] | int:
    if columns.frame_library is None:
        return len(columns)
    entries = [{"name": to_json(name)} for name in columns.sources]
    for entry, name in zip(entries, columns.sources, strict=True):
        if levels := columns.levels.get(name):
            entry["levels"] = list(map(to_json, levels.declared))
            entry["seen"] = [level in levels.seen for level in levels.declared]
    return entries


def _columns_from_json(entries: Any, library: str | None) -> Columns:
    if library is None:
        return Columns(range(entries))
    names, levels = tuple(from_json(entry["name"]) for entry in entries), {}
    for name, entry in zip(names, entries, strict=True):
        if "levels" in entry:
            declared = tuple(map(from_json, entry["levels"]))
            pairs = zip(declared, entry["seen"], strict=True)
            levels[name] = Levels(declared, frozenset(level for level, seen in pairs if seen))
            _require(len(set(declared)) == len(declared) > 0, f"the levels of {name!r} repeat")
    _require(len(set(names)) == len(names), "two columns have one name")
    return Columns(names, levels, nw.Implementation(library).value)


def _from_document(document: dict[str, Any]) -> Stored:
    _require((version := document["format"]) in _LINKS, f"its format is {version!r}")
    document = document | _BEYOND_FORMAT_1 if version == 1 else document
    columns = _columns_from_json(document["columns"], document["frame_library"])
    outputs, factor, link = (
        tuple(map(from_json, document["outputs"])),
        document["log_odds_factor"],
        document["link"],
    )
    coef, intercept = _numbers(document["coef"]), _numbers(document["intercept"])
    _numbers(1.0 if factor is None else factor)
    _require(len(coef) == len(columns), f"{len(columns)} columns have {len(coef)} coefficients")
    shape = (len(outputs),) * bool(outputs)
    _require(
        coef.shape[1:] == intercept.shape == shape, "its coefficients do not match its outputs"
    )
    _require(link in _LINKS[version] and (outputs or link != "softmax"), f"its link is {link!r}")
    classes = None if document["classes"] is None else array_from_json(document["classes"])
    _require(
        classes is None or len(classes) == (len(outputs) or 2),
        f"it does not have {len(outputs) or 'two'} classes",
    )
    _require(type(document["offset"]) is bool, "its offset is neither true nor false")
    if (baseline := document["baseline"]) is not None:
        baseline = Baseline(*(_numbers(baseline[name]) for name in Baseline._fields))
        is_curve = np.array(baseline).ndim == 2 and np.all(np.diff(baseline) >= 0)
        _require(is_curve, "its baseline hazard does not rise with time")
    origin = Origin(*(from_json(document[name]) for name in Origin._fields))
    response = Response(link, factor, document["offset"], outputs, baseline)
    return Stored(
        coef, intercept if outputs else float(intercept), classes, columns, origin, response
    )


def _numbers(entry: Any) -> Vector:
    values = np.array(entry, object)
    is_real = all(type(each) in (int, float) for each in values.flat)
    _require(is_real and np.isfinite(values.astype(float)).all(), "a coefficient is no number")
    return values.astype(np.float64)


def _require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
