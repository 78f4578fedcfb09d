"""Files as a source: one or many, read a batch at a time, and only the columns that are needed."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from linmod.data.columns import MISSING_MARKS
from linmod.data.frames import Frame
from linmod.data.memory import MemorySource
from linmod.data.progress import progress_bar
from linmod.data.source import BLOCK_HEIGHT, Block, Merge, Needs, Source, T, fold, split_frame
from linmod.errors import DataError, LinmodError, check_choice, listing, require, suggestion

READ_WHOLE_BELOW = 32 * 2**20


@dataclass(frozen=True)
class Scan:
    """Files to read in batches, and how to read them. `linmod.scan` is this class.

    path: a CSV, TSV, Parquet, Excel or Stata file, a glob pattern, or a list of either.
    separator: the character between cells; by default whichever of , ; tab | reveals the formula's names.
    decimal, thousands: the marks inside numbers.
    encoding: the text encoding, such as "cp1252", "utf-16" or "gbk".
    date_format: a strptime pattern, such as "%d/%m/%Y", for dates that are not written year first.
    missing_values: the cells that mean "missing", besides empty ones.
    sheet: a workbook's sheet; by default the one whose header holds the formula's names.
    batch_rows: about how many rows to hold at a time. Without it, a lone file under 32 MB is read whole.
    """

    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
    _: KW_ONLY
    separator: str | None = None
    decimal: str = "."
    thousands: str | None = None
    encoding: str = "utf-8"
    date_format: str | None = None
    missing_values: Sequence[str] = MISSING_MARKS
    sheet: str | None = None
    batch_rows: int | None = None

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, (".", ","))
        if self.thousands == self.decimal:
            raise LinmodError(f"thousands and decimal are both {self.decimal!r}. Set decimal to the other mark.")
        if self.separator is not None and len(self.separator.encode()) != 1:
            raise LinmodError(f"separator={self.separator!r} is not one ASCII character. Give one, such as ';'.")
        if isinstance(self.missing_values, str) or not all(isinstance(mark, str) for mark in self.missing_values):
            raise LinmodError("missing_values must be a list of texts, such as ['NA', '-999'].")
        if not isinstance(self.height, int) or self.height < 1:
            raise LinmodError(f"batch_rows={self.batch_rows!r} is not a positive whole number.")
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise LinmodError(f"encoding={self.encoding!r} is unknown. Try 'cp1252', 'utf-16' or 'gbk'.") from None
        try:
            pd.to_datetime(["1"], format=self.date_format or "%Y", errors="coerce")
        except (ValueError, re.error) as error:
            raise LinmodError(f"date_format is not a pattern such as '%d/%m/%Y': {error}.") from None

    @property
    def height(self) -> int:
        return BLOCK_HEIGHT if self.batch_rows is None else self.batch_rows


class RestartError(Exception):
    """The pass must start again with what a reader has just learned, such as that a column is text after all."""


def open_files(data: Scan | str | os.PathLike[str], expected: list[str]) -> Source:
    require("pyarrow", "files")
    from linmod.data.formats import open_reader

    scan = data if isinstance(data, Scan) else Scan(data)
    paths = _expand(scan.path)
    readers, kinds = [], dict[str, str]()
    for path in paths:
        with _naming(path):
            readers.append(open_reader(path, scan, expected, kinds))
    if not any(reader.names for reader in readers):
        raise DataError(f"{paths[0]} is empty. It needs a header row and rows of data.")
    first = readers[0]
    if len(readers) == 1 and (not first.streams or (scan.batch_rows is None and first.stamp[0] < READ_WHOLE_BELOW)):
        with _naming(first.path):
            return MemorySource(first.frame(first.whole()))
    return FileSource([reader for reader in readers if reader.names])


def _expand(patterns: Any) -> list[Path]:
    paths = []
    for pattern in patterns if isinstance(patterns, Iterable) and not isinstance(patterns, str) else [patterns]:
        if not isinstance(pattern, str | os.PathLike):
            raise DataError(f"A {type(pattern).__name__} is not a path. Pass a path, a pattern or a list of them.")
        path = Path(pattern).expanduser()
        if os.path.isdir(path):
            raise DataError(f"{pattern} is a folder. Give a pattern for its files, such as '{path / '*.parquet'}'.")
        found = [path] if os.path.exists(path) else _matches(path)
        if not found:
            near = suggestion(path.name, os.listdir(path.parent)) if os.path.isdir(path.parent) else ""
            raise DataError(f"No file matches {str(pattern)!r}. {near if 'mean' in near else 'Check the path.'}")
        if os.path.exists(path) and not os.path.isfile(path):
            raise DataError(f"{pattern} is a pipe or a device, which cannot be read twice. Save it to a file first.")
        paths += [file.absolute() for file in found if not file.is_dir()]
    if not paths:
        raise DataError("No file was given. Pass a path, a pattern or a list of them.")
    return paths


def _matches(pattern: Path) -> list[Path]:
    """In the order in which people number files, part2 before part10: lags and serial tests depend on it."""

    def numbered(name: str) -> tuple[list[int | str], str]:
        return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))], name

    return [Path(name) for name in sorted(glob.glob(str(pattern), recursive=True), key=numbered)]


@contextmanager
def _naming(path: Path) -> Iterator[None]:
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
        self._readers = readers
        self.names = list(dict.fromkeys(name for reader in readers for name in reader.names))

    def reduce(self, function: Callable[[Block], T], merge: Merge[T], needs: Needs) -> T:
        for reader in self._readers:
            self._check_unchanged(reader)
            if absent := [name for name in needs.columns if name not in reader.names]:
                raise DataError(
                    f"{reader.path} lacks {listing(absent)}, which other files have. Add it, or skip the file."
                )
        while True:
            try:
                with closing(self._blocks(needs)) as blocks:
                    return fold(blocks, function, merge)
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
        with suppress(RestartError, DataError), closing(self._blocks(Needs(unsettled))) as blocks:
            for block in blocks:
                for name in unsettled:
                    block.column(name)
        return any(kinds.get(name) == "text" != before.get(name) for name in unsettled)

    def _blocks(self, needs: Needs) -> Any:
        position, before = 0, None
        sizes = [reader.stamp[0] for reader in self._readers]
        with progress_bar(sum(sizes), "B", "files") as bar, closing(_read_ahead(self._batches(needs))) as batches:
            for number, (reader, table, size) in enumerate(batches):
                skip = 0 if before is None else before.num_rows
                table = _joined(before, table, reader.path) if skip else table
                frame: Frame = reader.frame(table)
                yield from split_frame(frame, needs, (number,), position - skip, skip)
                position += table.num_rows - skip
                before = table.slice(max(0, table.num_rows - needs.lookback)) if needs.lookback else None
                bar.update(size)
        if not position:
            raise DataError(f"{self._readers[0].path} has a header but no rows of data. Check the export.")

    def _batches(self, needs: Needs) -> Iterator[tuple[Any, Any, int]]:
        for reader in self._readers:
            with _naming(reader.path):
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


def stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _read_ahead(items: Any) -> Any:
    """Fetch the next item on a second thread while the caller works on this one."""
    with closing(items), ThreadPoolExecutor(1) as thread:
        pending = thread.submit(next, items, None)
        while (item := pending.result()) is not None:
            pending = thread.submit(next, items, None)
            yield item
