"""The schema: the outcome of opening some files. It never changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from linmod.data.columns.column_types import ColumnType
from linmod.data.files.evidence import TextColumn
from linmod.data.files.file import File, NumberStyle, TextFile, TypedFile
from linmod.data.files.header import respelled
from linmod.data.files.scan import Scan
from linmod.data.frames.frames import DatedIndex, dated_levels
from linmod.errors import DataError, listing


@dataclass(frozen=True, eq=False)
class Schema:
    """The columns that a set of files has. It is settled once, so that every pass reads them alike."""

    scan: Scan
    files: tuple[File, ...]
    spellings: tuple[list[str], ...]
    """For each file, its columns' names as the formula spells them, and then those that its folders give."""
    fitted_types: Mapping[str, ColumnType]
    """For new data, the types that the columns had in the fit."""
    keeps_empty_rows: bool

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.spellings for name in names if name))

    @property
    def index_names(self) -> list[str]:
        file, names = self.files[0], self.spellings[0]
        return [name for name, own in zip(names, file.names) if name and own in file.index_names]

    @property
    def dated_index(self) -> DatedIndex | None:
        """The index of the pandas frame that the files were written from, if it had dates."""
        types = map(self.stored_type, self.index_names)
        return dated_levels(self.index_names, [own is not None and own.kind == "date" for own in types])

    def matching(self, wanted: Sequence[str]) -> "Schema":
        """The schema with each column that a wanted name matches in all but letter case spelled that way."""
        changes = [respelled(names, wanted) for names in self.spellings]
        if not any(changes):
            return self
        spellings = ([own.get(name, name) for name in names] for own, names in zip(changes, self.spellings))
        return replace(self, spellings=tuple(spellings))

    def position(self, number: int, name: str) -> int:
        """Of a column in the file of this number. A position past the file's own columns is that of a folder's."""
        names, path = self.spellings[number], self.files[number].found.path
        if name not in names:
            raise DataError(f"{path} lacks {listing([name])}, which other files have. Add it, or skip the file.")
        if names.count(name) > 1:
            raise DataError(f"{path} has two columns named {name!r}. Rename or drop one.")
        return names.index(name)

    def stated_type(self, name: str) -> str | None:
        """What was text in the fit stays text, or a new file whose only code is 1.10 would give the level 1.1."""
        fitted = self.fitted_types.get(name)
        is_text = fitted is not None and fitted.kind == "text" and fitted.value_labels is None
        return self.scan.type_of(name) or ("text" if is_text else None)

    def stored_type(self, name: str) -> ColumnType | None:
        """The type that the first file to state one gives this column."""
        for file, names in zip(self.files, self.spellings):
            if isinstance(file, TypedFile) and name in names[: len(file.names)]:
                if (found := file.column_type(names.index(name))) is not None:
                    return found
        return None

    def text_column(self, name: str, as_labels: bool) -> TextColumn:
        """What the text files say of a column before its cells are read."""
        styles, marked = [], []
        for file, names in zip(self.files, self.spellings):
            if isinstance(file, TextFile) and name in names[: len(file.names)]:
                styles.append(file.number_style)
                marked.append(file.is_stored_as_text(names.index(name)))
        style = NumberStyle(
            shows_decimal_points=any(own.shows_decimal_points for own in styles),
            suggests_decimal_commas=any(own.suggests_decimal_commas for own in styles),
        )
        is_stored_as_text = None if None in marked or not marked else all(marked)
        return TextColumn(name, self.scan, self.stated_type(name), as_labels, style, is_stored_as_text)


def folder_columns(file: File) -> dict[str, str | None]:
    """The columns that a file's folders give, less any that it has itself."""
    return {name: value for name, value in file.found.partition.items() if name not in file.names}
