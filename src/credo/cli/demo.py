from pathlib import Path
from typing import Annotated

from typer import Option

Folder = Annotated[Path, Option(help="The folder for the figures and the report.")]


def demo(out: Folder = Path("credo-demo")) -> None:
    """Fit real data beside scikit-learn, and draw the textbook figures."""
    from credo.demo.tour import run

    run(out)
