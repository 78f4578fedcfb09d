"""The examples run, the README and the manual show what their code really prints, and their links lead somewhere."""

import re
import runpy
import shlex
from collections import Counter
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from linmod import cli

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_AND_OUTPUT = re.compile(r"```(python|sh)\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def run_commands(script):
    """Run the `linmod` commands of a shell block, and count them. Others, such as `pip install`, are passed over."""
    lines = script.replace("\\\n", "").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("linmod ")]
    for command in commands:
        assert cli.main(command[1:]) == 0, shlex.join(command)
    return len(commands)


def check_code(text, capsys):
    """Code runs in order, in one folder. A text block straight after some code is what that code prints."""
    names = {}
    for block in CODE_AND_OUTPUT.finditer(text):
        language, code, shown = block.groups()
        if language == "python":
            exec(code, names)  # noqa: S102
        elif not run_commands(code):
            continue
        printed = capsys.readouterr().out
        if shown is not None:
            assert printed.split() == shown.split(), code


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    """By GitHub's rule: lower case, no punctuation, a hyphen for each space, and a number after a repeated heading."""
    found, seen = set(), Counter()
    for heading in re.findall(r"^#{1,6} +(.*?) *$", prose(page), re.MULTILINE):
        without_addresses = re.sub(r"\]\(.*?\)", "", heading)
        slug = re.sub(r"[^\w -]", "", without_addresses.lower()).replace(" ", "-")
        found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
        seen[slug] += 1
    return found


def broken_links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)", text) + re.findall(r'src="(.*?)"', text):
        if re.match(r"\w+:", link):  # an address outside the repository
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(example, capsys):
    runpy.run_path(str(example))
    assert "p_value" in capsys.readouterr().out
    assert all(Path(name).exists() for name in re.findall(r'savefig\("(.*?)"', example.read_text()))


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_page(page, capsys):
    check_code(page.read_text(encoding="utf-8"), capsys)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda path: path.stem)
def test_links(page):
    assert broken_links(page) == []


@pytest.mark.parametrize(
    "text",
    [
        "```python\nprint(1)\n```\n\n```text\n2\n```",
        "```python\nprint(1)\n```\n\n```text\n```",
        '```sh\nlinmod "wage ~ educ" \\\n  wages\n```\n\n```text\nLinear model\n```',
        '```sh\nlinmod "wage ~ schooling" wages\n```',
    ],
    ids=["other output", "output left blank", "a command's other output", "a command that fails"],
)
def test_a_wrong_page_is_caught(text, capsys):
    with pytest.raises(AssertionError):
        check_code(text, capsys)


def test_a_wrong_link_is_caught(tmp_path):
    (tmp_path / "other.md").write_text("# Rules of `Error()`\n## Why, then?\n## Why, then?\n```\n# a comment\n```\n")
    good = ["other.md", "other.md#rules-of-error", "other.md#why-then", "other.md#why-then-1", "#here"]
    bad = ["absent.md", "other.md#why-then-2", "other.md#a-comment", "other.md#here", "#why-then"]
    page = tmp_path / "page.md"
    page.write_text("# Here\n" + " ".join(f"[text]({link})" for link in good + bad))
    assert broken_links(page) == bad
