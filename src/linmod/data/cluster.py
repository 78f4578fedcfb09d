"""A Dask DataFrame, reduced where it lives by a tree of merges on Dask's own scheduler."""

import functools
from collections.abc import Callable
from typing import Any

import pandas as pd

from linmod.data.frames import PandasFrame, column_names
from linmod.data.progress import progress_bar
from linmod.data.source import Block, Merge, Needs, Source, T, fold, split_frame
from linmod.errors import DataError, require

_FAN_IN = 8


class DaskSource(Source):
    has_positions = False

    def __init__(self, frame: Any) -> None:
        # A copy keeps today's task graph if the user later assigns a column.
        self._frame = frame.copy()
        self.names = column_names(list(frame.columns))

    def reduce(self, function: Callable[[Block], T], merge: Merge[T], needs: Needs) -> T:
        delayed = require("dask", "dask").delayed
        task = delayed(functools.partial(_reduce_partition, function, merge, needs), pure=False)
        combine = delayed(functools.partial(_merge_all, merge), pure=False)
        leaves = [task(part, number) for number, part in enumerate(self._select(needs).to_delayed())]
        level = leaves
        while len(level) > 1:
            level = [combine(*level[start : start + _FAN_IN]) for start in range(0, len(level), _FAN_IN)]
        return _compute(level[0], leaves)

    def tabulate(self, function: Callable[[Block], Any], needs: Needs, template: Callable[[], Any]) -> Any:
        apply = functools.partial(_tabulate_partition, function, needs)
        frame, meta = self._select(needs), template()
        meta.index = frame.index._meta
        return frame.map_partitions(apply, meta=meta, enforce_metadata=False)

    def _select(self, needs: Needs) -> Any:
        if needs.lookback:
            raise DataError(
                "lag() and diff() need rows from the partition before, which a Dask frame does not offer here. "
                "Add the column first, with frame['x'].shift(1) or frame['x'].diff()."
            )
        wanted = set(needs.columns)
        return self._frame[[key for key, name in zip(self._frame.columns, self.names) if name in wanted]]


def _reduce_partition(function: Callable[[Block], T], merge: Merge[T], needs: Needs, part: Any, number: int) -> T:
    return fold(split_frame(PandasFrame(part.copy(deep=False)), needs, (number,)), function, merge)


def _tabulate_partition(function: Callable[[Block], Any], needs: Needs, part: pd.DataFrame) -> Any:
    return pd.concat([function(block) for block in split_frame(PandasFrame(part.copy(deep=False)), needs)])


def _merge_all(merge: Merge[T], *results: T) -> T:
    return functools.reduce(merge, results)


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
