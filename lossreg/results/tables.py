"""Results as data frames."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import narwhals.stable.v2 as nw

from lossreg.data.columns import Columns, label, unused

__all__ = ["label", "to_frame", "unused"]


def to_frame(table: Mapping[Any, Any], columns: Columns) -> Any:
    """A frame of the library that X came from; for arrays, pandas or else Polars."""
    for library in filter(None, [columns.frame_library, "pandas", "polars"]):
        if find_spec(library):
            backend = nw.Implementation.from_string(library)
            named = dict(table) if library == "pandas" else {label(k): v for k, v in table.items()}
            return nw.from_dict(named, backend=backend).to_native()  # type: ignore[arg-type]
    raise ImportError("to_frame() needs pandas or Polars. Install one: pip install pandas")
