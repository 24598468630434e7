"""The files that a path, a folder or a pattern names, and the columns in their folders' names."""

import glob
import os
import re
import sys
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from credo.errors import CredoError

_MISSING = "__HIVE_DEFAULT_PARTITION__"


def matching(pattern: str) -> list[Path]:
    """In a folder, part 2 comes before part 10, and notes such as _SUCCESS are skipped."""
    pattern = pattern if os.path.exists(pattern) else os.path.expanduser(pattern)
    if os.path.isdir(pattern):
        inside = (path.relative_to(pattern) for path in Path(pattern).rglob("*"))
        own = (str(p) for p in inside if not any(re.fullmatch(r"[._][^=]*", n) for n in p.parts))
        padded = partial(re.sub, r"\d+", lambda digits: digits[0].zfill(20))
        found = [os.path.join(pattern, name) for name in sorted(own, key=padded)]
    else:
        found = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
    return [Path(name) for name in found if os.path.isfile(name)]


def partition_cells(pattern: str, path: Path) -> dict[str, str]:
    """The cells that `column=value` folders give a file's rows, below the pattern's fixed part."""
    parts = Path(os.path.expanduser(pattern)).parts
    fixed = len(list(takewhile(lambda part: not glob.has_magic(part), parts)))
    folders = path.parts[len(parts) if os.path.exists(pattern) else fixed : -1]
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(name): "" if cell == _MISSING else unquote(cell) for name, cell in pairs}


def refuse_overwriting(output: Path | None, *inputs: str | os.PathLike[str]) -> None:
    if not (output and output.is_file()):
        return
    read = [path.stat() for pattern in inputs for path in matching(str(pattern))]
    with suppress(OSError):  # standard input need not be a file
        read += [os.fstat(sys.stdin.fileno())] if "-" in inputs else []
    if any(os.path.samestat(output.stat(), other) for other in read):
        raise CredoError(f"The output {str(output)!r} is also an input. Choose another name.")
