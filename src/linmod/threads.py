"""Running independent pieces of numerical work on the machine's cores.

How work is cut into pieces never depends on the number of threads, and results come back in order. So every answer is
the same to the last bit however many threads there are.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from linmod.errors import LinmodError

_Piece = TypeVar("_Piece")
_Result = TypeVar("_Result")

_LEAST_WORK = 200_000
"""Handing work to a thread takes a good part of one pass over this many values, so less is not shared."""
_MOST_THREADS = 64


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


def _as_piece(function: Callable[[_Piece], _Result], errors: Mapping[str, Any], piece: _Piece) -> _Result:
    _this_thread.is_sharing = True
    try:
        with np.errstate(**errors):
            return function(piece)
    finally:
        _this_thread.is_sharing = False


def in_parallel(function: Callable[[_Piece], _Result], pieces: Sequence[_Piece], work: int) -> list[_Result]:
    """The function's result for each piece. If several fail, the error is the first one's.

    work: about how many values the pieces go over in all.
    """
    if len(pieces) < 2 or not _may_share(work):
        return [function(piece) for piece in pieces]

    results: dict[int, _Result] = {}
    errors: dict[int, BaseException] = {}
    waiting = iter(range(len(pieces)))
    run = partial(_as_piece, function, np.geterr())

    def take_pieces() -> None:
        while not errors and (position := next(waiting, None)) is not None:
            try:
                results[position] = run(pieces[position])
            except BaseException as error:
                errors[position] = error

    with without_blas_threads(work):
        helpers = [_pool().submit(take_pieces) for _ in range(min(len(pieces), thread_count()) - 1)]
        take_pieces()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    if errors:
        raise errors[min(errors)]
    return [results[position] for position in range(len(pieces))]


def as_they_come(
    function: Callable[[_Piece], _Result], pieces: Iterable[_Piece], work: int
) -> Generator[_Result, None, None]:
    """`in_parallel` for pieces that are made one by one. Only as many are held as there are threads, and one more."""
    if not _may_share(work):
        yield from map(function, pieces)
        return
    run, count = partial(_as_piece, function, np.geterr()), thread_count()
    running: deque[Future[_Result]] = deque()
    with without_blas_threads(work):
        if count == 1:
            yield from map(run, pieces)
            return
        try:
            for piece in pieces:
                finished = [running.popleft().result()] if len(running) == count else []
                running.append(_pool().submit(run, piece))
                yield from finished
            while running:
                yield running.popleft().result()
        finally:
            wait(running)
