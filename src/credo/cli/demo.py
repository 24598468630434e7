from pathlib import Path
from typing import Annotated

from typer import Option


def demo(
    out: Annotated[Path, Option(help="The folder for the figures and the report.")] = Path(
        "credo-demo"
    ),
) -> None:
    """Fit real data beside scikit-learn, and draw the textbook figures."""
    from credo.demo.tour import run

    run(out)
