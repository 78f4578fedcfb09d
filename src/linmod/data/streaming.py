"""Files as a source: read a batch at a time, and only in the columns that are needed."""

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from linmod.data.columns import Column
from linmod.data.frames import Frame
from linmod.data.labels import Labels
from linmod.data.progress import progress_bar
from linmod.data.source import Block, Merge, Needs, Source, T, fold, split_frame
from linmod.errors import DataError, LinmodError, listing

HELD_BYTES = 64 * 2**20
"""Converted columns of up to this size in all are kept from one pass to the next."""


class RestartError(Exception):
    """The pass must start again with what a reader has just learned, such as that a column is text after all."""


class _HeldFrame(Frame):
    """The columns that a frame has converted, without the table behind them."""

    def __init__(self, frame: Frame, names: list[str]) -> None:
        super().__init__(names, frame.length)
        self._columns = frame._columns
        self.size = sum(map(_size, self._columns.values()))

    def convert(self, position: int) -> Column:
        raise RestartError  # it was not converted in time, so only the file has it


def _size(column: Column) -> int:
    return (
        column.codes.nbytes + sum(map(sys.getsizeof, column.levels))
        if isinstance(column, Labels)
        else column.values.nbytes
    )


class _Part(NamedTuple):
    """One batch, after the last `skip` rows of the batch before."""

    frame: Frame
    origin: int
    skip: int
    file_bytes: int


class _Held(NamedTuple):
    lookback: int
    parts: list[_Part]


def _blocks(parts: Iterable[_Part], needs: Needs) -> Iterator[Block]:
    for number, part in enumerate(parts):
        yield from split_frame(part.frame, needs, (number,), part.origin, part.skip)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn whatever a reader raises into an error that names the file."""
    try:
        yield
    except (LinmodError, MemoryError, RestartError):
        raise
    except Exception as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error) or "UTF-8" in str(error):
            remedy = "Name its encoding: linmod.scan(path, encoding='cp1252'), or 'utf-16', 'gbk' and so on"
            raise DataError(f"{path} is not text in the expected encoding. {remedy}; or --encoding.") from error
        if isinstance(error, PermissionError):
            raise DataError(f"Cannot read {path}: permission is denied. Close it elsewhere, or get access.") from error
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise DataError(f"Cannot read {path}: {cause}. The file may be cut short or damaged.") from error


class FileSource(Source):
    def __init__(self, readers: list[Any]) -> None:
        self._readers, self._file_bytes = readers, sum(reader.stamp[0] for reader in readers)
        self._held: _Held | None = None
        self.paths = [reader.path for reader in readers]
        self.names = list(dict.fromkeys(name for reader in readers for name in reader.names))

    def __reduce__(self) -> tuple[Any, ...]:
        return FileSource, (self._readers,)

    def reduce(self, function: Callable[[Block], T], merge: Merge[T], needs: Needs) -> T:
        for reader in self._readers:
            self._check_unchanged(reader)
            if absent := [name for name in needs.columns if name not in reader.names]:
                raise DataError(
                    f"{reader.path} lacks {listing(absent)}, which other files have. Add it, or skip the file."
                )
        if (held := self._held) and held.lookback == needs.lookback:
            # Whatever fails here is left to the files, which may have a column or a type that is not held.
            with suppress(RestartError, DataError):
                return fold(_blocks(held.parts, needs), function, merge)
        while True:
            try:
                with closing(self._parts(needs)) as parts:
                    return fold(_blocks(self._holding(parts, needs.lookback), needs), function, merge)
            except RestartError:
                continue
            except DataError:
                if not self._finds_late_text(needs):
                    raise

    def _finds_late_text(self, needs: Needs) -> bool:
        """Whether later rows change a column's type, which may be all that was wrong: `code == "x"` on 1, 2, x."""
        kinds = self._readers[0].kinds
        before = dict(kinds)
        unsettled = tuple(name for name in needs.columns if kinds.get(name) != "text")
        if not unsettled or not any(reader.infers_types for reader in self._readers):
            return False
        with suppress(RestartError, DataError), closing(self._parts(Needs(unsettled))) as parts:
            for part in parts:
                for name in unsettled:
                    part.frame.column(name)
        return any(kinds.get(name) == "text" != before.get(name) for name in unsettled)

    def _holding(self, parts: Iterator[_Part], lookback: int) -> Iterator[_Part]:
        """Hand the parts on, and keep the columns that the pass converts if they fit in HELD_BYTES."""
        self._held, kept_bytes, done, total = None, 0, 0, self._file_bytes
        held = _Held(lookback, []) if self._readers[0].scan.batch_rows is None else None
        for part in parts:
            yield part
            if held:
                frame = _HeldFrame(part.frame, self.names)
                held.parts.append(part._replace(frame=frame))
                kept_bytes, done = kept_bytes + frame.size, min(total, done + part.file_bytes)
                # Give up once the rest looks too large, so that a long pass does not start by filling the budget.
                held = held if kept_bytes * total <= HELD_BYTES * max(done, total // 8) else None
        self._held = held

    def _parts(self, needs: Needs) -> Any:
        position, before = 0, None
        with progress_bar(self._file_bytes, "B", "files") as bar, closing(_read_ahead(self._batches(needs))) as batches:
            for reader, table, size in batches:
                skip = 0 if before is None else before.num_rows
                table = _joined(before, table, reader.path) if skip else table
                yield _Part(reader.frame(table), position - skip, skip, size)
                position += table.num_rows - skip
                before = table.slice(max(0, table.num_rows - needs.lookback)) if needs.lookback else None
                bar.update(size)
        if not position:
            raise DataError(f"{self._readers[0].path} has a header but no rows of data. Check the export.")

    def _batches(self, needs: Needs) -> Iterator[tuple[Any, Any, int]]:
        for reader in self._readers:
            with naming(reader.path):
                for table, size in reader.batches(list(needs.columns) or reader.names[:1]):
                    if table.num_rows:
                        yield reader, table, size
            self._check_unchanged(reader)

    @staticmethod
    def _check_unchanged(reader: Any) -> None:
        if not reader.path.exists() or stamp(reader.path) != reader.stamp:
            raise DataError(f"{reader.path} has changed or gone since it was first read. Fit the model again.")


def _joined(before: Any, table: Any, path: Path) -> Any:
    import pyarrow as pa

    try:
        return pa.concat_tables([before, table], promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
        raise DataError(
            f"lag() and diff() cannot reach from {path} into the file before, whose columns have other types "
            f"({error}). Save the files in one format, with the same types."
        ) from error


def stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _read_ahead(items: Any) -> Any:
    """Fetch the next item on a second thread while the caller works on this one."""
    with closing(items), ThreadPoolExecutor(1) as thread:
        pending = thread.submit(next, items, None)
        while (item := pending.result()) is not None:
            pending = thread.submit(next, items, None)
            yield item
