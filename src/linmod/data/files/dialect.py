"""How a text file is laid out, from its first lines."""

import io
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from linmod.data.files.file import NumberStyle
from linmod.data.files.finding import FoundFile
from linmod.data.files.header import HEADER_WITHIN, Header, check_nothing_is_skipped, find_header
from linmod.data.files.scan import COMPRESSIONS, Scan
from linmod.data.labels import clean_text

SEPARATORS = ",;\t| "
_HEAD_LINES = 2 * HEADER_WITHIN
_DECIMAL_POINT = re.compile(r"[+-]?(0?\.\d+|\d+\.(\d\d?|\d{4,})|\d{4,}\.\d+)")
_DECIMAL_COMMA = re.compile(r"[+-]?[\d.]*,\d+")


class Dialect(NamedTuple):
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
    check_nothing_is_skipped([record.cells for record in records], header, wanted, found.path)
    top = records[header.place]
    body = [record for record in records[header.place + 1 :] if any(cell.strip() for cell in record.cells)]
    body = body if len(lines) < _HEAD_LINES else body[:-1]  # the last may be cut short inside quotes
    dialect = Dialect(
        separator,
        quote,
        top.last_line,
        _names(top, body, separator),
        has_rows=bool(body) or len(lines) == _HEAD_LINES,
        number_style=number_style([record.cells for record in body], separator == ";"),
        escapes_quotes=separator != ","
        and bool(quote)
        and re.search(rf"\\{quote}[^{separator}\r\n]", text) is not None,
        is_aligned=separator == " " and _has_padding(lines[top.last_line - 1 :], quote),
        longest_line=max(map(len, lines)),
        usual_line=len(text) // len(lines),
    )
    if separator == " " and any(len(record.cells) != len(dialect.names) for record in body):
        return _with_fixed_widths(dialect, [line.rstrip("\r\n") for line in lines[top.last_line - 1 :]])
    return dialect


def _best_separator(text: str, separators: str, quote: str, wanted: Sequence[str]) -> tuple[str, list[_Record], Header]:
    found: list[tuple[str, list[_Record], Header]] = []
    for separator in separators:
        if found and separator not in text:
            continue
        # Any sentence splits at its spaces, so those count only where no other separator shows the header.
        if separator == " " and any(header.names_found and header.width > 1 for _, _, header in found):
            continue
        records = split_records(text, separator, quote)
        header = find_header([record.cells for record in records], wanted)
        if separator != " " or not found or header.names_found > max(own.names_found for _, _, own in found):
            found.append((separator, records, header))
    return max(found, key=lambda candidate: candidate[2].merit)


def split_records(text: str, separator: str, quote: str) -> list[_Record]:
    """Python's own csv module refuses a cell of over 131,072 characters, unless its limit is raised for everyone."""
    if separator != " " and not (quote and quote in text):
        lines = re.split(r"\r\n|\r|\n", text.removesuffix("\n").removesuffix("\r"))
        return [_Record(line.split(separator), False, number) for number, line in enumerate(lines, 1)]
    mark = re.escape(separator)
    after_closing = r"\r\n" if separator == " " else rf"{mark}\r\n"  # "C:\" ends its cell, and "5\" wide" does not
    quoted = (
        rf"{quote}((?:[^{quote}\\]++|{quote}{quote}|\\{quote}(?![{after_closing}])|\\)*+){quote}" if quote else "(?!)()"
    )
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
    # R writes each row's name first, and nothing above it. A comma too many in every row is more often a decimal one.
    firsts = [record.cells[0] for record in body]
    are_marked = all(record.is_quoted_first for record in body) or all(map(str.isdigit, firsts)) and separator != ","
    if len(set(firsts)) == len(firsts) and (are_marked or separator == "\t"):
        return ["", *names]
    return names


def _has_padding(lines: Sequence[str], quote: str) -> bool:
    """Whether blanks do more than stand singly between quoted cells. Without quotes, padding may yet come."""
    unquoted = [re.sub(rf"{quote}(?:[^{quote}\\]|\\.)*{quote}", "x", line) if quote else line for line in lines]
    return unquoted == list(lines) or any(re.search(r"^ |  |\t| [\r\n]", line) for line in unquoted)


def _with_fixed_widths(dialect: Dialect, lines: Sequence[str]) -> Dialect:
    """Columns that are aligned can have blank cells, or text with spaces. They are cut where every line is blank."""
    width = max(map(len, lines))
    is_filled = np.zeros(width + 2, bool)
    for line in lines:
        is_filled[1 : len(line) + 1] |= np.array([not character.isspace() for character in line], bool)
    starts, stops = np.diff(is_filled).nonzero()[0].reshape(-1, 2).T.tolist()
    has_name = [bool(lines[0][start:stop].strip()) for start, stop in zip(starts, stops)]
    named = [lines[0].ljust(width)[start:stop] for start, stop, is_named in zip(starts, stops, has_name) if is_named]
    is_flush_left, is_flush_right = (all(name[end] != " " for name in named) for end in (0, -1))
    gaps = [start - stop for stop, start in zip(stops, starts[1:])]
    cuts = {place: stops[place] + gap // 2 for place, gap in enumerate(gaps)}
    for place in range(1, len(starts)):
        if not has_name[place]:
            # This is part of a neighbour, as the date is of a time. A single space between them shows which,
            # or else the side of its column that each name stands on.
            narrow = [side for side in (place - 1, place) if side < len(gaps) and gaps[side] == 1]
            if len(narrow) == 2 and is_flush_left != is_flush_right:
                narrow = [place if is_flush_right else place - 1]
            if len(narrow) != 1:
                return dialect
            cuts.pop(narrow[0], None)
    edges = [0, *cuts.values(), width]
    names = [clean_text(lines[0][start:stop]) for start, stop in itertools.pairwise(edges)]
    if (
        len(names) < 2
        or "" in names[1:]
        or [name for name in names if name] != [name for name in dialect.names if name]
    ):
        return dialect
    return dialect._replace(names=names, is_aligned=True, cuts=tuple(cuts.values()))


def number_style(rows: Sequence[Sequence[str]], has_semicolons: bool = False) -> NumberStyle:
    """Semicolons are how spreadsheets save where the comma is the decimal mark."""
    if any(_DECIMAL_POINT.fullmatch(cell.strip()) for row in rows for cell in row):
        return NumberStyle(shows_decimal_points=True)
    return NumberStyle(
        False, has_semicolons or any(_DECIMAL_COMMA.fullmatch(cell.strip()) for row in rows for cell in row)
    )
