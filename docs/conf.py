"""How Sphinx builds the manual as a site, with an API reference from the help text."""

import re

project = "linmod"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_title = "linmod"
html_show_copyright = False
html_static_path = ["style"]
html_css_files = ["manual.css"]

# The pages are also read in the repository, so their links and quotes must mean the same in both places.
myst_heading_anchors = 3
smartquotes = False

default_role = "code"
add_module_names = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"

# The help text is written for a terminal. It describes an argument by a line such as "keep, drop: the coefficients
# to show", and by any indented lines after that.
ARGUMENT = re.compile(r"^([a-z_]+(?:, [a-z_]+)*): (.*(?:\n {4}.*)*)", re.MULTILINE)
CODE_OR_MARK = re.compile(r"(`[^`]*`)|([*|_\\])")


def escape_marks(match):
    """Outside backticks, a formula's * and | are plain text."""
    if match[1]:
        return match[1]
    return "\\" + match[2]


def as_definition(match):
    return f"\n{match[1]}\n    {match[2]}\n"


def mark_up_help(app, what, name, documented, options, lines):
    text = CODE_OR_MARK.sub(escape_marks, "\n".join(lines))
    lines[:] = ARGUMENT.sub(as_definition, text).split("\n")


def setup(app):
    app.connect("autodoc-process-docstring", mark_up_help)
