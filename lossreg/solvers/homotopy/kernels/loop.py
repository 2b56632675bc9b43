"""The event loop: direction, next event, move, pivot."""

from collections.abc import Callable
from typing import Any

from numba.extending import overload

from lossreg.solvers.homotopy.kernels import bordered, cholesky
from lossreg.solvers.homotopy.kernels.elements import (
    BREAK,
    CONSTANT,
    HIGH,
    INPUT,
    LOW,
    LOW_RATE,
    ON_INPUT,
    ON_OUTPUT,
    OUTPUT,
    RATCHET,
    RATE,
    SLOPE_RATE,
    Elements,
    neighbour,
    place,
    position_end,
)
from lossreg.solvers.homotopy.kernels.ratio import (
    NOTHING,
    THE_END,
    enter_shifted,
    move_shifts,
    next_event,
)
from lossreg.solvers.homotopy.kernels.state import IDLE, LOGGED, T_END, T_RESCALE, Log, State, T
from lossreg.solvers.kernels.blas import add_scaled, integer
from lossreg.solvers.kernels.compiler import HELPER, entry, kernel

# Why the loop returned. After PAUSED it can be called again; after FULL and BROKE_DOWN, restarted
# from its last vertex. RAY means that nothing ends the current edge, and BLOCKED that it is also a
# jump.
PAUSED, FULL, BROKE_DOWN, ENDED, RAY, BLOCKED = range(6)
# A coefficient this near a break or zero, relative to the largest, is set to it exactly.
_SNAP = 1e-13
_PROGRESS = 1e-13
_STEEP_FALL, _T_ROUNDING = 1e-4, 2e-15

# Each system's module has these two functions. Numba compiles only those of the system in use.
_MODULES = {cholesky.Cholesky: cholesky, bordered.Bordered: bordered}


def _direction(system: Any, elements: Elements, state: State) -> tuple[float, float]:
    return _MODULES[type(system)].direction(system, elements, state)


def _pivot(system: Any, elements: Elements, state: State, e: int, side: int, to: int) -> bool:
    return _MODULES[type(system)].pivot(system, elements, state, e, side, to)


@overload(_direction, jit_options=HELPER, strict=False)
def _compiled_direction(system: Any, elements: Any, state: Any) -> Callable[..., Any]:
    return _MODULES[system.instance_class].direction.py_func


@overload(_pivot, jit_options=HELPER, strict=False)
def _compiled_pivot(
    system: Any, elements: Any, state: Any, e: Any, side: Any, to: Any
) -> Callable[..., Any]:
    return _MODULES[system.instance_class].pivot.py_func


@entry
def walk(system: Any, elements: Elements, state: State, log: Log, events: int) -> int:
    """Follow the path for a number of events. Every return but PAUSED logs the point reached."""
    scalars = state.scalars
    for _ in range(events):
        row = integer(scalars[LOGGED])
        dt, size = _direction(system, elements, state)
        for k in range(len(state.drive)):  # Only now, as finding the direction can change its sign.
            log.drives[row, k] = state.drive[k]
        status, e, side, to, step, tied = PAUSED, 0, 0, 0, 0.0, 0
        if not dt * (scalars[T_END] - scalars[T]) >= 0 and dt != 0:
            status = BROKE_DOWN
        for other in range(len(state.refused)):
            state.refused[other] = False
        while status == PAUSED:
            e, side, step, tied = next_event(elements, state, dt, size)
            if scalars[T] + step * dt > scalars[T_RESCALE]:
                status, step = FULL, (scalars[T_RESCALE] - scalars[T]) / dt
            elif e == THE_END:
                status = ENDED
            elif e == NOTHING:
                status = BLOCKED if dt == 0 else RAY
            elif step > 0 and row == len(log.t) - 1:
                status = FULL
            else:
                to = neighbour(elements, e, 2 * side - 1)
                if _pivot(system, elements, state, e, side, to):
                    break
                state.refused[e] = True
        if step > 0:
            add_scaled(state.point[INPUT], step, state.speed[INPUT])
            add_scaled(state.point[OUTPUT], step, state.speed[OUTPUT])
            scalars[IDLE] *= abs(step * dt) <= _PROGRESS * scalars[T]
            before = scalars[T]
            scalars[T] = scalars[T_END] if status == ENDED else before + step * dt
            if status != ENDED and e >= 0 and scalars[T] < _STEEP_FALL * before:
                _retime(elements, state, e, side, _T_ROUNDING * before)
        if step > 0 or status != PAUSED:
            _write(elements, state, log)
        if status != PAUSED:
            return status
        scalars[IDLE] += 1
        move_shifts(elements, state, e, side, dt, step > 0 and tied == 1)
        if step > 0 and elements.rule == RATCHET:
            _ratchet(elements, state)
        _cross(elements, state, e, side, to)
    return PAUSED


@kernel
def _retime(elements: Elements, state: State, e: int, side: int, rounding: float) -> None:
    """Recompute ``t`` from the element at the event, since a long step cancels its digits."""
    end, end_rate = elements.shape[LOW + 2 * side, e], elements.shape[LOW_RATE + 2 * side, e]
    t = (state.point[elements.axis[e], e] - end) / end_rate if end_rate != 0 else state.scalars[T]
    if abs(t - state.scalars[T]) <= rounding and t > state.scalars[T_END]:
        state.scalars[T] = t


@kernel
def _cross(elements: Elements, state: State, e: int, side: int, to: int) -> None:
    """Move an element on to a segment, and exactly to the corner."""
    was_pinned = elements.segment[e] % 2 == 1
    place(elements, e, to)
    shape, axis, t = elements.shape, integer(elements.axis[e]), state.scalars[T]
    if was_pinned:  # Its z is the corner's already.
        axis = INPUT if e < elements.coefs else OUTPUT
    else:
        end = LOW if side == 1 else HIGH
        state.point[axis, e] = shape[end, e] + shape[end + 1, e] * t
    rest = (
        shape[CONSTANT, e] + shape[RATE, e] * t - shape[ON_INPUT + axis, e] * state.point[axis, e]
    )
    state.point[1 - axis, e] = rest / shape[ON_OUTPUT - axis, e]
    enter_shifted(elements, state, e, side)


@kernel
def _ratchet(elements: Elements, state: State) -> None:
    """Stagewise: move a coefficient's kink along with it, so that it can stop but not turn back."""
    for e in range(elements.coefs):
        g = elements.ids[e]
        if elements.segment[e] % 2 == 0 and elements.graphs[SLOPE_RATE, 2, g] > 0:
            elements.graphs[BREAK, 1, g] = state.point[INPUT, e]
            place(elements, e, integer(elements.segment[e]))


@kernel
def _write(elements: Elements, state: State, log: Log) -> None:
    row, inputs, t = integer(state.scalars[LOGGED]), state.point[INPUT], state.scalars[T]
    log.t[row] = t
    for e in range(len(inputs)):
        log.inputs[row, e], log.segments[row, e] = inputs[e], elements.segment[e]
    largest = 0.0
    for e in range(elements.coefs):
        largest = max(largest, abs(inputs[e]))
    for e in range(elements.coefs):
        shape, value = elements.shape, inputs[e]
        if elements.segment[e] % 2 == 1:
            value = shape[CONSTANT, e] + shape[RATE, e] * t
        else:
            near = _SNAP * min(largest, state.scale[INPUT, e] * max(largest, 1.0))
            value = 0.0 if abs(value) <= near else value
            for heading in (-1, 1):
                end = shape[LOW + heading + 1, e] + shape[LOW_RATE + heading + 1, e] * t
                if elements.axis[e] != INPUT:
                    end = position_end(elements, e, heading, t)
                value = end if heading * (end - value) <= near else value
        log.inputs[row, e] = value
    state.scalars[LOGGED] = row + 1
