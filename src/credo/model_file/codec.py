"""Between objects and the JSON of the schema. Reading checks every value, and runs no code."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from credo.errors import CredoError
from credo.model_file.converters import from_fields, to_fields
from credo.model_file.schema import ARRAYS, RECORDS, SCALARS, USER_PRIORS


def _members(shape: Any, count: int) -> Any:
    """The type of each member of a list or a tuple."""
    return shape[:1] * count if isinstance(shape, list) or shape[-1] is ... else shape


def encode(value: Any, shape: Any, store: Callable[[Any], int]) -> Any:
    """JSON for a value of this type. `store` keeps an array, and returns its number."""
    if isinstance(shape, dict):
        return {name: encode(part, shape["*"], store) for name, part in value.items()}
    if not isinstance(shape, str):
        return [
            encode(*pair, store) for pair in zip(value, _members(shape, len(value)), strict=True)
        ]
    if isinstance(value, np.generic | np.ndarray) and not value.ndim:
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and shape.startswith(("vector", "matrix")):
        value = value if value.dtype.kind == "f" else value.astype(float)
    if sparse.issparse(value):
        matrix = sparse.csr_array(value)
        return {
            "csr": encode(
                [matrix.data, matrix.indices, matrix.indptr, matrix.shape], "value", store
            )
        }
    for kind in (USER_PRIORS if shape == "value" else shape).rstrip("?").split("|"):
        if kind in RECORDS and (fields := to_fields(value, kind)) is not None:
            return {"kind": kind} | {
                n: encode(fields[n], own, store) for n, own in RECORDS[kind].items()
            }
    if isinstance(value, list | tuple):
        parts = encode(value, ["value"], store)
        return parts if isinstance(value, list) else {"tuple": parts}
    if isinstance(value, Mapping):
        return {"dict": encode(value.items(), [["value"]], store)}
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return (
            {"objects": encode(array.tolist(), "value", store)}
            if array.dtype.hasobject
            else {"array": store(array)}
        )
    raise CredoError(
        f"A {type(value).__name__} ({value!r:.60}) cannot be stored in a model file. "
        "Use numbers or text for labels and settings."
    )


def untagged(node: Any, fetch: Callable[[int], Any]) -> Any:
    """Return the JSON with every tagged value in its place, and records still as dicts."""
    match node:
        case list():
            return [untagged(part, fetch) for part in node]
        case {"float": str(text)} if len(node) == 1 and text in ("inf", "-inf", "nan"):
            return float(text)
        case {"array": int(number)} if len(node) == 1:
            return fetch(number)
        case {"csr": [_, _, _, {"tuple": shape}] as parts} if len(node) == 1:
            matrix = sparse.csr_array(tuple(untagged(parts[:3], fetch)), shape=tuple(shape))
            matrix.check_format(full_check=True)
            return matrix
        case dict():
            return {name: untagged(part, fetch) for name, part in node.items()}
    return node


def _value(node: Any) -> Any:
    match node:
        case list():
            return list(map(_value, node))
        case {"tuple": list(parts)}:
            return tuple(_value(parts))
        case {"dict": list(pairs)}:
            return dict(_value(pairs))
        case {"objects": list(parts)}:
            return np.array(_value(parts), dtype=object)
    return decode(node, USER_PRIORS) if isinstance(node, dict) else node


def decode(node: Any, shape: Any) -> Any:
    """The object for `untagged` JSON of this type. Raises ValueError if it is of another."""
    if isinstance(shape, dict) and isinstance(node, dict):
        return {name: decode(part, shape["*"]) for name, part in node.items()}
    if isinstance(shape, list | tuple) and isinstance(node, list):
        return type(shape)(
            decode(*pair) for pair in zip(node, _members(shape, len(node)), strict=True)
        )
    if shape == "value" or (node is None and shape[-1] == "?"):
        return _value(node)
    for kind in shape.rstrip("?").split("|") if isinstance(shape, str) else ():
        if kind in RECORDS and isinstance(node, dict) and node["kind"] == kind:
            return from_fields(
                kind, {name: decode(node[name], own) for name, own in RECORDS[kind].items()}
            )
        is_array = type(node) is np.ndarray and (node.dtype.kind, node.ndim) == ARRAYS.get(kind)
        if (
            is_array
            or type(node) in SCALARS.get(kind, ())
            or (kind == "sparse" and sparse.issparse(node))
        ):
            return node
    raise ValueError(f"{node!r:.60} is not a {shape}")
