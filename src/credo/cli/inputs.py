"""The DATA and MODEL arguments, opened."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from credo.analysis.fit import Fit
from credo.analysis.fits import Fits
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


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Send the work within to the Dask scheduler at this address, if there is one."""
    if not address:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise CredoError(
            "--scheduler needs Dask. Install credo with its extra: '.[dask]'."
        ) from None
    from joblib import parallel_config

    try:
        client = Client(address, timeout=15)
    except (OSError, ValueError) as error:
        raise CredoError(f"No Dask scheduler answers at {address!r}: {error}") from None
    with client, parallel_config(backend="dask"):
        yield


def load_fits(path: Path) -> Fit | Fits:
    model = load(path)
    if not isinstance(model, Fit | Fits):
        raise CredoError(
            f"{str(path)!r} holds a {type(model).__name__}, which has no formula to read tables "
            "with. Open it in Python with credo.load."
        )
    return model


def load_fit(path: Path) -> Fit:
    if isinstance(model := load_fits(path), Fits):
        raise CredoError(
            f"{str(path)!r} holds a model for each segment, which only `credo summary` and `credo "
            "predict` take. In Python, credo.load(path)[segment] gives one of them."
        )
    return model
