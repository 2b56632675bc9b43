"""A model as a JSON file. docs/saving.md has the schema, and ``loading.py`` reads it."""

import json
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Vector
from lossreg.data.columns import Columns
from lossreg.data.expansion import BandEdges, Expansion, SplineBasis
from lossreg.data.strata import Strata
from lossreg.model.hazards import Baseline
from lossreg.model.losses import SORTED
from lossreg.results.files import write_file
from lossreg.results.json_values import array_to_json, names_a_zone, to_json

KIND = "lossreg.LinearModel"
ONE_VS_REST = "one_vs_rest"
# The first format that has each link.
LINK_FORMATS = {"identity": 1, "log": 1, "logit": 2, "softmax": 2, ONE_VS_REST: 3, SORTED: 3}


class Origin(NamedTuple):
    """How a model was fitted. Prediction does not need it.

    Where each class was fitted against the rest, the last three are tuples, by class.
    """

    objective: str
    lam: Any = None
    status: Any = None
    gap: Any = None


class Response(NamedTuple):
    """How fitted values become predictions."""

    link: str
    log_odds_factor: float | None
    has_offset: bool = False
    outputs: tuple[Hashable, ...] = ()
    baseline: Baseline | None = None
    thresholds: Vector | None = None  # Between ordered classes.

    @property
    def shares_offset(self) -> bool:
        """Whether one column of offsets serves all outputs."""
        return self.link in (ONE_VS_REST, SORTED)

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
    text = json.dumps(_to_document(model), indent=1, allow_nan=False) + "\n"
    if hasattr(file, "write"):
        file.write(text)
    else:
        write_file(file, text.encode("ascii"))


def _to_document(model: Stored) -> dict[str, Any]:
    """In the lowest format that can hold it, so that older versions read it too."""
    link, factor, has_offset, outputs, baseline, thresholds = model.response
    content = {
        **{name: _fact_to_json(value) for name, value in model.origin._asdict().items()},
        "link": link,
        "log_odds_factor": factor,
        "classes": None if model.classes is None else array_to_json(model.classes),
        "frame_library": model.columns.frame_library,
        "columns": _columns_to_json(model.columns),
        "intercept": np.asarray(model.intercept).tolist(),
        "coef": model.coef.tolist(),
    }
    since_format_2 = {
        "offset": has_offset,
        "outputs": [to_json(output) for output in outputs],
        "baseline": None if baseline is None else _baseline_to_json(baseline),
    }
    since_format_3: dict[str, Any] = {}
    if model.columns.expansion:
        since_format_3["expansion"] = _expansion_to_json(model.columns.expansion)
    if baseline is not None and baseline.strata is not None:
        since_format_3["strata"] = _strata_to_json(baseline.strata, baseline.counts)
    if thresholds is not None:
        since_format_3["thresholds"] = [to_json(each) for each in thresholds]
    version = LINK_FORMATS[link]
    if baseline is not None and baseline.times.min() < 0:
        version = 3
    if any(since_format_2.values()):
        version = max(version, 2)
    values = [content["classes"], content["columns"], since_format_2["outputs"]]
    if since_format_3 or names_a_zone(values):
        version = 3
    if version > 1:
        content |= since_format_2 | since_format_3
    return {"format": version, "kind": KIND, **content}


def _fact_to_json(value: Any) -> Any:
    return [to_json(each) for each in value] if isinstance(value, tuple) else to_json(value)


def _baseline_to_json(baseline: Baseline) -> dict[str, list[float]]:
    return {"times": baseline.times.tolist(), "log_hazards": baseline.log_hazards.tolist()}


def _strata_to_json(strata: Strata, counts: tuple[int, ...]) -> dict[str, Any]:
    return {
        "columns": [to_json(name) for name in strata.columns],
        "labels": [[to_json(value) for value in label] for label in strata.labels],
        "counts": list(counts),
    }


def _columns_to_json(columns: Columns) -> list[dict[str, Any]] | int:
    if columns.frame_library is None:
        return len(columns.inputs)
    entries = []
    for name in columns.inputs:
        entry = {"name": to_json(name)}
        if levels := columns.levels.get(name):
            entry["levels"] = [to_json(level) for level in levels.declared]
            entry["seen"] = [level in levels.seen for level in levels.declared]
        entries.append(entry)
    return entries


def _expansion_to_json(expansion: Expansion) -> dict[str, Any]:
    bases = expansion.bases.items()
    return {
        "splines": [
            {"column": to_json(name), "knots": list(basis.knots), "degree": basis.degree}
            for name, basis in bases
            if isinstance(basis, SplineBasis)
        ],
        "bands": [
            {"column": to_json(name), "edges": list(basis.edges)}
            for name, basis in bases
            if isinstance(basis, BandEdges)
        ],
        "fills": [
            {"column": to_json(name), "value": fill.value, "indicator": fill.has_indicator}
            for name, fill in expansion.fills.items()
        ],
        "interactions": [
            {"name": name, "columns": [to_json(parent) for parent in parents]}
            for name, parents in expansion.products.items()
        ],
        "ranges": [
            {"column": to_json(name), "low": low, "high": high}
            for name, (low, high) in expansion.ranges.items()
        ],
    }
