"""A Dask DataFrame, reduced where it lives by a tree of merges on Dask's own scheduler."""

import functools
import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic

import pandas as pd

from linmod.data.frames.fingerprints import row_fingerprints
from linmod.data.frames.frames import Frame, IndexLevels, PandasFrame, column_names
from linmod.data.progress import progress_bar
from linmod.data.source import Block, Merge, ReadPlan, Source, T, fold, split_frame, within_part
from linmod.errors import DataError, listing, require

_FAN_IN = 8
_GRAPH_ATTEMPTS = 8

_Fingerprints = Mapping[tuple[str, ...], int | None]
"""For each set of a partition's columns, the fingerprint of its rows; None if no pass has read them yet."""


@dataclass(frozen=True)
class _Reduced(Generic[T]):
    """A pass's result over some partitions, and the fingerprints that it found them to have."""

    result: T
    fingerprints: dict[int, _Fingerprints]
    """By partition."""


class DaskSource(Source):
    """Each pass computes the frame again, so each proves by fingerprints that the partitions are as they were."""

    has_positions = False

    def __init__(self, frame: Any) -> None:
        # A copy keeps today's task graph if the user later assigns a column.
        self._frame = frame.copy()
        columns = column_names(list(frame.columns))
        levels, self.dated_index = IndexLevels.of(frame._meta.index, columns)
        self.index_names = list(levels)
        self.names = [*columns, *self.index_names]
        self._fingerprints: dict[int, _Fingerprints] = {}

    def __getstate__(self) -> bytes:
        """Unpickling a frame builds its graph, so it is packed apart, where `__setstate__` can start on it again."""
        packed: bytes = require("cloudpickle", "dask").dumps(vars(self))
        return packed

    def __setstate__(self, packed: bytes) -> None:
        vars(self).update(_build_graph(lambda: pickle.loads(packed)))

    def reduce(self, function: Callable[[Block], T], merge: Merge[T], plan: ReadPlan) -> T:
        delayed = require("dask", "dask").delayed
        task = delayed(functools.partial(_reduce_partition, function, merge), pure=False)
        combine = delayed(functools.partial(_merge_all, merge), pure=False)
        parts = _build_graph(lambda: self._select(plan).to_delayed())
        leaves = [task(part, assignment) for part, assignment in zip(parts, self._assignments(plan, len(parts)))]
        level = leaves
        while len(level) > 1:
            level = [combine(*level[start : start + _FAN_IN]) for start in range(0, len(level), _FAN_IN)]
        reduced: _Reduced[T] = _compute(level[0], leaves)
        for number, found in reduced.fingerprints.items():
            self._fingerprints[number] = {**found, **self._fingerprints.get(number, {})}
        return reduced.result

    def tabulate(self, function: Callable[[Block], Any], plan: ReadPlan, template: Callable[[], Any]) -> Any:
        return _build_graph(functools.partial(self._tabulated, function, plan, template()))

    def _tabulated(self, function: Callable[[Block], Any], plan: ReadPlan, meta: Any) -> Any:
        frame = self._select(plan)
        meta.index = frame.index._meta
        if not self._fingerprints and not plan.neighbours:
            assignment = _Assignment(0, plan, _Expected({}))
            apply = functools.partial(_tabulate_partition, function=function, assignment=assignment)
            return frame.map_partitions(apply, meta=meta, enforce_metadata=False)
        # As separate tasks, since Dask may join a collection's partitions, and their fingerprints would not match.
        task = require("dask", "dask").delayed(functools.partial(_tabulate_partition, function=function))
        parts = frame.to_delayed()
        parts = [task(part, assignment=own) for part, own in zip(parts, self._assignments(plan, len(parts)))]
        return require("dask.dataframe", "dask").from_delayed(parts, meta, frame.divisions, verify_meta=False)

    def only(self, names: Sequence[str]) -> Source:
        source = _build_graph(lambda: DaskSource(self._detached(names)))
        source._fingerprints = self._fingerprints
        return source

    def _detached(self, names: Sequence[str]) -> Any:
        # The graph of a selection still refers to the whole frame. That of its optimised partitions does not.
        frame = self._select(ReadPlan(tuple(names)))
        return require("dask.dataframe", "dask").from_delayed(frame.to_delayed(), frame._meta, verify_meta=False)

    def _assignments(self, plan: ReadPlan, count: int) -> list["_Assignment"]:
        return [
            _Assignment(number, own, self._expected(number, plan)) for number, own in enumerate(plan.by_part(count))
        ]

    def _expected(self, number: int, plan: ReadPlan) -> "_Expected":
        known, columns = self._fingerprints.get(number, {}), set(plan.columns)
        wanted: _Fingerprints = dict.fromkeys([*((name,) for name in plan.columns), plan.columns])
        return _Expected({**wanted, **{names: value for names, value in known.items() if columns.issuperset(names)}})

    def _select(self, plan: ReadPlan) -> Any:
        wanted = set(plan.columns)
        if self.dated_index is not None:
            # A column that hides a level of the index must stay, or the partitions would call that level otherwise.
            wanted.update(column_names(self._frame._meta.index.names))
        return self._frame[[key for key, name in zip(self._frame.columns, self.names) if name in wanted]]


def _build_graph(build: Callable[[], T]) -> T:
    """Build part of a task graph, and start again if another thread upsets Dask's cache of expressions.

    Dask checks that its weak cache has an expression and then looks it up, which is a KeyError if another thread drops
    the last reference in between. A lock cannot prevent that, since any thread may drop a reference at any time.
    """
    for _ in range(_GRAPH_ATTEMPTS - 1):
        with suppress(KeyError):
            return build()
    return build()


class _Expected:
    """A partition's fingerprints, in an object that Dask passes on without looking for its own keys inside."""

    def __init__(self, fingerprints: _Fingerprints) -> None:
        self._fingerprints = fingerprints

    def check(self, frame: Frame) -> _Fingerprints:
        found = row_fingerprints(frame, filter(None, self._fingerprints))
        for names, value in found.items():
            if self._fingerprints[names] not in (None, value):
                raise DataError(
                    f"The Dask frame now has other values in {listing(names)} than the model was fitted to, as when "
                    "its files are rewritten. Fit the model again; persist() the frame to keep it as it is."
                )
        return found


class _Assignment:
    """What the task for one partition is told. Dask would take a tuple or a dataclass apart to look for its keys."""

    def __init__(self, number: int, plan: ReadPlan, expected: _Expected) -> None:
        self.number, self.plan, self.expected = number, plan, expected


def _reduce_partition(
    function: Callable[[Block], T], merge: Merge[T], part: pd.DataFrame, assignment: _Assignment
) -> _Reduced[T]:
    frame = PandasFrame(part.copy(deep=False))
    fingerprints = assignment.expected.check(frame)
    keyed = functools.partial(within_part, assignment.number, function)
    return _Reduced(fold(split_frame(frame, assignment.plan), keyed, merge), {assignment.number: fingerprints})


def _tabulate_partition(part: pd.DataFrame, function: Callable[[Block], Any], assignment: _Assignment) -> Any:
    frame = PandasFrame(part.copy(deep=False))
    assignment.expected.check(frame)
    return pd.concat([within_part(assignment.number, function, block) for block in split_frame(frame, assignment.plan)])


def _merge_all(merge: Merge[T], *parts: _Reduced[T]) -> _Reduced[T]:
    fingerprints = {number: found for part in parts for number, found in part.fingerprints.items()}
    return _Reduced(functools.reduce(merge, [part.result for part in parts]), fingerprints)


def _compute(root: Any, leaves: list[Any]) -> Any:
    import dask

    client = getattr(dask.base.get_scheduler(), "__self__", None)
    with progress_bar(len(leaves), "partition", "dask") as bar:
        if not hasattr(client, "futures_of"):
            keys = {leaf.key for leaf in leaves}
            with dask.callbacks.Callback(posttask=lambda key, *_: bar.update(key in keys)):
                return root.compute(optimize_graph=False)
        from distributed import as_completed

        assert client is not None
        futures = client.compute([root, *leaves], optimize_graph=False)
        try:
            for future in as_completed(futures[1:], loop=client.loop):
                if future.status == "error":
                    future.result()
                bar.update()
            return futures[0].result()
        finally:
            # Releasing stops unfinished work too. Cancelling it can break the client's connection in Dask 2025.1.
            for future in futures:
                future.release()
