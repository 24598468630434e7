"""One self-contained HTML page. Figures are images, so nothing in them can become markup."""

import base64
import io
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

from credo.assessment.check import Check
from credo.report.text import Description, template

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    figures: dict[str, "Figure"]  # by their alternative text

    @property
    def images(self) -> list[tuple[str, str]]:
        return [(alternative, _encoded(figure)) for alternative, figure in self.figures.items()]


def _encoded(figure: "Figure") -> str:
    import matplotlib

    # The browser draws the text, so it does not matter which letters Matplotlib's font lacks.
    with (
        matplotlib.rc_context({"svg.fonttype": "none"}),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        buffer = io.BytesIO()
        figure.savefig(buffer, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return base64.b64encode(buffer.getvalue()).decode()


def render(fit: Description, verdict: Check, warnings: list[str], sections: list[Section]) -> str:
    drawn = [{"title": s.title, "text": s.text, "images": s.images} for s in sections]
    return str(
        template("page.html").render(fit=fit, verdict=verdict, warnings=warnings, sections=drawn)
    )
