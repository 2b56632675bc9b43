from collections.abc import Callable

def best_length(
    slope: Callable[[float], float],
    *,
    first_slope: float,
    longest: float,
    flat: float,
    precision: float,
) -> float: ...
