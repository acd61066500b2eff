"""Host threads, which overlap compilation, host work and device work."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from oneclass_jax.execution.devices import bind_devices


@contextmanager
def open_thread_pool(thread_count: int) -> Iterator[Callable[..., Future]]:
    """Yield a `submit` function whose tasks use the caller's devices.

    Leaving the block cancels queued tasks and does not wait, so that Ctrl-C returns promptly.
    """
    pool = ThreadPoolExecutor(thread_count)
    try:
        yield lambda function, *arguments: pool.submit(bind_devices(function), *arguments)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_in_threads[Result](
    function: Callable[[Any], Result], items: Sequence[Any], thread_count: int
) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, with a bounded number of results pending."""
    if min(len(items), thread_count) <= 1:
        yield from map(function, items)
        return
    with open_thread_pool(thread_count) as submit:
        pending: deque[Future] = deque()
        for item in items:
            pending.append(submit(function, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()
