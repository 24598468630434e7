"""Turn a file of version 1 into version 2. No stored number changes.

Version 1 named the classes of the first release, as {"record": name, "fields": {...}}.
"""

import re
from typing import Any

import numpy as np

Record = dict[str, Any]
_KINDS = {
    "GroupTerm": "group", "SmoothTerm": "smooth", "Summary": "statistics", "Quadratic": "factor",
    "Precision": "dense", "Shared": "shared_basis", "Separate": "factorised", "Lifted": "row_space",
    "ARD": "ard",
}  # fmt: skip
_FIELDS = {
    "model": {"spec": "specification", "solved": "posteriors", "whole": "all_rows"},
    "group": {"factor": "name"},
    "rows": {"X": "features", "y": "outcome"},
    "dense": {"corner": "matrix"},
    "posterior": {"freedom": "degrees_of_freedom"},
    "factorised": {"factors": "factorisations"},
    "half_t": {"freedom": "df"},
}
_NO_OPTIONS: Record = {"kind": "family_options", "link": None, "power": None, "further": [],
    "censoring": [], "levels": [], "knots": []}  # fmt: skip
_ADDED: dict[str, Record] = {
    "model": {"column_statistics": None, "told": []},
    "specification": {
        "as_written": None,
        "implied_intercept": None,
        "options": _NO_OPTIONS,
        "further_columns": [],
        "without_intercept": [],
        "fields": [],
    },
    "layout": {"roles": None, "is_sparse": False},
    "smooth": {"margins": [], "penalties": []},
    "scale": {"per_power": 0.0},
    "group": {"as_written": None, "classes": []},
    "posterior": {"reason": "", "draws": None, "level_error": 0.0},
    "moments": {"ties": None},
    "rows": {"groups": [], "censoring": None},
    "nodes": {"sds": None, "cloud": None, "stencil": 3},
    "retired": {"skew_error": 0.0},
    "shrinkage": {"standardize": True},
}
# Fields that hold users' own values keep their tags.
_VALUES = ("prior", "intercept_prior", "noise_prior", "mean", "sd", "cov")
_FLAT, _FIXED, _RELATIVE, _SHRUNK, _RELEVANCE = range(5)
# Version 1 kept only a warning's text.
_LASTING = {
    "The counts are overdispersed": "ModelFitWarning",
    "The posterior has moved far": "ApproximationWarning",
}


def _converted(node: Any, tagged: bool = False) -> Any:
    match node:
        case list():
            return [_converted(part, tagged) for part in node]
        case {"record": name, "fields": fields}:
            kind = _KINDS.get(name) or re.sub("(?<=.)([A-Z])", r"_\1", name).lower()
            names = _FIELDS.get(kind, {}) | {"kind": "kinds"}
            parts = {names.get(n, n): _converted(part, n in _VALUES) for n, part in fields.items()}
            if kind == "cholesky" and parts["block_roots"] is not None:
                return parts | {"kind": "schur", "complement": parts | {"kind": kind}}
            return parts | _ADDED.get(kind, {}) | {"kind": kind}
        case {"tuple": parts} if not tagged:
            return _converted(parts)
        case {"dict": pairs} if not tagged:
            return dict(_converted(pairs))
        case dict():
            return {tag: _converted(part, tagged) for tag, part in node.items()}
    return node


def _prior(old: Record, spec: Record) -> Record:
    """Version 1 had a kind and an sd for each coefficient, and blocks for the latent terms."""
    kinds, sd, layout, noise = old["kinds"], old["sd"], old["layout"], old["noise_sd"]
    theta = [scale | {"per_noise": scale["name"] == "scale(Shrinkage)"} for scale in old["scales"]]
    names, terms = [scale["name"] for scale in theta], []
    width = layout["intercept"] + len(layout["shift"])
    intercept = (np.arange(len(kinds)) % width == 0) & layout["intercept"]
    correlated = np.isin(np.arange(len(kinds)), old["correlated"])
    for chosen in (intercept, ~intercept & ~correlated, ~intercept & correlated):
        for kind in np.unique(kinds[chosen & (kinds <= _RELEVANCE)]):
            at, root = np.flatnonzero(chosen & (kinds == kind)), None
            if correlated[at].any() and chosen is not intercept:
                own = np.flatnonzero(np.isin(old["correlated"], at))
                at, root = old["correlated"][own], old["correlation_root"][np.ix_(own, own)]
            relative = {_RELATIVE: None if noise else "sigma", _SHRUNK: "scale(Shrinkage)"}
            terms.append(
                {
                    "kind": {_FLAT: "uniform", _RELEVANCE: "horseshoe"}.get(kind, "scaled"),
                    "at": at,
                    "sd": sd[at] * (noise if kind == _RELATIVE and noise else 1.0),
                    "multiplier": relative.get(kind),
                    "correlation_root": root,
                }
            )
    size = len(kinds)
    declared = [None] * len(old["smooths"]) + spec["groups"]
    for block, group in zip(old["smooths"] + old["groups"], declared, strict=True):
        at = block["start"] + np.arange(block["levels"] * block["effects"])
        second = {
            "kind": "bends",
            "sd": np.ones(len(at)),
            "multiplier": names[block["first_scale"]],
        }
        terms.append(
            {"at": at} | (second if group is None else {"kind": "effects", "group": group})
        )
        size = max(size, int(at[-1]) + 1)
    mean = np.append(old["mean"], np.zeros(size - len(kinds)))
    parameters = int(names[:1] in (["sigma"], ["shape"]))
    return old | {"mean": mean, "terms": terms, "scales": theta, "parameters": parameters}


def _model(old: Record) -> Record:
    model: Record = _converted(old)
    spec = model["specification"]
    for posterior in model["posteriors"]:
        posterior["prior"] = _prior(posterior["prior"], spec)
    for summarised in filter(None, (model["all_rows"], (model["memory"] or {}).get("retired"))):
        summarised["parabolas"] = summarised["shape"][None][
            : int(spec["family"] == "negative_binomial")
        ]
    return model


def _state(state: Record) -> Record:
    if "breaks" in state:
        return {"kind": "spline", "degree": 3} | state
    kind = "levels" if "levels" in state else "polynomial" if "norms" in state else "powers"
    return state | {"kind": kind} | ({"unused": []} if kind == "levels" else {})


def _warning(message: str) -> Record:
    lasting = [name for opening, name in _LASTING.items() if message.startswith(opening)]
    name = lasting[0] if lasting else "CredoWarning"
    return {"kind": "warning", "class": name, "message": message, "lasting": bool(lasting)}


def migrate(kind: str, content: Record) -> Record:
    parts = dict(content["dict"])
    new = {"kind": kind, "model": _model(parts["model"])}
    if kind == "estimator":
        values = {
            name: dict(_converted(parts[name]["dict"], True)) for name in ("settings", "attributes")
        }
        return new | values | {"class": parts["class"], "basis": parts["basis"]}
    encoding = _converted(parts["encoding"]) | {"kind": "encoding", "centres": {}}
    encoding["states"] = {name: _state(state) for name, state in encoding["states"].items()}
    added: dict[str, Any] = {"kind": "grouping", "centres": {}, "means": None, "products": None}
    encoding["groups"] = [group | added | {"predictor": ""} for group in encoding["groups"]]
    encoding |= {"weight_kind": "frequency", "weight_unit": 1.0, "unknown": "error"}
    encoding |= {"options": _NO_OPTIONS, "further": {}, "fields": []}
    return new | {
        "encoding": encoding,
        "stretch": None,
        "missing": parts["missing"],
        "warnings": list(map(_warning, _converted(parts["warnings"]))),
        "reading": _converted(parts["options"]) | {"kind": "reading", "seen": []},
    }
