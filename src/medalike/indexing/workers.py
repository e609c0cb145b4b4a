"""Reads files in local worker processes, so that all cores work and a crash costs only one file."""

import faulthandler
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import closing, contextmanager
from functools import partial
from multiprocessing import current_process, parent_process, resource_tracker
from pickle import PicklingError
from typing import TypeVar

import loky

from medalike.encoders import Descriptor
from medalike.errors import MedalikeError, MethodError
from medalike.indexing import reading
from medalike.indexing.pool import Pool
from medalike.indexing.reading import Batches, Entry, SourceFile
from medalike.store.spaces import fingerprint

GetDescriptors = Callable[[], Sequence[Descriptor]]
"""Returns the descriptors in a worker, before each batch. It raises if their code is not the run's."""

MAX_WORKERS_BY_DEFAULT = 8
"""More would take over 1.5 GB of memory between them."""

_TASKS_AHEAD = 4
_Task = TypeVar("_Task")
_Result = TypeVar("_Result")
_CRASHED = "The file crashed its decoder or used up the memory; export it again, or try --retry-skipped."
ENVIRONMENT = {
    **dict.fromkeys(
        ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
    ),
    "ORT_DISABLE_TELEMETRY": "1",
    "PYTHONFAULTHANDLER": "",
    "MALLOC_MMAP_THRESHOLD_": str(2**24),
    "MALLOC_TRIM_THRESHOLD_": str(2**25),
}
"""The environment of a worker: one thread for each library, no telemetry, and no crash dumps.

glibc would otherwise give each picture's memory back to the system, and have it zeroed again for the next.
"""


def default_worker_count(limit: int = MAX_WORKERS_BY_DEFAULT) -> int:
    """Returns one worker for each core that this process may use, up to `limit`."""
    return min(int(loky.cpu_count()), limit)


def read_locally(
    descriptors: Sequence[Descriptor], workers: int | None, source_files: Iterable[SourceFile], total: int
) -> Batches:
    """Reads files in a new `LocalPool`. With its first two arguments bound, it is a `Reader`."""
    count = min(workers or default_worker_count(), total)
    with closing(LocalPool(version_checked(descriptors), count, reading.base_time_limit())) as pool:
        try:
            yield from pool.read(source_files, total)
        except PicklingError as error:
            raise MethodError(
                "The descriptor holds something that cannot be sent to a worker process; set its class "
                "attribute runs_in_workers to False, or pass it as a function."
            ) from error


class LocalPool(Pool[Future[list[Entry]]]):
    """A pool of `count` processes on this machine. `seconds` is the base time limit for a frame."""

    def __init__(
        self, descriptors: GetDescriptors, count: int, seconds: float, idle_seconds: int | None = None
    ) -> None:
        self._descriptors = descriptors
        self._count = count
        self._seconds = seconds
        self._idle_seconds = idle_seconds
        self._executor = self._start()

    def size(self) -> int:
        return self._count

    def prepare(self) -> None:
        """Has a worker load the descriptors, so that a failure to do so is not blamed on a file."""
        try:
            with sigint_blocked():
                prepared = self._executor.submit(_prepare, self._descriptors)
            prepared.result()
        except BrokenExecutor:
            raise MedalikeError(
                "Worker processes die before they read a file; free some memory, or give fewer --workers."
            ) from None

    def close(self) -> None:
        self._executor.shutdown(kill_workers=True)

    def _submit(self, batch: list[SourceFile]) -> Future[list[Entry]]:
        future: Future[list[Entry]] = Future()
        try:
            with sigint_blocked():
                future = self._executor.submit(_read, batch, self._descriptors, self._seconds)
        except BrokenExecutor as error:
            future.set_exception(error)
        return future

    def _collect(self, handles: Sequence[Future[list[Entry]]]) -> list[Entry]:
        return handles[0].result()

    def _recover(self, handles: Sequence[Future[list[Entry]]]) -> None:
        self.close()
        self._executor = self._start()
        self.prepare()

    def _skip_reason(self, source_file: SourceFile, seconds: float) -> str:
        allowed = reading.frame_time_limit(self._seconds, source_file.size)
        return reading.timeout_reason(allowed) if seconds >= allowed else _CRASHED

    def _start(self) -> loky.ProcessPoolExecutor:
        return _executor(self._count, self._idle_seconds)


def map_in_workers(
    function: Callable[[_Task], _Result], tasks: Iterable[_Task], count: int
) -> Generator[_Result, None, None]:
    """Does what `map` does, in `count` processes if that is over one. It takes tasks as it needs them."""
    if count < 2 or current_process().daemon:  # a worker of the user's own pool may start no process
        yield from map(function, tasks)
        return
    executor, waiting = _executor(count), deque[Future[_Result]]()
    try:
        for task in tasks:
            with sigint_blocked():
                waiting.append(executor.submit(function, task))
            if len(waiting) > _TASKS_AHEAD * count:
                yield waiting.popleft().result()
        yield from (each.result() for each in waiting)
    except BrokenExecutor:
        raise MedalikeError("A worker process died; free some memory, and run the command again.") from None
    finally:
        executor.shutdown(kill_workers=True)


def _executor(count: int, idle_seconds: int | None = None) -> loky.ProcessPoolExecutor:
    return loky.ProcessPoolExecutor(
        count, timeout=idle_seconds, initializer=init_worker, initargs=(os.getpid(),), env=ENVIRONMENT
    )


@contextmanager
def sigint_blocked() -> Iterator[None]:
    """Blocks Ctrl-C. Workers that start meanwhile inherit that, and so are safe until `init_worker` runs."""
    if os.name != "posix":
        yield
        return
    resource_tracker.ensure_running()  # its first start would let the signal through again
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def version_checked(descriptors: Sequence[Descriptor]) -> GetDescriptors:
    """Wraps descriptors in a check of their versions, since a worker imports code that may have changed."""
    return partial(_check_versions, descriptors, _versions(descriptors))


def _versions(descriptors: Sequence[Descriptor]) -> list[str]:
    """Returns the fingerprints without the fields, which are pickled and may print as memory addresses."""
    return [fingerprint(each).removeprefix(repr(each)) for each in descriptors]


def _check_versions(descriptors: Sequence[Descriptor], versions: list[str]) -> Sequence[Descriptor]:
    if _versions(descriptors) != versions:
        raise MethodError("The method's code has changed since it was loaded; index again in a new process.")
    return descriptors


def _prepare(descriptors: GetDescriptors) -> None:
    for descriptor in descriptors():
        descriptor.prepare()


def _read(batch: list[SourceFile], descriptors: GetDescriptors, seconds: float) -> list[Entry]:
    return reading.read_files(batch, descriptors(), seconds)


def init_worker(parent: int) -> None:
    """Leaves Ctrl-C and crash reports to the parent process, and makes this one exit when that does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    faulthandler.disable()

    def exit_with_parent() -> None:
        # On Windows an orphan keeps its parent's id. Elsewhere, loky gives it no handle to wait on.
        if sys.platform == "win32" and (handle := parent_process()):
            handle.join()
        else:
            while os.getppid() == parent:
                time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
