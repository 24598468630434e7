"""The DATA and MODEL arguments, opened."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from credo.analysis.fit import Fit
from credo.cli.terminal import progress_bar
from credo.errors import CredoError
from credo.loading import load
from credo.tables.files import Files
from credo.tables.readers import Options


@contextmanager
def opened(
    data: str, given: Options, usual: Options | None = None, on_cluster: bool = False
) -> Iterator[Files]:
    """Options that are not given fall back on `usual`: those that the model was fitted with."""
    options = Options(**asdict(usual or Options()) | {k: v for k, v in asdict(given).items() if v})
    with ExitStack() as stack:
        if data == "-" or Path(data).is_fifo():  # a pipe cannot be read twice
            copy = Path(stack.enter_context(TemporaryDirectory())) / "stdin"
            with copy.open("wb") as file:
                pipe = (
                    sys.stdin.buffer if data == "-" else stack.enter_context(Path(data).open("rb"))
                )
                shutil.copyfileobj(pipe, file)
            data = str(copy)
        stack.enter_context(progress_bar())
        yield Files(data, options, on_cluster)


def load_fit(path: Path) -> Fit:
    model = load(path)
    if not isinstance(model, Fit):
        raise CredoError(
            f"{str(path)!r} holds a {type(model).__name__}, which has no formula to read tables "
            "with. Open it in Python with credo.load."
        )
    return model
