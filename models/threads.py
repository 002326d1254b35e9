"""Spreads work over the cores. Arrow and NumPy let go of the interpreter while they work."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import pyarrow as pa

Item = TypeVar("Item")
Result = TypeVar("Result")

# Past this, threads mostly wait for the one that writes, and each holds a batch in memory.
_MOST_THREADS = 4


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, with threads that start after the first item and stay only a few items ahead."""
    items = iter(items)
    yield from map(work, islice(items, 1))
    threads = min(pa.cpu_count(), _MOST_THREADS)
    pending = deque[Future[Result]]()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
