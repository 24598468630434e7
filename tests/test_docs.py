"""The examples in the docs run, and the docs name everything that is public."""

import doctest
import inspect
import re
import runpy
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import credo
from credo.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_and_links(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        for line in code.splitlines() if language == "sh" else ():
            words = shlex.split(line.replace("make demo", "credo demo"), comments=True)
            if words[0].endswith("credo"):
                assert CliRunner().invoke(app, words[1:]).exit_code == 0, line
    for target in re.findall(r"\]\(([^)#]+)\)", text):
        assert (page.parent / target).exists(), target


def test_the_reference_names_all_that_is_exported():
    text = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs" / "api").iterdir())
    assert sorted(re.findall(r"::: credo\.(\w+)", text)) == sorted(credo.__all__)


def test_the_bandit_follows_the_best_arm():
    assert runpy.run_path(str(ROOT / "examples" / "bandit.py"))["shares"][[1, 3]].min() > 0.7


def public_callables():
    for name in credo.__all__:
        yield name, (thing := getattr(credo, name))
        for member, value in inspect.getmembers(thing, inspect.isfunction):
            if not member.startswith("_") and value.__module__.startswith("credo."):
                yield f"{name}.{member}", value


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("name", "thing"),
    list(public_callables()),
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_help_names_the_arguments_and_has_an_example_that_runs(name, thing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = inspect.getdoc(thing)
    made_by_credo = name in ("Fit", "Fits", "Study") or name.endswith(("Warning", "Error"))
    arguments = [] if made_by_credo else inspect.signature(thing).parameters
    assert [a for a in arguments if a != "self" and not re.search(rf"\b{a}\b", text)] == []
    example = doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > failed == 0
