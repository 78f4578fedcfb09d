"""A document as plain text, within 80 columns of a terminal."""

import re
import textwrap
from collections.abc import Sequence

from wcwidth import wcswidth

from linmod.display.document import Document, Grid

WIDTH = 80
_ROOMY_LABELS = 14
"""With less room than this for the rows' names, the columns move closer together."""
_NARROWEST_LABELS = len("Intercept")
"""With less room even then, nearly every name would need its own line, so the table is split instead."""
_INTEGER_PART = re.compile(r"[^.e]*")


def to_text(document: Document) -> str:
    lines, after_grid = _wrap(document.title), False
    for part in document.parts:
        is_grid = isinstance(part, Grid)
        if after_grid or (is_grid and len(lines) > 1):
            lines.append("")
        lines += _grid(part) if isinstance(part, Grid) else _wrap(part)
        after_grid = is_grid
    return "\n".join(line.rstrip() for line in lines)


def printable(text: str) -> str:
    """Control characters in a name must not reach the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def width_of(text: str) -> int:
    return len(text) if text.isascii() else wcswidth(text)


def _wrap(text: str, indent: str = "") -> list[str]:
    text = printable(text)
    if width_of(indent + text) <= WIDTH:
        return [indent + text] if text else []
    # A filler after each double-width character makes textwrap count columns.
    padded = "".join(character + "\0" * (width_of(character) - 1) for character in text)
    lines = textwrap.wrap(
        padded, WIDTH - 1, initial_indent=indent, subsequent_indent=indent + "  ", break_on_hyphens=False
    )
    return [line.replace("\0", "") for line in lines]


def pad(text: str, width: int, align: str = "l") -> str:
    room = max(0, width - width_of(text))
    before = {"l": 0, "c": room // 2}.get(align, room)
    return " " * before + text + " " * (room - before)


def _column(cells: Sequence[str], heading: str | None, align: str) -> list[str]:
    if align == "d":
        tails = [len(cell) - len(_INTEGER_PART.findall(cell)[0]) for cell in cells]
        longest = max(tails, default=0)
        cells = [cell + " " * (longest - tail) for cell, tail in zip(cells, tails)]
    cells = [printable(cell) for cell in ([] if heading is None else [heading]) + list(cells)]
    width = max(map(width_of, cells), default=0)
    return [pad(cell, width, align) for cell in cells]


def _grid(grid: Grid, gap: str = "  ") -> list[str]:
    """A table that is too wide gives way by steps.

    First its decimal points cease to line up, and then its columns move closer together. After that, long names get
    lines of their own, and as a last resort the columns continue in further panels below.
    """
    headings: Sequence[str | None] = grid.header if grid.header else [None] * len(grid.aligns)
    columns = [_column([row[n] for row in grid.rows], headings[n], align) for n, align in enumerate(grid.aligns)]
    if not columns[0]:
        return []
    labels = [gap.join(cells) for cells in zip(*columns[: grid.labels])]
    values = [column for column, align in list(zip(columns, grid.aligns))[grid.labels :] if align != "p"]
    widths = [len(gap) + width_of(column[0]) for column in values]
    label_width = width_of(labels[0])
    if label_width + sum(widths) > WIDTH:
        if "d" in grid.aligns:
            return _grid(grid._replace(aligns=grid.aligns.replace("d", "r")))
        if len(gap) > 1 and label_width + sum(widths) - len(widths) <= WIDTH:
            return _grid(grid, " ")
        room = WIDTH - sum(widths)
        most_names_fit = 2 * sum(width_of(label.rstrip()) > room for label in labels) <= len(labels)
        is_roomy = most_names_fit and room >= _ROOMY_LABELS
        if len(gap) > 1 and not is_roomy and room + len(widths) >= _NARROWEST_LABELS:
            return _grid(grid, " ")
        label_width = room if room >= _NARROWEST_LABELS else min(label_width, WIDTH // 2)
    panels: list[list[list[str]]] = [[]]
    for column, width in zip(values, widths):
        if panels[-1] and label_width + width + sum(len(gap) + width_of(c[0]) for c in panels[-1]) > WIDTH:
            panels.append([])
        panels[-1].append(column)
    lines = _panel(grid, labels, label_width, panels[0], gap)
    for panel in panels[1:]:
        lines += ["", *_panel(grid, labels, label_width, panel, gap)]
    return lines


def _panel(grid: Grid, labels: list[str], label_width: int, columns: list[list[str]], gap: str) -> list[str]:
    lines = []
    rule = "-" * min(WIDTH, label_width + sum(len(gap) + width_of(column[0]) for column in columns))
    for line, padded_label in enumerate(labels):
        row = line if grid.header is None else line - 1
        label = padded_label.rstrip()
        if row in grid.rules:
            lines.append(rule)
        if width_of(label) > label_width:
            lines += _wrap(label)
            label = ""
        lines.append(gap.join([pad(label, label_width), *(column[line] for column in columns)]))
        if grid.header and row >= 0:
            # Prose has no column, and goes beneath its row.
            for heading, cell, align in zip(grid.header, grid.rows[row], grid.aligns):
                if align == "p" and cell:
                    lines += _wrap(f"{heading}: {cell}", "    ")
    return lines
