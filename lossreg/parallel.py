"""Running independent jobs, such as folds: on threads, or through joblib if the user asks for it.

Each job has one BLAS thread, so its result does not depend on what runs beside it. The calling
thread works through the jobs itself. Other threads join only if a job is long enough to repay
them, and they leave again if they spend their time waiting for the GIL or for a core.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from typing import Any, Generic, TypeVar

import psutil

from lossreg.blas_threads import one_blas_thread
from lossreg.clock import CancelledError, cancellation

Result = TypeVar("Result")
Value = TypeVar("Value")

_LONG_JOB_SECONDS = 0.01
_LEAST_BUSY_SHARE = 0.55  # Two threads that each run for half the time are no faster than one.


class _Team:
    """What the threads of one call share, also where its jobs have jobs of their own."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.interrupted = threading.Event()
        self.turn = threading.Lock()
        self._working = 1
        self._lock = threading.Lock()

    def admit(self) -> bool:
        """Count one more working thread, if there is room for it."""
        with self._lock:
            has_room = self._working < self.size
            if has_room:
                self._working += 1
            return has_room

    def count(self, change: int) -> None:
        with self._lock:
            self._working += change


_team: ContextVar[_Team | None] = ContextVar("team", default=None)


def run_jobs(
    jobs: Iterable[Callable[[], Result]], n_jobs: int | None, job_bytes: float
) -> list[Result]:
    """The results, in order. ``job_bytes`` is about the memory that one job needs."""
    with one_blas_thread() as thread_limit:
        if n_jobs is not None or _is_joblib_in_charge():
            from joblib import Parallel, delayed

            return Parallel(n_jobs=n_jobs)(delayed(_Wrapped(job).run)() for job in jobs)
        team = _team.get() or _Team(_thread_count(thread_limit, job_bytes))
        if team.size == 1:
            return [job() for job in jobs]
        with _setting(_team, team), _setting(cancellation, team.interrupted):
            return _Queue(jobs, team).run()


@contextmanager
def one_at_a_time() -> Iterator[None]:
    """For code that need not be safe on threads, such as the user's. The jobs take turns in it."""
    team = _team.get()
    with nullcontext() if team is None else team.turn, _setting(_team, _Team(1)):
        yield


class _Queue(Generic[Result]):
    """Threads take the jobs in order, and take no more once one has failed."""

    def __init__(self, jobs: Iterable[Callable[[], Result]], team: _Team) -> None:
        self.jobs = enumerate(jobs)
        self.team = team
        self.results: dict[int, Result] = {}
        self.errors: dict[int, BaseException] = {}
        self.taken = 0
        self.lock = threading.Lock()
        self.needs_no_help = threading.Event()

    def run(self) -> list[Result]:
        with ThreadPoolExecutor(1) as recruiter:
            try:
                recruiting = recruiter.submit(copy_context().run, self._recruit)
                while self._run_next():
                    pass
                self.needs_no_help.set()
                self.team.count(-1)  # While this thread waits, another may have its core.
                recruiting.result()
                self.team.count(1)
            except BaseException:
                self.team.interrupted.set()
                self.needs_no_help.set()
                raise
        if self.errors:
            raise self._first_error()
        return [self.results[k] for k in range(self.taken)]

    def _recruit(self) -> None:
        """Start helpers whenever no job has been taken for a while, and wait for them to end."""
        with ThreadPoolExecutor(self.team.size) as helpers:
            taken = self.taken
            while not self.needs_no_help.wait(_LONG_JOB_SECONDS):
                if self.taken == taken:
                    while not self.needs_no_help.is_set() and self.team.admit():
                        helpers.submit(copy_context().run, self._help)
                taken = self.taken

    def _help(self) -> None:
        start, cpu_start = time.perf_counter(), time.thread_time()
        with one_blas_thread():
            while self._run_next():
                busy = time.thread_time() - cpu_start
                if busy < _LEAST_BUSY_SHARE * (time.perf_counter() - start):
                    break
        self.needs_no_help.set()
        self.team.count(-1)

    def _run_next(self) -> bool:
        """Run one job, if one is left."""
        k = -1
        try:
            with self.lock:
                if self.errors or self.team.interrupted.is_set():
                    self.errors.setdefault(self.taken, CancelledError())
                    return False
                k, job = next(self.jobs, (k, None))
                if job is None:
                    return False
                self.taken += 1
            self.results[k] = job()
        except BaseException as error:
            self.errors[k] = error
            if not isinstance(error, Exception):
                self.team.interrupted.set()
        return True

    def _first_error(self) -> BaseException:
        """An interrupt, or else the error that one thread alone would have met."""
        errors = [self.errors[k] for k in sorted(self.errors)]
        self.errors.clear()  # Their frames hold this queue, and so would form a cycle.
        causes = [each for each in errors if not isinstance(each, CancelledError)]
        interrupts = [each for each in causes if not isinstance(each, Exception)]
        return (interrupts or causes or errors)[0]


class _Wrapped:
    """It holds the job, since Dask would scatter an argument to a worker, and lose it with it."""

    def __init__(self, job: Callable[[], Any]) -> None:
        self.job = job

    def run(self) -> Any:
        with one_blas_thread():
            return self.job()


def _is_joblib_in_charge() -> bool:
    """Whether ``parallel_config`` is in force, or this is one of joblib's jobs already."""
    from joblib.parallel import BACKENDS, get_active_backend

    backend, n_jobs = get_active_backend()
    is_local = isinstance(backend, (BACKENDS["threading"], BACKENDS.get("loky", ())))
    return n_jobs is not None or not is_local or bool(backend.nesting_level)


def _thread_count(thread_limit: int | None, job_bytes: float) -> int:
    from joblib import cpu_count

    if thread_limit == 1:
        return 1
    cores = cpu_count()
    in_memory = int(psutil.virtual_memory().available / max(job_bytes, 1.0))
    return max(1, min(cores, thread_limit or cores, in_memory))


@contextmanager
def _setting(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
