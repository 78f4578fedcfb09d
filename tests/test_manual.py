"""The examples run, and so does the code in the README and the manual."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(example, capsys):
    runpy.run_path(str(example))
    assert "p_value" in capsys.readouterr().out
    assert all(Path(name).exists() for name in re.findall(r'savefig\("(.*?)"', example.read_text()))


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_page(page, capsys):
    """Code runs in order. A text block straight after some code is what that code prints. Links lead somewhere."""
    text, names = page.read_text(encoding="utf-8"), {}
    for code, shown in re.findall(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", text, re.DOTALL):
        exec(code, names)  # noqa: S102
        printed = capsys.readouterr().out
        assert not shown or printed.split() == shown.split()
    assert [link for link in re.findall(r"\]\(([\w./-]+)[#)]", text) if not (page.parent / link).exists()] == []
