"""A parallel `map` over a stream, for Arrow and NumPy work that releases the interpreter lock."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import pyarrow as pa

Item = TypeVar("Item")
Result = TypeVar("Result")

# More threads would mostly wait for the consumer, while each holds a batch in memory.
MAX_THREADS = 4


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, with threads that stay only a few items ahead of the consumer.

    The first item is done in the calling thread, so a short input starts no threads.
    """
    items = iter(items)
    yield from map(work, islice(items, 1))
    threads = min(pa.cpu_count(), MAX_THREADS)
    pending = deque[Future[Result]]()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
