from collections.abc import Callable

def best_length(
    slope: Callable[[float], float],
    *,
    first_slope: float,
    shortest: float = 0,
    longest: float,
    flat: float,
    precision: float,
) -> float: ...
