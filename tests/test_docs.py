"""The output that the manual shows is current, and the manual names everything that is public."""

import doctest
import inspect
import re
import runpy

import pytest

import credo
from docs.refresh import PAGES, ROOT, refreshed

_NUMBER = re.compile(r"(-?\d+\.\d+|-?\d{3,})")


def in_words(text):
    """Return the words between the numbers, and the numbers. Small whole ones count as words."""
    parts = _NUMBER.split(text)
    return " # ".join(parts[::2]).split(), parts[1::2]


def stale_numbers(shown, printed):
    """Other libraries and processors change random draws, and so the last digits."""
    return [
        (old, new)
        for old, new in zip(shown, printed, strict=True)
        if float(new) != pytest.approx(float(old), 0.01, 2.5 / 10 ** len(old.partition(".")[2]))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_output_shown_is_current(page, tmp_path, monkeypatch):
    """If this fails after an intended change, run `python -m docs.refresh`."""
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    (words, numbers), (new_words, new_numbers) = in_words(text), in_words(refreshed(text))
    assert words == new_words
    assert stale_numbers(numbers, new_numbers) == []


def test_stale_output_is_noticed():
    page = "```python\nprint('mean', 0.25)\n```\n\n```text\nmean 0.31\n```\n"
    assert stale_numbers(in_words(page)[1], in_words(refreshed(page))[1]) == [("0.31", "0.25")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", own).replace(" ", "-") for own in headings]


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
