"""What opening makes of one file: an immutable description, from which its rows can be read at any time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from linmod.data.columns.column_types import ColumnType
from linmod.data.files.finding import FoundFile
from linmod.data.files.scan import Scan
from linmod.data.frames.frames import Frame


class NumberStyle(NamedTuple):
    """What a file's first rows suggest about its decimal mark. It never decides a reading, only whether to ask."""

    shows_decimal_points: bool = False
    suggests_decimal_commas: bool = False


@dataclass(frozen=True, eq=False)
class File(ABC):
    """A file whose column names are known. Its rows are read only when a pass asks for them."""

    found: FoundFile
    scan: Scan
    names: list[str]
    """A column without a name, such as one of row numbers, has ""."""

    @property
    def index_names(self) -> Sequence[str]:
        return ()


@dataclass(frozen=True, eq=False)
class TypedFile(File):
    """A format that stores each column's type."""

    length: int

    @abstractmethod
    def frames(self, positions: Sequence[int], height: int) -> Iterator[Frame]:
        """The columns at these positions, about `height` rows at a time."""

    @abstractmethod
    def column_type(self, position: int) -> ColumnType | None:
        """None if the file does not say, as when a column without values is stored as of no type."""


@dataclass(frozen=True, eq=False)
class TextFile(File):
    """A format whose cells must be examined to find each column's type."""

    number_style: NumberStyle

    @abstractmethod
    def tables(self, positions: Sequence[int]) -> Iterator[pa.Table]:
        """The rows below the header, as text in which an empty cell is null. Each column is named by its position.

        There may be more columns than these. If the file has any empty row, there are all of them.
        """

    @property
    def bytes_in_a_row(self) -> int:
        """Roughly, for a progress bar."""
        return 0

    def is_stored_as_text(self, position: int) -> bool | None:
        """Whether the column's cells are all marked as text, or not all; None if the format marks none."""
        return None
