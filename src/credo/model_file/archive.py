"""The model file: one uncompressed ZIP archive of `model.json` and NumPy arrays."""

import io
import json
import os
import zipfile
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from math import prod
from typing import Any, TypeVar

import numpy as np

from credo import limits
from credo.atomic import PathOrFile, replacing
from credo.errors import CredoError
from credo.model_file import version1, version2
from credo.model_file.codec import decode, encode, untagged

Loaded = TypeVar("Loaded")

FORMAT, VERSION = "credo-model", 3
_HEADER, _KINDS = "model.json", ("fit", "fits", "estimator")


def _name(path: PathOrFile) -> str:
    if isinstance(path, str | os.PathLike):
        return repr(os.fspath(path))
    if isinstance(path, io.TextIOBase) or not (hasattr(path, "read") or hasattr(path, "write")):
        raise CredoError(
            f"A model file cannot be a {type(path).__name__}. Give a path, or a binary file "
            "object such as open(path, 'rb'), open(path, 'wb') or io.BytesIO."
        )
    return "The file object"


def _require_size(path: PathOrFile, size: int, limit: int) -> None:
    if size > limit:
        raise CredoError(
            f"{_name(path)} is too large for a model file: {size / 2**30:,.2f} GiB, where "
            f"the limit is {limit / 2**30:g} GiB."
        )


def write(path: PathOrFile, kind: str, content: dict[str, Any]) -> None:
    arrays: dict[int, tuple[int, Any]] = {}
    tree = encode(
        content, kind, lambda array: arrays.setdefault(id(array), (len(arrays), array))[0]
    )
    header = json.dumps({"format": FORMAT, "version": VERSION, "kind": kind, "content": tree})
    _require_size(path, len(header), limits.MODEL_HEADER_BYTES)
    _require_size(path, sum(a.nbytes for _, a in arrays.values()), limits.MODEL_FILE_BYTES)
    _name(path)
    opened = replacing(path) if isinstance(path, str | os.PathLike) else nullcontext(path)
    with opened as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), header)
        for number, array in arrays.values():
            entry = zipfile.ZipInfo(f"arrays/{number}.npy")
            with archive.open(entry, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


def _read_array(archive: zipfile.ZipFile, name: str) -> Any:
    with archive.open(name) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if prod(shape) * dtype.itemsize + member.tell() != archive.getinfo(name).file_size:
            raise ValueError("an array is not the size that it claims")
    with archive.open(name) as member:
        return np.lib.format.read_array(member, allow_pickle=False)


def _read_header(archive: zipfile.ZipFile, path: PathOrFile) -> dict[str, Any]:
    _require_size(path, sum(info.file_size for info in archive.infolist()), limits.MODEL_FILE_BYTES)
    _require_size(path, archive.getinfo(_HEADER).file_size, limits.MODEL_HEADER_BYTES)
    header: dict[str, Any] = json.loads(archive.read(_HEADER))
    if header["format"] != FORMAT or header["version"] < 1:
        raise ValueError("another format")
    if header["version"] > VERSION:
        raise CredoError(
            f"{_name(path)} has format version {header['version']}, from a newer credo; "
            f"this one reads up to version {VERSION}. Upgrade credo."
        )
    return header


def read(path: PathOrFile, build: Callable[[str, dict[str, Any]], Loaded]) -> Loaded:
    """`build` makes the model from its kind and content; a failure there is the file's fault."""
    name = _name(path)
    try:
        if not isinstance(path, str | os.PathLike) and not getattr(path, "seekable", bool)():
            path = io.BytesIO(path.read(limits.MODEL_FILE_BYTES))  # a ZIP is read from its end
        with zipfile.ZipFile(path) as archive:
            header = _read_header(archive, path)
            fetch = cache(lambda number: _read_array(archive, f"arrays/{number}.npy"))
            kind, content = header["kind"], untagged(header["content"], fetch)
            content = version1.migrate(kind, content) if header["version"] == 1 else content
            content = version2.migrate(content) if header["version"] <= 2 else content
            return build(kind, decode(content, {own: own for own in _KINDS}[kind]))
    except CredoError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise CredoError(f"Cannot read {name}: {error.strerror}.") from None
    except Exception as error:  # a damaged archive can fail in any way
        raise CredoError(
            f"{name} is not a credo model file, or is damaged or cut short. "
            "Give a file written by save() or by `credo fit -o`."
        ) from error
