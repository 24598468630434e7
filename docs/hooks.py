"""Where the site's tools would misread the pages and the docstrings."""

import re

import griffe


class ProseReturns(griffe.Extension):
    """Under "Returns" the docstrings have a sentence, which griffe would take for a type."""

    def on_function_instance(self, *, func: griffe.Function, **_: object) -> None:
        if func.docstring:
            func.docstring.value = func.docstring.value.replace("Returns\n---", "Result\n---")


def on_page_markdown(markdown: str, **_: object) -> str:
    """Code in a table needs no backslash before a bar, and would show one."""
    return re.sub(r"`[^`\n]+`", lambda code: code[0].replace(r"\|", "|"), markdown)
