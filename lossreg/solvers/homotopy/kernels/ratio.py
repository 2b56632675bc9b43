"""The ratio test: which element reaches the end of its segment first.

Ties are broken by symbolic perturbation, as if every graph were shifted by its own generic multiple
of an infinitesimal. That problem has no ties, so the loop cannot cycle. Any shift will do that
keeps the current point on the path, so a new one is drawn after each step without a tie, and it
never enters the linear algebra.
"""

import numpy as np

from lossreg.solvers.homotopy.kernels.elements import (
    HIGH,
    HIGH_RATE,
    INPUT,
    LOW,
    LOW_RATE,
    OUTPUT,
    Elements,
)
from lossreg.solvers.homotopy.kernels.state import STALE, T_END, T_EPSILON, State, T
from lossreg.solvers.kernels.blas import either
from lossreg.solvers.kernels.compiler import inlined, kernel

NOTHING, THE_END = -1, -2
_TIE = 2e-14  # A slack this small, relative to its scale, is zero.
_END_TIE = 300 * _TIE  # The end of the path wins over any event that is this close to it.
_STILL = 1e-15  # A rate this small, relative to the largest, is zero.


@inlined
def approach(elements: Elements, state: State, e: int, side: int, dt: float) -> tuple[float, float]:
    """The slack at the low (0) or high (1) end, and the rate at which it shrinks."""
    axis, sign = elements.axis[e], 1 - 2 * side
    end, end_rate = elements.shape[LOW + 2 * side, e], elements.shape[LOW_RATE + 2 * side, e]
    slack = sign * (state.point[axis, e] - (end + end_rate * state.scalars[T]))
    return max(slack, 0.0), sign * (end_rate * dt - state.speed[axis, e])


@kernel
def _find_steps(elements: Elements, state: State, dt: float, size: float) -> None:
    """Each element's step to an end. This is ``approach`` for all at once, without a branch."""
    shape, point, speed, scale, t = (
        elements.shape,
        state.point,
        state.speed,
        state.scale,
        state.scalars[T],
    )
    for e in range(len(state.steps)):
        on_output = elements.axis[e] == OUTPUT
        value = either(on_output, point[OUTPUT, e], point[INPUT, e])
        rate = either(on_output, speed[OUTPUT, e], speed[INPUT, e])
        still = _STILL * size * either(on_output, scale[OUTPUT, e], scale[INPUT, e])
        falling, rising = shape[LOW_RATE, e] * dt - rate, rate - shape[HIGH_RATE, e] * dt
        down = (value - (shape[LOW, e] + shape[LOW_RATE, e] * t)) / falling
        up = (shape[HIGH, e] + shape[HIGH_RATE, e] * t - value) / rising
        down, up = either(falling > still, down, np.inf), either(rising > still, up, np.inf)
        state.steps[e] = either(down < up, down, up)


@kernel
def next_event(
    elements: Elements, state: State, dt: float, size: float
) -> tuple[int, int, float, int]:
    """The element (or NOTHING, or THE_END), its side, the step to it, and how many tied."""
    limit = end_limit = np.inf
    count = 0
    _find_steps(elements, state, dt, size)
    for e in range(len(elements.ids)):
        if (state.steps[e] > end_limit) | (state.steps[e] == np.inf):
            continue
        scale = state.scale[elements.axis[e], e]
        for side in range(2):
            slack, rate = approach(elements, state, e, side, dt)
            near = (slack <= end_limit * rate) & (rate > _STILL * size * scale) & (slack < np.inf)
            if near and not state.refused[e]:
                limit = min(limit, (slack + _TIE * scale) / rate)
                end_limit = min(end_limit, (slack + _END_TIE * scale) / rate)
                state.ties[count] = 2 * e + side
                count += 1
    if dt != 0:
        room = (state.scalars[T_END] - state.scalars[T]) / dt
        if room < np.inf and room <= end_limit:
            return THE_END, 0, max(room, 0.0), 0
    if count > 0 and state.scalars[STALE] and limit < np.inf:
        tied = 0
        for k in range(count):
            slack, rate = approach(elements, state, state.ties[k] // 2, state.ties[k] % 2, dt)
            tied += slack / rate <= limit
        if tied > 1:
            _draw_shifts(elements, state)
    chosen, least, step, tied = 2 * NOTHING, np.inf, 0.0, 0
    for k in range(count):
        e, side = state.ties[k] // 2, state.ties[k] % 2
        slack, rate = approach(elements, state, e, side, dt)
        if slack / rate <= limit:
            tied += 1
            if tied == 1 or state.epsilon[side, e] / rate < least:
                chosen, least = state.ties[k], state.epsilon[side, e] / rate
                step = slack / rate if slack > _TIE * state.scale[elements.axis[e], e] else 0.0
    return chosen // 2, chosen % 2, step, tied


@kernel
def _draw_shifts(elements: Elements, state: State) -> None:
    for e in range(len(elements.ids)):
        state.epsilon[0, e] = state.epsilon[1, e] = _width(elements, state, e)
    state.scalars[T_EPSILON], state.scalars[STALE] = 0.0, 0.0


@inlined
def _width(elements: Elements, state: State, e: int) -> float:
    return state.widths[e] * state.scale[elements.axis[e], e]


@kernel
def move_shifts(
    elements: Elements, state: State, e: int, side: int, dt: float, plain: bool
) -> None:
    """Take the infinitesimal part of the step to an event. Without a tie, none is needed."""
    if plain:
        state.scalars[STALE] = 1.0
        return
    if state.scalars[STALE]:
        _draw_shifts(elements, state)
    step = state.epsilon[side, e] / approach(elements, state, e, side, dt)[1]
    for other in range(len(elements.ids)):
        for end in range(2):
            state.epsilon[end, other] -= step * approach(elements, state, other, end, dt)[1]
    state.scalars[T_EPSILON] += step * dt


@kernel
def enter_shifted(elements: Elements, state: State, e: int, side: int) -> None:
    """Set the perturbed slacks of an element that has just left a segment by its end ``side``."""
    widening = elements.shape[HIGH_RATE, e] - elements.shape[LOW_RATE, e]
    state.epsilon[1 - side, e] = 0.0
    state.epsilon[side, e] = 2 * _width(elements, state, e) + max(
        widening * state.scalars[T_EPSILON], 0.0
    )
