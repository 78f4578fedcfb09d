"""How a text file is laid out, from its first lines."""

import io
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from linmod.data.columns.labels import clean_text, looks_like_number
from linmod.data.files.date_cells import looks_like_a_date
from linmod.data.files.file import NumberStyle
from linmod.data.files.finding import FoundFile
from linmod.data.files.header import HEADER_WITHIN, Header, check_nothing_is_skipped, find_header
from linmod.data.files.scan import COMPRESSIONS, Scan

SEPARATORS = ",;\t| "
_HEAD_LINES = 2 * HEADER_WITHIN
_NOTHING = "(?!)"
"""A pattern that never matches."""
_DECIMAL_POINT = re.compile(r"[+-]?(0?\.\d+|\d+\.(\d\d?|\d{4,})|\d{4,}\.\d+)")
"""A number whose point cannot be a mark between thousands, as that of 1.220 could."""
_DECIMAL_COMMA = re.compile(r"[+-]?[\d.]*,\d+")


class Dialect(NamedTuple):
    """How a text file is laid out: its separator, its quotes and its header."""

    separator: str
    quote: str
    header_lines: int
    """The number of lines up to the end of the header."""
    names: list[str]
    has_rows: bool
    number_style: NumberStyle = NumberStyle()
    escapes_quotes: bool = False
    """A quote inside a cell follows a backslash, as R's write.table has it, and is not doubled."""
    is_aligned: bool = False
    """Any run of blanks separates two cells."""
    cuts: tuple[int, ...] = ()
    """For columns of fixed width, the positions of a blank between each two."""
    longest_line: int = 0
    usual_line: int = 0


class _Record(NamedTuple):
    """One row of cells, which a quoted line break can spread over several lines."""

    cells: list[str]
    is_quoted_first: bool
    last_line: int


def open_bytes(found: FoundFile) -> pa.NativeFile:
    return pa.input_stream(found.path, COMPRESSIONS.get(found.suffix))


def read_dialect(found: FoundFile, scan: Scan, wanted: Sequence[str]) -> Dialect:
    with io.TextIOWrapper(open_bytes(found), scan.encoding, newline="") as file:
        lines = list(itertools.islice(file, _HEAD_LINES))
    if lines and "\0" in lines[0]:
        raise UnicodeError  # UTF-16 without a byte-order mark
    text, quote = "".join(lines).removeprefix("\ufeff"), '"' if scan.quote is None else scan.quote
    if not text.strip():
        return Dialect(",", quote, 0, [], has_rows=False)
    separator, records, header = _best_separator(text, scan.separator or SEPARATORS, quote, wanted)
    if scan.separator is None and len(records[header.place].cells) == 1:
        separator = _separator_under_one_name(lines[records[header.place].last_line :], quote) or separator
        records = split_records(text, separator, quote)
    check_nothing_is_skipped([record.cells for record in records], header, wanted, found.path)
    top = records[header.place]
    body = [record for record in records[header.place + 1 :] if any(cell.strip() for cell in record.cells)]
    if len(lines) == _HEAD_LINES:
        body = body[:-1]  # the last may be cut short inside quotes
    dialect = Dialect(
        separator,
        quote,
        top.last_line,
        _names(top, body, separator),
        has_rows=bool(body) or len(lines) == _HEAD_LINES,
        number_style=number_style([record.cells for record in body], separator == ";"),
        escapes_quotes=_escapes_quotes(text, separator, quote),
        is_aligned=separator == " " and _has_padding(lines[top.last_line - 1 :], quote),
        longest_line=max(map(len, lines)),
        usual_line=len(text) // len(lines),
    )
    if separator != " " or all(len(record.cells) == len(top.cells) for record in body):
        return dialect
    if top.cells[0] == "#" and all(len(record.cells) == len(top.cells) - 1 for record in body):
        return dialect._replace(names=dialect.names[1:])  # NumPy's savetxt writes the header as a comment
    if dialect.is_aligned:
        # A cell too many in every row may be a row name, or half of a value with a space in it. Alignment shows which.
        return _with_fixed_widths(dialect, [line.rstrip("\r\n") for line in lines[top.last_line - 1 :]])
    return dialect


def _separator_under_one_name(lines: Sequence[str], quote: str) -> str | None:
    """A header of one name shows no separator, and the rows may still have row names or decimal commas."""
    rows = [line.strip() for line in lines if line.strip()]
    if not rows:
        return None
    for separator in SEPARATORS:
        if quote and all(re.match(rf"{quote}[^{quote}]+{quote}{re.escape(separator)}", row) for row in rows):
            return separator
    with_commas = [row for row in rows if "," in row]
    are_numbered = all(row.startswith(f"{number},") for number, row in enumerate(rows, 1))
    if with_commas and all(map(_DECIMAL_COMMA.fullmatch, with_commas)) and not are_numbered:
        return ";"
    return None


def _escapes_quotes(text: str, separator: str, quote: str) -> bool:
    """R's write.table and Spark put a backslash before a quote inside a cell, where other programs double it."""
    if not quote:
        return False
    # A cell may end in a backslash. Between commas, a doubled quote after one is more often JSON in an ordinary file.
    harmless = separator + quote if separator == "," else separator
    return re.search(rf"\\{quote}[^{harmless}\r\n]", text) is not None


class _Split(NamedTuple):
    """A file's first lines as one separator divides them."""

    separator: str
    records: list[_Record]
    header: Header


def _best_separator(text: str, separators: str, quote: str, wanted: Sequence[str]) -> _Split:
    found: list[_Split] = []
    for separator in separators:
        if found and separator not in text:
            continue
        # Any sentence splits at its spaces, so those count only where no other separator shows the header.
        if separator == " " and any(own.header.names_found and own.header.width > 1 for own in found):
            continue
        records = split_records(text, separator, quote)
        header = find_header([record.cells for record in records], wanted)
        if separator != " " or not found or header.names_found > max(own.header.names_found for own in found):
            found.append(_Split(separator, records, header))
    return max(found, key=lambda candidate: candidate.header.merit)


def split_records(text: str, separator: str, quote: str) -> list[_Record]:
    """Python's own csv module refuses a cell of over 131,072 characters, unless its limit is raised for everyone."""
    if separator != " " and not (quote and quote in text):
        lines = re.split(r"\r\n|\r|\n", text.removesuffix("\n").removesuffix("\r"))
        return [_Record(line.split(separator), False, number) for number, line in enumerate(lines, 1)]
    mark = re.escape(separator)
    # The quote in "C:\" ends its cell, unless the text shows elsewhere that a backslash makes a quote plain.
    if separator == " ":
        escaped = rf"\\{quote}(?![\r\n])"
    elif _escapes_quotes(text, separator, quote):
        escaped = rf"\\[\\{quote}]"
    else:
        escaped = _NOTHING
    quoted = rf"{quote}((?:[^{quote}\\]++|{quote}{quote}|{escaped}|\\)*+){quote}" if quote else f"({_NOTHING})"
    if separator == " ":
        cell = re.compile(rf"[ \t]*(?:{quoted})?([^ \t\r\n]*)[ \t]*(\r\n|\r|\n|\Z|)")
    else:
        cell = re.compile(rf"(?:{quoted})?([^{mark}\r\n]*)({mark}|\r\n|\r|\n|\Z)")
    records, cells, is_quoted_first, line = [], list[str](), False, 0
    for match in cell.finditer(text):
        inside, rest, end = match[1], match[2], match[3]
        if not cells:
            if match.start() == len(text):
                break
            is_quoted_first = inside is not None
        cells.append(rest if inside is None else re.sub(rf"[\\{quote}]{quote}", quote, inside) + rest)
        line += len(re.findall(r"\r\n|\r|\n", inside)) if inside else 0
        if end[:1] in ("\r", "\n") or (not end and match.end() == len(text)):
            line += 1
            records.append(_Record(cells, is_quoted_first, line))
            cells = []
    return records


def _names(header: _Record, body: Sequence[_Record], separator: str) -> list[str]:
    """The header's names, with a blank one for a column that every row has and the header lacks."""
    names = [clean_text(re.sub(r'^\s+"(.*)"\s*$', r"\1", cell)) for cell in header.cells]
    if not body or any(len(record.cells) != len(names) + 1 for record in body):
        return names
    if not any(record.cells[-1].strip() for record in body):
        return [*names, ""]
    return ["", *names] if _has_row_names(body, separator) else names


def _has_row_names(body: Sequence[_Record], separator: str) -> bool:
    """For rows with one cell more than the header. R writes each row's name first, and nothing above it."""
    firsts = [record.cells[0] for record in body]
    if len(set(firsts)) < len(firsts):
        return False
    if separator == " " and all(_is_time_in_two_cells(record.cells) for record in body):
        return False
    if all(record.is_quoted_first for record in body):
        return True
    if separator == ",":
        return False  # a comma too many in every row is more often a decimal one
    if all(map(str.isdigit, firsts)):
        return True
    if any(_DECIMAL_POINT.fullmatch(first) or _DECIMAL_COMMA.fullmatch(first) for first in firsts):
        return False  # these are measurements, so the name that is lacking is some other column's
    if separator != " ":
        return True
    # Between blanks, the extra cell may be the second word of some text, unless all the other cells are numbers.
    return all(cell == "NA" or looks_like_number(cell) for record in body for cell in record.cells[1:])


def _is_time_in_two_cells(cells: Sequence[str]) -> bool:
    return any(looks_like_a_date(day) and re.match(r"\d\d?:\d\d", clock) for day, clock in itertools.pairwise(cells))


def _has_padding(lines: Sequence[str], quote: str) -> bool:
    """Whether blanks do more than stand singly between quoted cells. Without quotes, padding may yet come."""
    unquoted = [re.sub(rf"{quote}(?:[^{quote}\\]|\\.)*{quote}", "x", line) if quote else line for line in lines]
    return unquoted == list(lines) or any(re.search(r"^ |  |\t| [\r\n]", line) for line in unquoted)


class _Stripe(NamedTuple):
    """A run of positions at each of which some line has a character."""

    start: int
    stop: int


def _stripes(lines: Sequence[str]) -> list[_Stripe]:
    is_filled = np.zeros(max(map(len, lines)) + 2, bool)
    for line in lines:
        is_filled[1 : len(line) + 1] |= np.array([not character.isspace() for character in line], bool)
    changes = np.flatnonzero(np.diff(is_filled)).tolist()
    return [_Stripe(start, stop) for start, stop in zip(changes[::2], changes[1::2])]


def _with_fixed_widths(dialect: Dialect, lines: Sequence[str]) -> Dialect:
    """Columns that are aligned can have blank cells, or text with spaces. They are cut where every line is blank.

    The first line is the header. The dialect is left as it is unless the cuts give each name a column of its own.
    """
    stripes = _stripes(lines)
    header = lines[0].ljust(stripes[-1].stop)
    headings = [header[start:stop] for start, stop in stripes]
    is_flush_left = all(heading[0] != " " for heading in headings if heading.strip())
    is_flush_right = all(heading[-1] != " " for heading in headings if heading.strip())
    # Gap n, and the cut through it, lie between the stripes n and n + 1.
    gaps = [after.start - before.stop for before, after in itertools.pairwise(stripes)]
    cuts = {place: stripes[place].stop + gap // 2 for place, gap in enumerate(gaps)}
    for place in range(1, len(stripes)):
        if headings[place].strip():
            continue
        # A stripe without a name is part of a neighbour, as the date is of a time. A single space between them shows
        # which, or else the side of its column that each name stands on.
        narrow = [side for side in (place - 1, place) if side < len(gaps) and gaps[side] == 1]
        if len(narrow) == 2 and is_flush_left != is_flush_right:
            narrow = [place if is_flush_right else place - 1]
        if len(narrow) != 1:
            return dialect
        cuts.pop(narrow[0], None)
    edges = [0, *cuts.values(), len(header)]
    names = [clean_text(header[start:stop]) for start, stop in itertools.pairwise(edges)]
    has_same_names = [name for name in names if name] == [name for name in dialect.names if name]
    if len(names) < 2 or "" in names[1:] or not has_same_names:
        return dialect
    return dialect._replace(names=names, is_aligned=True, cuts=tuple(cuts.values()))


def number_style(rows: Sequence[Sequence[str]], has_semicolons: bool = False) -> NumberStyle:
    """Semicolons are how spreadsheets save where the comma is the decimal mark."""
    cells = {cell.strip() for row in rows for cell in row}
    with_points = [cell for cell in cells if _DECIMAL_POINT.fullmatch(cell)]
    with_commas = [cell for cell in cells if _DECIMAL_COMMA.fullmatch(cell)]
    # Codes such as 1.1 occur beside decimal commas, and lists such as 1,2 beside decimal points. Either kind has fewer
    # distinct values than measurements do. Commas that may group thousands say nothing against points.
    surely_decimal = [cell for cell in with_commas if not re.search(r",\d{3}$", cell)]
    if with_points and len(with_points) >= len(surely_decimal):
        return NumberStyle(shows_decimal_points=True)
    return NumberStyle(suggests_decimal_commas=has_semicolons or bool(with_commas))
