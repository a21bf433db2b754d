"""Run the examples in the docs: each `python` block, and each `$` line of a `console` block.

A block with a `title` is written to that file instead.
"""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import unimask.tasks  # noqa: F401 (with it, every family of components exists)
from unimask.cli import app
from unimask.options import Component

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def examples(page):
    return [block for block in BLOCK.findall(page.read_text()) if block[1] or block[0] in ("python", "console")]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    for family in Component.__subclasses__():
        monkeypatch.setattr(family, "choices", dict(family.choices))
    scope = {}
    for language, title, text in examples(page):
        if title:
            Path(title).write_text(text)
        elif language == "python":
            exec(compile(text, page.name, "exec"), scope)
        else:
            for line in re.findall(r"^\$ (.*)", text.replace("\\\n", ""), re.MULTILINE):
                program, *arguments = shlex.split(line, comments=True)
                result = CliRunner().invoke(app, arguments, catch_exceptions=False)
                assert (program, result.exit_code) == ("unimask", 0), result.output


@every_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_table_of_models_is_fresh():
    assert runpy.run_path(str(ROOT / "docs" / "models.py"))["page"]() == (ROOT / "docs" / "models.md").read_text()
