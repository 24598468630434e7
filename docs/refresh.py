"""Run the manual's examples, and write their output, figures and generated tables into its pages.

python -m docs.refresh [PAGE]...

What a block of Python or of shell commands prints goes in the `text` block after it. A figure that
an example saves is copied if the page shows it. `tests/test_docs.py` fails if a page is stale.
"""

import contextlib
import io
import re
import shlex
import shutil
import sys
import tempfile
import textwrap
import warnings
from pathlib import Path

import pandas as pd
from typer.testing import CliRunner

import credo
from credo.cli.main import app
from docs.tables import TABLES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_EXAMPLE = re.compile(r"(```(python|sh)\n(.*?)```\n)(?:\n```text\n.*?```\n)?", re.DOTALL)
_TABLE = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _show_warning(message, category, *_):
    if issubclass(category, credo.CredoWarning):
        print(textwrap.fill(f"{category.__name__}: {message}", 80))


def _run_python(code, names):
    with (
        contextlib.redirect_stdout(io.StringIO()) as printed,
        warnings.catch_warnings(action="always", category=credo.CredoWarning),
        pd.option_context("display.width", 100, "display.max_columns", 20),
    ):
        warnings.showwarning = _show_warning
        exec(code, names)
    return printed.getvalue()


def _run_shell(code):
    """Only credo's own commands are run."""
    printed = ""
    for line in code.replace("\\\n", " ").splitlines():
        if (words := shlex.split(line, comments=True))[:1] == ["credo"]:
            result = CliRunner().invoke(app, words[1:], catch_exceptions=False)
            if result.exit_code:
                raise RuntimeError(f"{line} failed: {result.stderr}")
            printed += result.stdout
    return printed


def refreshed(text):
    """Return the page as it should be. Its examples write their files to the current folder."""
    names = {}

    def with_output(match):
        example, language, code = match.groups()
        printed = _run_python(code, names) if language == "python" else _run_shell(code)
        printed = re.sub(r" +\n", "\n", printed)
        return example + f"\n```text\n{printed}```\n" * bool(printed)

    text = _EXAMPLE.sub(with_output, text)
    return _TABLE.sub(lambda match: f"{match[1]}\n{TABLES[match[2]]()}\n\n{match[3]}", text)


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            page.write_text(text := refreshed(page.read_text("utf-8")), "utf-8")
            for shown in map(Path, re.findall(r"!\[.*?\]\((.*?)\)", text)):
                for made in Path().rglob(shown.name):
                    shutil.copy(made, page.parent / shown)
