"""Reads files in other processes, so that all cores work and a failing decoder costs only its file."""

import faulthandler
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager
from multiprocessing import resource_tracker
from typing import Self

import loky

from medalike.descriptors import Descriptor
from medalike.errors import MedalikeError
from medalike.indexing import watchdog
from medalike.indexing.reading import Entry, Original, read_files
from medalike.store.entries import SkippedEntry

MOST_WORKERS_BY_DEFAULT = 8
"""More would take over 1.5 GB of memory between them."""

_BATCH_FILES = 16
_BATCH_BYTES = 8 << 20
_MOST_BYTES_HELD = 256 << 20
"""Of fetched files that wait for a worker."""
_CRASHED = "The file crashed its decoder or used up the memory; export it again, or try --retry-skipped."
ENVIRONMENT = {
    **dict.fromkeys(
        ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
    ),
    "ORT_DISABLE_TELEMETRY": "1",
    "PYTHONFAULTHANDLER": "",
}


def default_worker_count() -> int:
    return min(int(loky.cpu_count()), MOST_WORKERS_BY_DEFAULT)


class Workers:
    def __init__(self, descriptors: Sequence[Descriptor], count: int) -> None:
        self._descriptors = descriptors
        self._count = count
        self._seconds = watchdog.base_seconds()
        self._executor = self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._executor.shutdown(kill_workers=True)

    def read(self, originals: Iterable[Original], total: int) -> Iterator[list[Entry]]:
        """Batches in the order given, so that the same files always make the same archive."""
        in_flight: deque[tuple[list[Original], Future[list[Entry]]]] = deque()
        batches = _batches(originals, min(_BATCH_FILES, 1 + total // (4 * self._count)))
        while True:
            while self._has_room([each for each, _ in in_flight]) and (batch := next(batches, None)):
                in_flight.append((batch, self._submit(batch)))
            if not in_flight:
                return
            try:
                entries = in_flight[0][1].result()
            except BrokenExecutor:
                self._restart()
                while in_flight:
                    yield from map(self._read_alone, in_flight.popleft()[0])
            else:
                in_flight.popleft()
                yield entries

    def _has_room(self, batches: list[list[Original]]) -> bool:
        held = sum(len(original.content or b"") for batch in batches for original in batch)
        return len(batches) < 4 * self._count and held < _MOST_BYTES_HELD

    def _submit(self, batch: list[Original]) -> Future[list[Entry]]:
        future: Future[list[Entry]] = Future()
        try:
            with interrupts_held():
                future = self._executor.submit(read_files, batch, self._descriptors, self._seconds)
        except BrokenExecutor as error:
            future.set_exception(error)
        return future

    def _read_alone(self, original: Original) -> list[Entry]:
        """A crash takes down every batch in flight. Only a file that crashes a worker alone is to blame."""
        started, allowed = time.monotonic(), watchdog.allowance(self._seconds, original.size)
        try:
            return self._submit([original]).result()
        except BrokenExecutor:
            reason = watchdog.reason(allowed) if time.monotonic() - started >= allowed else _CRASHED
            self._restart()
            return [SkippedEntry(original.location, reason)]

    def _start(self) -> loky.ProcessPoolExecutor:
        return loky.ProcessPoolExecutor(
            self._count, initializer=settle_in, initargs=(os.getpid(),), env=ENVIRONMENT
        )

    def _restart(self) -> None:
        self._executor.shutdown(kill_workers=True)
        self._executor = self._start()
        try:
            with interrupts_held():
                prepared = self._executor.submit(_prepare, self._descriptors)
            prepared.result()
        except BrokenExecutor:
            raise MedalikeError(
                "Worker processes die before they read a file; free some memory, or give fewer --workers."
            ) from None


def _batches(originals: Iterable[Original], most_files: int) -> Iterator[list[Original]]:
    batch: list[Original] = []
    for original in originals:
        batch.append(original)
        if len(batch) >= most_files or sum(each.size for each in batch) >= _BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


@contextmanager
def interrupts_held() -> Iterator[None]:
    """Workers that start meanwhile inherit this, so Ctrl-C cannot hit them before they have settled in."""
    if os.name != "posix":
        yield
        return
    resource_tracker.ensure_running()  # its first start would let the signal through again
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _prepare(descriptors: Sequence[Descriptor]) -> None:
    for descriptor in descriptors:
        descriptor.prepare()


def settle_in(parent: int) -> None:
    """The parent answers Ctrl-C and reports crashes. If it is killed, its workers follow."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    faulthandler.disable()

    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=follow_parent, daemon=True).start()
