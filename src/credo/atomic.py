"""Replace a file all at once, or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from credo.errors import CredoError

FilePath: TypeAlias = str | os.PathLike[str]
PathOrFile: TypeAlias = FilePath | BinaryIO


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block ends without an error."""
    target = Path(os.path.realpath(path))
    if Path(path).is_char_device() or Path(path).is_fifo():  # such as /dev/null: never replace it
        with Path(path).open("wb") as device:
            yield device
        return
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.is_file():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise CredoError(f"Cannot write {os.fspath(path)!r}: {error.strerror}.") from None
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def exclusive(path: FilePath) -> Iterator[None]:
    """Wait for any other process that is changing this file. A process that dies lets go."""
    from filelock import FileLock

    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise CredoError(f"The folder of {os.fspath(path)!r} does not exist.")
    with FileLock(target.with_name(f".{target.name[:100]}.lock")):
        yield
