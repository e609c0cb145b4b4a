"""The pools of threads in which medalike computes, and a limit of one for BLAS meanwhile.

A search or a fit makes many small products, and runs its own threads. BLAS threads would spin between the
products, and take the cores from those. On a busy machine that costs minutes.
"""

import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_POOL_NAME = "medalike pool"
_lock = threading.Lock()
_limits = ExitStack()
_limited: set[object] = set()
_users = 0


def thread_pool(limit: int = 4) -> ThreadPoolExecutor:
    """Return a thread for each core. Beyond `limit`, they would only wait for the interpreter's lock.

    In a thread of such a pool it has just one, since the others are at work on the other cores.
    """
    is_nested = threading.current_thread().name.startswith(_POOL_NAME)
    return ThreadPoolExecutor(1 if is_nested else min(os.cpu_count() or 1, limit), _POOL_NAME)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is process-wide, so it is lifted when the last thread leaves. It covers what is loaded."""
    global _users
    with _lock:
        if (libraries := _libraries(with_scipy="scipy.linalg" in sys.modules)) not in _limited:
            _limits.enter_context(libraries.limit(limits=1, user_api="blas"))
            _limited.add(libraries)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limited.clear()
                _limits.close()


@cache
def _libraries(*, with_scipy: bool) -> Any:
    """Looking for them takes milliseconds. SciPy brings a BLAS of its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
