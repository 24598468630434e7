"""Models as JSON and arrays. Only the records listed here can be read back: a file runs no code.

The tags and field names are the file format (docs/model-file.md). Changing one needs a new
format version and a migration in `model_file.py`.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from scipy import sparse

from credo.design.layout import Layout
from credo.design.moments import Moments
from credo.design.precision import Cholesky, Precision
from credo.design.quadratic import Quadratic
from credo.design.rows import Rows
from credo.design.summary import Summary
from credo.distributions import covariances
from credo.distributions.posterior import Nodes, Posterior
from credo.errors import CredoError
from credo.inference.stream import Retired, Stream
from credo.model.fitted import Model
from credo.priors import coefficients, prior, scales, specification

RECORDS: dict[str, type] = {
    "Model": Model,
    "Specification": specification.Specification,
    "GroupTerm": specification.GroupTerm,
    "SmoothTerm": specification.SmoothTerm,
    "Moments": Moments,
    "Summary": Summary,
    "Stream": Stream,
    "Retired": Retired,
    "Rows": Rows,
    "Layout": Layout,
    "Quadratic": Quadratic,
    "Precision": Precision,
    "Cholesky": Cholesky,
    "Posterior": Posterior,
    "Nodes": Nodes,
    "Shared": covariances.Shared,
    "Separate": covariances.Separate,
    "Lifted": covariances.Lifted,
    "Prior": prior.Prior,
    "Scale": prior.Scale,
    "Block": prior.Block,
    "Normal": coefficients.Normal,
    "Flat": coefficients.Flat,
    "Weak": coefficients.Weak,
    "Shrinkage": coefficients.Shrinkage,
    "ARD": coefficients.ARD,
    "HalfNormal": scales.HalfNormal,
    "HalfCauchy": scales.HalfCauchy,
    "InverseGamma": scales.InverseGamma,
    "Conjugate": scales.Conjugate,
    "HalfT": scales.HalfT,
    "LogNormal": scales.LogNormal,
    "PartialCorrelation": scales.PartialCorrelation,
}
_TAGS = {kind: tag for tag, kind in RECORDS.items()}


def encode(value: Any, store: Callable[[Any], int]) -> Any:
    """JSON for the value. `store` keeps an array, and returns its number."""

    def walk(item: Any) -> Any:
        if isinstance(item, np.generic):
            item = item.item()
        if isinstance(item, float) and not np.isfinite(item):
            return {"float": repr(item)}
        if item is None or isinstance(item, bool | int | float | str):
            return item
        if isinstance(item, list):
            return [walk(part) for part in item]
        if isinstance(item, tuple):
            return {"tuple": walk(list(item))}
        if isinstance(item, Mapping):
            return {"dict": [walk([key, part]) for key, part in item.items()]}
        if sparse.issparse(item):
            matrix = sparse.csr_array(item)
            return {"csr": walk([matrix.data, matrix.indices, matrix.indptr, matrix.shape])}
        if type(item) in _TAGS:
            values = {f.name: walk(getattr(item, f.name)) for f in fields(item) if f.init}
            return {"record": _TAGS[type(item)], "fields": values}
        if hasattr(item, "__array__"):
            array = np.asarray(item)
            return (
                {"objects": walk(array.tolist())}
                if array.dtype.hasobject
                else {"array": store(array)}
            )
        raise CredoError(
            f"A {type(item).__name__} ({item!r:.60}) cannot be stored in a model file. "
            "Use numbers or text for labels and settings."
        )

    return walk(value)


def decode(tree: Any, fetch: Callable[[int], Any]) -> Any:
    def walk(node: Any) -> Any:
        match node:
            case list():
                return [walk(part) for part in node]
            case {"float": text}:
                return float(text)
            case {"tuple": parts}:
                return tuple(walk(parts))
            case {"dict": pairs}:
                return dict(walk(pairs))
            case {"array": number}:
                return fetch(number)
            case {"objects": parts}:
                return np.array(walk(parts), dtype=object)
            case {"csr": parts}:
                *arrays, shape = walk(parts)
                matrix = sparse.csr_array(tuple(arrays), shape=shape)
                matrix.check_format(full_check=True)
                return matrix
            case {"record": tag, "fields": values}:
                return RECORDS[tag](**{name: walk(part) for name, part in values.items()})
            case dict():
                raise ValueError("unknown entry")
        return node

    return walk(tree)
