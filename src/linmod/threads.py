"""Running independent pieces of numerical work on the machine's cores.

How work is cut into pieces never depends on the number of threads, and results come back in order. So every answer is
the same to the last bit however many threads there are.
"""

import math
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, Generic, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from linmod.errors import LinmodError

_Piece = TypeVar("_Piece")
_Result = TypeVar("_Result")

_LEAST_WORK = 200_000
"""Handing work to a thread takes a good part of one pass over this many values, so less is not shared."""
_MOST_THREADS = 64
_WAITING_PER_THREAD = 3
"""`as_they_come` lets the threads run only this many pieces each ahead of the caller, which bounds the memory."""

_END: Any = object()
"""Follows the last piece. Its outcome is cancelled, which the caller meets in its turn."""


class _Thread(threading.local):
    is_sharing = False
    """This thread is working on a piece already, so the cores are taken."""


_this_thread = _Thread()


def thread_count() -> int:
    """LINMOD_NUM_THREADS; or else the cores that this process may run on, up to OMP_NUM_THREADS.

    Dask's workers and joblib's set OMP_NUM_THREADS to their share of the machine.
    """
    if own := os.environ.get("LINMOD_NUM_THREADS", "").strip():
        if not own.isdecimal() or not int(own):
            raise LinmodError(f"LINMOD_NUM_THREADS is {own[:20]!r}. Set it to a whole number from 1, or unset it.")
        return min(int(own), _MOST_THREADS)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # OpenMP takes a list, with a number for each depth of nesting.
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, _MOST_THREADS, int(limit) if limit.isdecimal() and int(limit) else cores)


@cache
def _pool() -> ThreadPoolExecutor:
    """It starts a thread only when it has none idle."""
    return ThreadPoolExecutor(_MOST_THREADS, "linmod")


if hasattr(os, "register_at_fork"):
    # A child process inherits the pool without its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _may_share(work: int) -> bool:
    """Only the main thread shares its work. Any other belongs to a caller, such as Dask, that uses the cores itself."""
    return work >= _LEAST_WORK and not _this_thread.is_sharing and threading.current_thread() is threading.main_thread()


def is_sharing() -> bool:
    """Whether this is one piece of work that is shared, or that would be if there were more threads."""
    return _this_thread.is_sharing


@cache
def _native_libraries() -> ThreadpoolController:
    return ThreadpoolController()


def without_blas_threads(work: int) -> AbstractContextManager[object]:
    """For thin products between calls of `in_parallel`. After each, BLAS's own threads would spin on the cores."""
    return _native_libraries().limit(limits=1, user_api="blas") if _may_share(work) else nullcontext()


class _Queue(Generic[_Piece, _Result]):
    """Pieces that any thread may take in turn, and their outcomes until the caller has had them.

    The caller runs `results`, and each other thread runs `help`. Outcomes are numbered in the order of their pieces.
    """

    def __init__(self, function: Callable[[_Piece], _Result], pieces: Iterable[_Piece], most_waiting: float) -> None:
        self._function, self._pieces, self._most_waiting = function, iter(pieces), most_waiting
        # NumPy keeps these settings for each thread, and every piece must be run under the caller's.
        self._floating_point_errors = np.geterr()
        self._taking, self._changed = threading.Lock(), threading.Condition()
        self._outcomes: dict[int, Future[_Result]] = {}
        self._taken = self._delivered = 0
        self._is_closed = False

    def _has_room(self) -> bool:
        return self._taken - self._delivered < self._most_waiting

    def _work_on_one(self) -> bool:
        """Take the next piece and record its outcome. False if the queue is closed."""
        outcome: Future[_Result] = Future()
        _this_thread.is_sharing = True
        try:
            with self._taking:
                if self._is_closed:
                    return False
                self._outcomes[self._taken] = outcome
                self._taken += 1
                piece = next(self._pieces, _END)
                if piece is _END:
                    self._is_closed = True
                    outcome.cancel()
                    return True
            with np.errstate(**self._floating_point_errors):
                outcome.set_result(self._function(piece))
        except BaseException as error:
            self._is_closed = True
            outcome.set_exception(error)
            if not isinstance(error, Exception):
                raise  # an interruption does not wait for its turn
        finally:
            _this_thread.is_sharing = False
        return True

    def help(self) -> None:
        while self._work_on_one():
            with self._changed:
                self._changed.wait_for(lambda: self._is_closed or self._has_room())

    def results(self) -> Iterator[_Result]:
        """The caller works too, whenever the next result is not ready."""
        while True:
            outcome = self._outcomes.get(self._delivered)
            if (outcome is None or (self._has_room() and not outcome.done())) and self._work_on_one():
                continue
            outcome = self._outcomes.pop(self._delivered)
            try:
                result = outcome.result()
            except CancelledError:
                return
            with self._changed:
                self._delivered += 1
                self._changed.notify_all()
            yield result

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()


def _shared(queue: _Queue[_Piece, _Result], count: int, work: int) -> Generator[_Result, None, None]:
    with without_blas_threads(work):
        helpers = [_pool().submit(queue.help) for _ in range(count - 1)]
        try:
            yield from queue.results()
        finally:
            queue.close()
            wait([helper for helper in helpers if not helper.cancel()])


def in_parallel(function: Callable[[_Piece], _Result], pieces: Sequence[_Piece], work: int) -> list[_Result]:
    """The function's result for each piece. If several fail, the error is the first one's.

    work: about how many values the pieces go over in all.
    """
    if len(pieces) < 2 or not _may_share(work):
        return [function(piece) for piece in pieces]
    return list(_shared(_Queue(function, pieces, math.inf), min(len(pieces), thread_count()), work))


def as_they_come(
    function: Callable[[_Piece], _Result], pieces: Iterable[_Piece], work: int
) -> Generator[_Result, None, None]:
    """`in_parallel` for pieces that are made one by one, and results that are used so. Only a few of each are held."""
    if not _may_share(work):
        return (function(piece) for piece in pieces)
    count = thread_count()
    return _shared(_Queue(function, pieces, _WAITING_PER_THREAD * count), count, work)
