"""Runs two stages of an import concurrently."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetch_items[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Produces the next item on a second thread while the caller processes this one. No item may be None."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, items, None)
        while (item := future.result()) is not None:
            future = pool.submit(next, items, None)
            yield item
