"""Reading on a second thread."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

_Item = TypeVar("_Item")


def read_ahead(items: Generator[_Item, None, None]) -> Generator[_Item, None, None]:
    """Fetch the next item while the caller works on this one. Closing the generator ends the thread."""
    with closing(items), ThreadPoolExecutor(1) as thread:
        pending = thread.submit(lambda: next(items, None))
        while (item := pending.result()) is not None:
            pending = thread.submit(lambda: next(items, None))
            yield item
