"""A real Dask scheduler and its workers, each a process of its own that listens on loopback alone."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from archives import wait_until

_DASK = [sys.executable, "-m", "dask"]
_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def end(process):
    """With all that it started."""
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Cluster:
    def __init__(self, folder, *options, **environment):
        """`options` and `environment` are the scheduler's."""
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.file, self.workers = folder, folder / "scheduler.json", []
        arguments = ["scheduler", "--port", "0", "--scheduler-file", self.file, *options]
        self.scheduler = self._start([*_DASK, *arguments], "scheduler", environment)
        try:
            wait_until(lambda: self.file.exists() and self.file.read_text().endswith("}"))
        except BaseException:
            self.close()
            raise
        self.address = json.loads(self.file.read_text())["address"]

    def add_worker(self, *, threads=1, nanny=False, inside=(), **environment):
        """`inside` is a command that runs it. It has joined when this returns."""
        name = f"worker-{len(self.workers)}"
        arguments = ["worker", self.address, "--nthreads", threads, "--nanny" if nanny else "--no-nanny"]
        self.workers.append(self._start([*inside, *_DASK, *arguments], name, environment))
        wait_until(lambda: "Registered to" in (self.folder / f"{name}.log").read_text())
        return self.workers[-1]

    def logs(self):
        return "".join(log.read_text() for log in self.folder.glob("*.log"))

    def processes(self):
        living = [psutil.Process(each.pid) for each in (self.scheduler, *self.workers) if each.poll() is None]
        return [member for process in living for member in (process, *process.children(recursive=True))]

    def close(self):
        for process in (*self.workers, self.scheduler):
            end(process)

    def _start(self, command, name, environment):
        defaults = {"PYTHONPATH": Path(__file__).parent, "DASK_TEMPORARY_DIRECTORY": self.folder}
        with (self.folder / f"{name}.log").open("w") as log:
            return subprocess.Popen(
                list(map(str, [*command, *_LOOPBACK])),
                env=os.environ | {key: str(value) for key, value in (defaults | environment).items()},
                stdout=log,
                stderr=log,
                cwd=self.folder,
                start_new_session=True,
            )
