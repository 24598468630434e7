"""One self-contained HTML page. Figures are images, so nothing in them can become markup."""

import base64
import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from credo.checks.check import Check
from credo.report.text import Description, template

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    figures: dict[str, "Figure"] = field(default_factory=dict)  # by their alternative text
    tables: Sequence[tuple["pd.DataFrame", str, bool]] = ()  # with a caption, and whether of ratios

    @cached_property
    def images(self) -> list[tuple[str, str]]:
        return [(alternative, encoded(figure)) for alternative, figure in self.figures.items()]


def encoded(figure: "Figure") -> str:
    import matplotlib

    # The browser draws the text, so it does not matter which letters Matplotlib's font lacks.
    with (
        matplotlib.rc_context({"svg.fonttype": "none"}),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        buffer = io.BytesIO()
        figure.savefig(buffer, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return base64.b64encode(buffer.getvalue()).decode()


def render(
    fit: Description,
    verdict: Check,
    failures: list[str],
    warnings: list[str],
    sections: list[Section],
) -> str:
    """`failures` are the ways in which the fit contradicts its own rows."""
    page = template("page.html")
    return str(
        page.render(
            fit=fit, verdict=verdict, failures=failures, warnings=warnings, sections=sections
        )
    )
