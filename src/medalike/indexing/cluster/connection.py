"""Reaches a Dask scheduler, and notices when it or its workers are gone."""

import json
import logging
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from distributed import Client, Security, rpc
from distributed.utils import LoopRunner, sync

from medalike.errors import ClusterError
from medalike.indexing.watchdog import seconds_in

POLL_SECONDS = 0.5
PARTING_SECONDS = 5

_VARIABLE, _PATIENCE = "MEDALIKE_CLUSTER_SECONDS", 30
_LIBRARIES = ("distributed", "dask", "tornado", "asyncio")


class Connection:
    def __init__(self, client: Any, address: str, patience: int) -> None:
        self.client = client
        self._address = address
        self._patience = patience
        self._threads = 0
        self._next_count = 0.0
        self._is_lost = False

    def threads(self) -> int:
        """How many tasks the workers can run at once. With none, this waits for some."""
        if time.monotonic() >= self._next_count:
            deadline = time.monotonic() + self._patience
            while not (threads := self._count_threads()):
                if time.monotonic() > deadline:
                    raise ClusterError(
                        f"The scheduler {self._address} has had no workers for {self._patience} seconds; "
                        f"start some, or raise {_VARIABLE}, and run the same command to go on."
                    )
                time.sleep(POLL_SECONDS)
            self._threads, self._next_count = threads, time.monotonic() + POLL_SECONDS
        return self._threads

    @contextmanager
    def explaining(self) -> Iterator[None]:
        if self._is_lost or self.client.status != "running":
            raise self.lost()
        try:
            yield
        except Exception:  # Dask's failures have no common base
            raise self.lost() from None

    def lost(self) -> ClusterError:
        self._is_lost = True
        return ClusterError(
            f"The scheduler {self._address} was lost, but what was indexed is kept; start it again, and run "
            "the same command to go on."
        )

    def _count_threads(self) -> int:
        client = self.client
        with self.explaining():
            found = client.sync(client.scheduler.identity, n_workers=0, callback_timeout=self._patience)
            return int(found["total_threads"])


@contextmanager
def connect(scheduler: str) -> Iterator[Connection]:
    address, patience = _address(scheduler), seconds_in(_VARIABLE, _PATIENCE)
    with _quiet():
        try:
            _greet(address, patience)
            client: Any = Client(address, timeout=patience, set_as_default=False)
        except Exception:  # Dask's failures have no common base
            raise ClusterError(
                f"No Dask scheduler accepted a connection at {address}; check that it runs there, and that "
                "both sides have the same version of Dask and the same TLS settings."
            ) from None
        try:
            yield Connection(client, address, patience)
        finally:
            with suppress(Exception):
                client.close(timeout=PARTING_SECONDS)
            client.status = "closed"  # or its finaliser would try again, and print a traceback


def _greet(address: str, patience: int) -> None:
    """A `Client` would wait for ever on a port that accepts and says nothing, as a web server's does."""

    async def ask() -> None:
        credentials = Security().get_connection_args("client")
        async with rpc(address, timeout=patience, connection_args=credentials) as scheduler:
            await scheduler.identity(n_workers=0)

    runner = LoopRunner()
    runner.start()
    try:
        sync(runner.loop, ask, callback_timeout=patience)
    finally:
        runner.stop()


def _address(scheduler: str) -> str:
    """Dask would wait for ever for a scheduler file that is missing."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        file = Path(scheduler).expanduser()
        address = json.loads(file.read_bytes())["address"] if file.is_file() else scheduler
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        if parts.scheme in ("tcp", "tls") and parts.hostname and parts.port and not parts.path.strip("/"):
            return f"{parts.scheme}://{parts.netloc}"
    raise ClusterError(
        f"'{scheduler}' names no scheduler; give tcp://HOST:PORT, tls://HOST:PORT, or the file that "
        "'dask scheduler --scheduler-file' wrote."
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """Dask logs, with tracebacks, what is said here in a sentence."""
    names = {*_LIBRARIES, *logging.root.manager.loggerDict}
    with ExitStack() as undo:
        undo.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="|".join(_LIBRARIES))
        for logger in (logging.getLogger(name) for name in names if name.partition(".")[0] in _LIBRARIES):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        yield
