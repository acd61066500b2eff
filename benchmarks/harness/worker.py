"""A single-threaded child process for the baselines.

In it a baseline has its own global PyTorch random state, does not contend for the parent's GIL,
and can be killed during a fit.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from threadpoolctl import threadpool_limits


class WorkerProcess:
    """Runs one call at a time. The process starts on first use and restarts after a crash."""

    def __init__(self) -> None:
        self._executor: ProcessPoolExecutor | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    def call_function(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return `function(*arguments)` from the child process, or raise its exception.

        Raises:
            ChildProcessError: If the process dies during the call, or the worker is closed.
        """
        try:
            with self._lock:
                if self._is_closed:
                    raise ChildProcessError("the worker process is closed")
                if self._executor is None:
                    context = multiprocessing.get_context("spawn")  # fork is unsafe with JAX
                    self._executor = ProcessPoolExecutor(1, context, _initialize_worker)
                future = self._executor.submit(function, *arguments)
            return future.result()
        except BrokenProcessPool:
            self._kill_process()
            raise ChildProcessError("the worker process terminated abruptly") from None

    def close(self) -> None:
        """Kill the process, interrupting any call in progress, and reject further calls."""
        self._is_closed = True
        self._kill_process()

    def _kill_process(self) -> None:
        with self._lock:
            executor, self._executor = self._executor, None
        if executor is None:
            return
        if hasattr(executor, "kill_workers"):
            executor.kill_workers()
        else:  # Python 3.12, on stock GPU images
            for process in list(executor._processes.values()):
                process.kill()
            executor.shutdown(cancel_futures=True)


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    sys.stdout = sys.stderr  # standard output is reserved for the result tables
    # The variables limit libraries that load later; threadpoolctl limits those already loaded.
    os.environ.update(
        OMP_NUM_THREADS="1",
        OPENBLAS_NUM_THREADS="1",
        MKL_NUM_THREADS="1",
        NUMBA_NUM_THREADS="1",
        CUDA_VISIBLE_DEVICES="",
        JAX_PLATFORMS="cpu",
    )
    threadpool_limits(1)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Prevent an orphan: a pool's worker blocks on its queue forever if the parent is killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
