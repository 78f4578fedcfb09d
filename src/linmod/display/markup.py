"""A document as HTML, Markdown or LaTeX. Every cell is escaped here, and nowhere else."""

import html
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, overload

from linmod import elsewhere
from linmod.display.document import Document, Grid
from linmod.display.text import printable, to_text
from linmod.errors import no_such_member

Destination = str | os.PathLike[str] | IO[str]
_SIDES = {"l": "left", "p": "left", "c": "center", "r": "right", "d": "right"}
_MARKDOWN_SIDES = {"left": ":--", "center": ":-:", "right": "--:"}
# No colour is set, so a notebook's light or dark theme shows through.
_RULE = "1px solid rgba(128,128,128,0.6)"
_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]|$~#^]|^[-+](?= )|^-(?=--)")
_LIST_NUMBER = re.compile(r"^(\d+)([.)] )")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
       ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}", '"': r"\texttt{\char34}",
       "²": r"\textsuperscript{2}", "…": r"\ldots{}", "χ": r"$\chi$", "λ": r"$\lambda$", "α": r"$\alpha$"}
)  # fmt: skip


def _html(text: str) -> str:
    return html.escape(printable(text))


def to_html(document: Document) -> str:
    parts = []
    if document.title:
        parts.append(f'<p style="margin:0.3em 0"><b>{_html(document.title)}</b></p>')
    for part in document.parts:
        parts.append(_html_grid(part) if isinstance(part, Grid) else f'<p style="margin:0.2em 0">{_html(part)}</p>')
    # The classes stop MathJax from reading a pair of dollar signs as mathematics.
    return (
        '<div class="linmod tex2jax_ignore mathjax_ignore" style="overflow-x:auto">\n' + "\n".join(parts) + "\n</div>"
    )


def _html_grid(grid: Grid) -> str:
    def row(cells: Sequence[str], tag: str, border: str) -> str:
        tagged = []
        for cell, align in zip(cells, grid.aligns):
            wrapping = "" if align == "p" else "white-space:nowrap;"
            style = f"text-align:{_SIDES[align]};padding:0.15em 0.7em;{wrapping}{border}"
            tagged.append(f"<{tag} style='{style}'>{_html(cell)}</{tag}>")
        return f"<tr>{''.join(tagged)}</tr>"

    head = f"<thead>{row(grid.header, 'th', f'border-bottom:{_RULE}')}</thead>" if grid.header else ""
    borders = [f"border-top:{_RULE}" if position in grid.rules else "" for position in range(len(grid.rows))]
    body = "\n".join(row(cells, "td", border) for cells, border in zip(grid.rows, borders))
    style = "border-collapse:collapse;margin:0.6em 0;font-variant-numeric:tabular-nums;color:inherit"
    return f'<table style="{style}">{head}<tbody>\n{body}\n</tbody></table>'


def _markdown(text: str) -> str:
    escaped = _MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(text))
    return html.escape(_LIST_NUMBER.sub(r"\1\\\2", escaped), quote=False)


def to_markdown(document: Document) -> str:
    parts = []
    if document.title:
        parts.append(f"**{_markdown(document.title)}**")
    for part in document.parts:
        parts.append(_markdown_grid(part) if isinstance(part, Grid) else _markdown(part))
    return "\n\n".join(parts) + "\n"


def _markdown_grid(grid: Grid) -> str:
    marks = [_MARKDOWN_SIDES[_SIDES[align]] for align in grid.aligns]
    header = [_markdown(cell) for cell in grid.header or [""] * len(marks)]
    rows = [[_markdown(cell) for cell in row] for row in grid.rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, marks, *rows])


def _latex(text: str) -> str:
    # LaTeX would join two hyphens into a dash, unless an empty group lies between them.
    return re.sub(r"-(?=-)", "-{}", printable(text).translate(_LATEX))


def to_latex(document: Document) -> str:
    """A fragment that needs no package."""
    parts = []
    if document.title:
        parts.append(f"\\noindent\\textbf{{{_latex(document.title)}}}")
    for part in document.parts:
        parts.append(_latex_grid(part) if isinstance(part, Grid) else f"\\noindent {_latex(part)}")
    return "\n\n".join(parts) + "\n"


def _latex_grid(grid: Grid) -> str:
    def row(cells: Sequence[str]) -> str:
        return " & ".join(map(_latex, cells)) + r" \\"

    columns = "".join("p{4cm}" if align == "p" else _SIDES[align][0] for align in grid.aligns)
    lines = [rf"\noindent\begin{{tabular}}{{{columns}}}", r"\hline"]
    if grid.header:
        lines += [row(grid.header), r"\hline"]
    for position, cells in enumerate(grid.rows):
        if position in grid.rules:
            lines.append(r"\hline")
        lines.append(row(cells))
    return "\n".join([*lines, r"\hline", r"\end{tabular}"])


def delivered(text: str, destination: Destination | None) -> str | None:
    """The text itself, or None once it is written to a path or an open file, as pandas' exports behave."""
    if destination is None:
        return text
    if isinstance(destination, str | os.PathLike):
        Path(destination).expanduser().write_text(text, encoding="utf-8")
    else:
        destination.write(text)
    return None


class Shown:
    """Something that prints as text, shows as HTML in a notebook, and exports."""

    def _document(self, complete: bool) -> Document:
        """`complete` asks for every row; otherwise a long table may be abridged."""
        raise NotImplementedError

    if not TYPE_CHECKING:  # a type checker would take this to mean that every attribute exists

        def __getattr__(self, name):
            if elsewhere.COLUMNS.get(name) in dir(self):
                raise no_such_member(self, name, {name: f"Write .{elsewhere.COLUMNS[name]}."})
            raise no_such_member(self, name, elsewhere.MEMBERS_OF_DISPLAYS)

    def __repr__(self) -> str:
        return to_text(self._document(False))

    def _repr_html_(self) -> str:
        return to_html(self._document(False))

    def to_text(self) -> str:
        """Plain text, with every row."""
        return to_text(self._document(True))

    @overload
    def to_html(self) -> str: ...
    @overload
    def to_html(self, path: Destination) -> None: ...
    def to_html(self, path: Destination | None = None) -> str | None:
        """An HTML fragment; with a path, it is written there."""
        return delivered(to_html(self._document(True)), path)

    @overload
    def to_markdown(self) -> str: ...
    @overload
    def to_markdown(self, path: Destination) -> None: ...
    def to_markdown(self, path: Destination | None = None) -> str | None:
        """Markdown with pipe tables; with a path, it is written there."""
        return delivered(to_markdown(self._document(True)), path)

    @overload
    def to_latex(self) -> str: ...
    @overload
    def to_latex(self, path: Destination) -> None: ...
    def to_latex(self, path: Destination | None = None) -> str | None:
        """A LaTeX fragment that needs no package; with a path, it is written there."""
        return delivered(to_latex(self._document(True)), path)
