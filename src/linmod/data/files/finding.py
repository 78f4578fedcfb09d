"""From paths, patterns and folders to a list of files, each named once."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from linmod.data.files.scan import DATA_SUFFIXES, PARQUET_SUFFIXES
from linmod.errors import DataError, LinmodError, nearest

_HIVE_MISSING = "__HIVE_DEFAULT_PARTITION__"
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


class Stamp(NamedTuple):
    """What the system says of a file, by which a later change to it is noticed."""

    size: int
    modified: int
    changed: int
    """Unlike the time of modification, this cannot be set back. But it also moves when only permissions change."""

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        status = path.stat()
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class FoundFile(NamedTuple):
    """A file that a path or a glob led to, as it was then."""

    path: Path
    stamp: Stamp
    suffix: str
    """In lower case. It says what the format is."""
    partition: Mapping[str, str | None]
    """The columns that the names of its folders give, as `year=2024/` does."""

    def check_unchanged(self, will_be_read: bool) -> None:
        if self.path.exists():
            now, then = Stamp.of(self.path), self.stamp
            # Values that are held already stay good when only the file's permissions have changed.
            if now == then or (not will_be_read and now.size == then.size and now.modified == then.modified):
                return
        raise DataError(f"{self.path} has changed or gone since it was first read. Fit the model again.")


def find_files(given: object) -> list[FoundFile]:
    patterns = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    paths: dict[tuple[int, int] | Path, Path] = {}
    roots, in_parquet_folder = [], set[Path]()
    for pattern in patterns:
        if not isinstance(pattern, str | os.PathLike):
            raise DataError(f"A {type(pattern).__name__} is not a path. Pass a path, a pattern or a list of them.")
        path = Path(pattern).expanduser().absolute()
        if os.path.isdir(path):
            root, found = path, _in_folder(path)
            in_parquet_folder.update(found)
        elif os.path.exists(path):
            root, found = path.parent, [_regular_file(path)]
        else:
            root = next(folder for folder in path.parents if folder.is_dir())
            found = _matches(path, root, str(pattern))
        roots.append(root)
        for file in found:
            # A file is known by its number, so that two links to it count once. Some file systems number no files.
            status = file.stat()
            paths.setdefault((status.st_dev, status.st_ino) if status.st_ino else file.resolve(), file)
    if not paths:
        raise DataError("No file was given. Pass a path, a pattern or a list of them.")
    shared = len(os.path.commonprefix([root.parts for root in roots]))
    return [
        FoundFile(
            path,
            Stamp.of(path),
            ".parquet" if path in in_parquet_folder else path.suffix.lower(),
            _partition(path.parts[shared:-1]),
        )
        for path in paths.values()
    ]


def _regular_file(path: Path) -> Path:
    if not path.is_file():
        raise DataError(f"{path} is a pipe or a device, which cannot be read twice. Save it to a file first.")
    return path


def _in_folder(folder: Path) -> list[Path]:
    import pyarrow as pa
    import pyarrow.dataset

    _refuse_table_with_log(folder)
    # With a schema given, Arrow only lists the files. It passes over Spark's _temporary, _SUCCESS and the like.
    listed = map(Path, pyarrow.dataset.dataset(folder, pa.schema([]), "parquet").files)
    found = [path for path in listed if path.suffix.lower() in (*PARQUET_SUFFIXES, "")]
    if not any(path.suffix or "=" in path.parent.name for path in found):
        raise DataError(f"{folder} is a folder without Parquet files. Give a pattern, such as '{folder / '*.csv'}'.")
    return sorted(found, key=_numbered)


def _refuse_table_with_log(folder: Path) -> None:
    for log, kind in _TABLE_LOGS.items():
        if (folder / log).is_dir():
            raise DataError(
                f"{folder} is a {kind} table, whose files also hold rows that were deleted or replaced. "
                "Read it with its own library, and pass the frame."
            )


def _matches(pattern: Path, root: Path, as_typed: str) -> list[Path]:
    """The files that match a pattern. `root` is the folder where its wildcards start."""
    _refuse_table_with_log(root)
    names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)
    found = [root / name for name in names if (root / name).is_file() and not _is_litter(Path(name), pattern)]
    if not found:
        near = nearest(pattern.name, os.listdir(root)) if root == pattern.parent else None
        raise DataError(
            f"No file matches {as_typed!r}. {'Check the path.' if near is None else f'Did you mean {near!r}?'}"
        )
    return sorted(found, key=_numbered)


def _is_litter(match: Path, pattern: Path) -> bool:
    """What tools leave beside their data: Excel's lock files, and Spark's markers and unfinished output."""
    if match.name.startswith("~$") or (match.name.startswith("_") and match.suffix.lower() not in DATA_SUFFIXES):
        return True
    return any(part.startswith("_") and "=" not in part and part not in pattern.parts for part in match.parts[:-1])


def _numbered(path: Path) -> tuple[list[int | str], str]:
    """The order in which people number files, part2 before part10. Lags and serial tests depend on it."""
    parts = re.split(r"(\d+)", str(path))
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], str(path)


def _partition(folders: Iterable[str]) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder[1:])
    return {unquote(name): None if value in (_HIVE_MISSING, "") else unquote(value) for name, value in pairs}


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn whatever a library raises while it reads into an error that names the file."""
    try:
        yield
    except (LinmodError, MemoryError):
        raise
    except UnicodeError as error:
        remedy = "Name its encoding: linmod.scan(path, encoding='cp1252'), or 'utf-16', 'gbk' and so on"
        raise DataError(f"{path} is not text in the expected encoding. {remedy}; or --encoding.") from error
    except PermissionError as error:
        raise DataError(f"Cannot read {path}: permission is denied. Close it elsewhere, or get access.") from error
    except Exception as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise DataError(f"Cannot read {path}: {cause}. The file may be cut short or damaged.") from error
