"""Running independent jobs, such as folds: on threads, or through joblib if the user asks for it.

Each job has one BLAS thread, so its result does not depend on what runs beside it.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache, partial
from itertools import islice
from typing import Any, TypeVar

import psutil
from threadpoolctl import ThreadpoolController

from lossreg.clock import cancellation

Result = TypeVar("Result")

_SHORT_JOB_SECONDS = 0.004  # A shorter job is mostly Python, which threads would only slow down.
_QUEUED_PER_THREAD = 2
_NO_THREADS = "disabled", "sequential"

_limits_lock = threading.Lock()
_user_limit: ContextVar[int | None] = ContextVar("user_limit", default=None)
# On a thread that runs jobs, the lock that it shares with the others of its call.
_turn: ContextVar[AbstractContextManager[Any] | None] = ContextVar("turn", default=None)


def run_jobs(
    jobs: Iterable[Callable[[], Result]],
    n_jobs: int | None,
    job_bytes: float,
    stays_here: bool = False,
) -> list[Result]:
    """The results, in order. ``job_bytes`` is about the memory that one job needs.

    ``stays_here`` is for jobs that are quicker to do than to send. Joblib never gets them.
    """
    with one_blas_thread():
        if _uses_joblib(n_jobs) and not stays_here:
            from joblib import Parallel, delayed

            # The job is no argument, which Dask would scatter to a worker, and lose with it.
            return Parallel(n_jobs)(delayed(partial(_run, job))() for job in jobs)
        threads = thread_count(n_jobs, job_bytes)
        return _on_threads(iter(jobs), threads) if threads > 1 else [job() for job in jobs]


def thread_count(n_jobs: int | None, job_bytes: float) -> int:
    """How many threads ``run_jobs`` may start. A job runs its own jobs on its one thread."""
    from joblib import cpu_count

    with one_blas_thread() as limit:
        if limit == 1 or _turn.get() is not None or _uses_joblib(n_jobs):
            return 1
    cores = cpu_count()
    return min(cores, limit or cores, int(psutil.virtual_memory().available / job_bytes))


def one_at_a_time() -> AbstractContextManager[Any]:
    """For code that need not be safe on threads, such as the user's. The jobs take turns in it."""
    return _turn.get() or nullcontext()


def _on_threads(jobs: Iterator[Callable[[], Result]], threads: int) -> list[Result]:
    """The first job tells whether threads will pay. Ctrl-C or an error cancels all that run."""
    stop = threading.Event()
    context = copy_context()
    context.run(cancellation.set, stop)
    context.run(_turn.set, threading.RLock())
    with ThreadPoolExecutor(threads) as pool:

        def start(count: int) -> list[Future[Result]]:
            return [pool.submit(context.copy().run, _run, job) for job in islice(jobs, count)]

        try:
            futures = start(1)
            if not wait(futures, _SHORT_JOB_SECONDS).not_done:
                return [future.result() for future in futures] + [job() for job in jobs]
            futures += start(_QUEUED_PER_THREAD * threads)
            unfinished = set(futures)
            while unfinished:  # A long job must not keep later ones from starting.
                done, unfinished = wait(unfinished, return_when=FIRST_COMPLETED)
                if any(future.exception() for future in done):
                    break
                further = start(len(done))
                futures += further
                unfinished.update(further)
            return [future.result() for future in futures]
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def _run(job: Callable[[], Result]) -> Result:
    with one_blas_thread():
        return job()


@contextmanager
def one_blas_thread() -> Iterator[int | None]:
    """It gives the least limit that the user had set, or None if no library has one.

    A limit may be one for the whole process. So a thread restores only what it has lowered itself,
    and never a 1 that it found there.
    """
    pools = _thread_pools()
    restoring = ExitStack()
    try:
        with _limits_lock:
            before = {each.filepath: each.num_threads or 1 for each in pools.lib_controllers}
            above_one = [path for path, limit in before.items() if limit > 1]
            if above_one:
                restoring.enter_context(pools.select(filepath=above_one).limit(limits=1))
        user_limit = _user_limit.get() or min(before.values(), default=None)
        restoring.callback(_user_limit.reset, _user_limit.set(user_limit))
        yield user_limit
    finally:
        with _limits_lock:
            restoring.close()


@cache
def _thread_pools() -> ThreadpoolController:
    """Finding them takes longer than a small fold. A library built without threads has none."""
    pools = ThreadpoolController()
    threaded = [each for each in pools.info() if each.get("threading_layer") not in _NO_THREADS]
    return pools.select(filepath=[each["filepath"] for each in threaded])


def _uses_joblib(n_jobs: int | None) -> bool:
    """Whether ``n_jobs`` or ``parallel_config`` asks for it, or this is one of its jobs already."""
    from joblib.parallel import BACKENDS, get_active_backend

    if n_jobs is not None:
        return True
    backend, configured_jobs = get_active_backend()
    is_local = isinstance(backend, (BACKENDS["threading"], BACKENDS.get("loky", ())))
    return configured_jobs is not None or not is_local or bool(backend.nesting_level)
