"""Results as data frames."""

from collections.abc import Hashable, Mapping
from importlib.util import find_spec
from typing import Any

import narwhals.stable.v2 as nw

from lossreg.data.columns import Columns


def to_frame(table: Mapping[Any, Any], columns: Columns) -> Any:
    """A frame of the library that X came from; for arrays, pandas or else Polars."""
    for library in filter(None, [columns.frame_library, "pandas", "polars"]):
        if find_spec(library):
            backend = nw.Implementation.from_string(library)
            named = dict(table) if library == "pandas" else {label(k): v for k, v in table.items()}
            return nw.from_dict(named, backend=backend).to_native()  # type: ignore[arg-type]
    raise ImportError("to_frame() needs pandas or Polars. Install one: pip install pandas")


def label(name: Hashable) -> str:
    """A column's name as text. Columns known by position are x0, x1, ..."""
    return f"x{name}" if isinstance(name, int) else str(name)


def unused(name: str, taken: list[str]) -> str:
    """The name, with enough underscores to differ from the user's own columns."""
    return unused(name + "_", taken) if name in taken else name
