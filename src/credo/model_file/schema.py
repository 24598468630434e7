"""Version 2 of the model file: its records and their fields. docs/model-file.md explains each.

This is the format, whatever the classes are called. A change to it needs a new version.

A type is a name, with ? if it may be null and | between choices; [type] for a list; (type, ...)
for a list that is read as a tuple; (type, type) for a pair; {"*": type} for an object by name.
"""

from typing import Any

ARRAYS = {"vector": ("f", 1), "matrix": ("f", 2), "stack": ("f", 3), "places": ("i", 1)}
SCALARS = {"text": (str,), "boolean": (bool,), "integer": (int,), "number": (int, float)}
# What "value" may hold besides plain data: the priors that users write.
_POSITIVE = "half_normal|half_cauchy|half_t|log_normal|gamma|exponential"
USER_PRIORS = f"normal|student_t|cauchy|flat|weak|shrinkage|ard|inverse_gamma|{_POSITIVE}"

_NAMES, _EXPRESSION = ("text", ...), ("text", "boolean")
_PRODUCTS = [[("text", "boolean")]]
_FEATURES = "matrix|sparse"
_COVARIANCES = "shared_basis|sketch|factorised|row_space"
_SCALE_PRIOR = f"{_POSITIVE}|conjugate|partial_correlation"

# fmt: off
RECORDS: dict[str, dict[str, Any]] = {
    "fit": {"model": "model", "encoding": "encoding", "missing": "text", "warnings": ["warning"],
            "reading": "reading", "stretch": "matrix?"},
    "estimator": {"model": "model", "class": "text", "settings": {"*": "value"}, "basis": "value",
                  "attributes": {"*": "value"}},
    "warning": {"class": "text", "message": "text", "lasting": "boolean"},
    "reading": {"encoding": "text?", "sheet": "text?", "decimal": "text?", "seen": _NAMES},
    "encoding": {"formula": "text", "family": "text", "outcome": _EXPRESSION, "classes": ["text"],
                 "extras": {"*": _EXPRESSION}, "factors": {"*": _EXPRESSION},
                 "text_columns": ["text"], "scalings": {"*": ("number", "number")},
                 "states": {"*": "levels|polynomial|spline|powers"},
                 "intercept": "boolean", "terms": {"*": _PRODUCTS}, "smooths": ["text"],
                 "groups": ["grouping"], "centres": {"*": "number"}, "weight_kind": "text",
                 "weight_unit": "number", "unknown": "text", "options": "family_options",
                 "further": {"*": "further"}},
    "family_options": {"link": "text?", "power": "number?", "further": _NAMES, "censoring": _NAMES,
                       "levels": _NAMES, "knots": ("number", ...)},
    "further": {"intercept": "boolean", "terms": {"*": _PRODUCTS}, "smooths": ["text"],
                "centres": {"*": "number"}},
    "levels": {"levels": ["text"], "contrast": "text", "base": "text", "unused": ["text"]},
    "powers": {"width": "integer", "first": "integer"},
    "polynomial": {"width": "integer", "first": "integer", "centres": ["number"],
                   "norms": ["number"]},
    "spline": {"width": "integer", "first": "integer", "breaks": ["number"], "degree": "integer"},
    "grouping": {"factors": ["text"], "levels": ["text"], "intercept": "boolean",
                 "blocks": _PRODUCTS, "centres": {"*": "number"}, "spreads": ["number"],
                 "written": "integer", "means": "vector?", "products": "matrix?",
                 "predictor": "text"},
    "model": {"specification": "specification", "moments": "moments",
              "memory": "statistics|stream?", "posteriors": ("posterior", ...),
              "all_rows": "retired?", "column_statistics": "statistics?", "told": _NAMES},
    "specification": {"family": "text", "columns": _NAMES, "outcomes": _NAMES,
                      "intercept": "boolean", "prior": "value", "default_slope_prior": USER_PRIORS,
                      "intercept_prior": "value", "noise_prior": "value", "noise_sd": "number?",
                      "method": "text", "forgetting": "number", "per_row": _NAMES,
                      "terms": {"*": ("integer", ...)}, "smooths": ("smooth", ...),
                      "groups": ("group", ...), "as_written": "sparse?",
                      "implied_intercept": "vector?", "options": "family_options",
                      "further_columns": ("integer", ...), "without_intercept": _NAMES},
    "smooth": {"name": "text", "size": "integer"},
    "group": {"name": "text", "effects": _NAMES, "levels": _NAMES, "spreads": ("number", ...),
              "as_written": "matrix?", "classes": _NAMES},
    "moments": {"rows": "integer", "weight": "number", "mean": "vector", "squares": "vector",
                "products": "vector", "extras": "vector", "ties": "ties?"},
    "ties": {"values": "matrix", "weights": "matrix"},
    "statistics": {"shift": "vector", "root": "matrix"},
    "stream": {"retired": "retired?", "buffer": "rows?"},
    "rows": {"features": _FEATURES, "outcome": "vector", "weights": "vector?", "offset": "vector?",
             "trials": "vector?", "groups": ("row_levels", ...), "censoring": "vector?"},
    "row_levels": {"codes": "places", "values": "matrix", "levels": "integer"},
    "retired": {"layout": "layout", "factor": "factor", "weight": "number", "curvature": "number",
                "parabolas": "matrix", "drift": "factor?", "skew_error": "number"},
    "layout": {"intercept": "boolean", "shift": "vector", "predictors": "integer",
               "roles": "roles?"},
    "roles": {"count": "integer", "columns": "places", "intercepts": "places", "groups": "places"},
    "factor": {"point": "vector", "value": "number", "gradient": "vector",
               "precision": "dense|bordered"},
    "bordered": {"head": "matrix", "blocks": "stack", "cross": f"{_FEATURES}?"},
    "dense": {"matrix": "matrix"},
    "posterior": {"prior": "prior", "layout": "layout", "nodes": "nodes", "means": "matrix",
                  "covariances": _COVARIANCES, "log_evidence": "number", "method": "text",
                  "degrees_of_freedom": "number", "reason": "text", "draws": "draws?"},
    "draws": {"values": "matrix", "components": "places", "start": "text"},
    "nodes": {"points": "matrix", "weights": "vector", "log_cells": "vector", "widths": "matrix?",
              "sds": "vector?"},
    "shared_basis": {"basis": "matrix", "variances": "matrix"},
    "sketch": {"basis": "matrix", "variances": "matrix"},
    "factorised": {"factorisations": ("cholesky|schur", ...)},
    "row_space": {"inner": _COVARIANCES, "kept": "places", "folded": "places", "sd": "vector",
                  "span": "matrix", "outside": "vector"},
    "cholesky": {"upper": "matrix"},
    "schur": {"complement": "cholesky", "block_roots": "stack", "coupling": _FEATURES},
    "prior": {"layout": "layout", "mean": "vector",
              "terms": ("uniform|scaled|ordered|horseshoe|student|bends|effects", ...),
              "scales": ("scale", ...), "parameters": "integer", "noise_sd": "number?"},
    "uniform": {"at": "places"},
    "scaled": {"at": "places", "sd": "vector", "multiplier": "text?",
               "correlation_root": "matrix?"},
    "ordered": {"at": "places", "sd": "vector", "correlation_root": "matrix"},
    "horseshoe": {"at": "places", "sd": "vector"},
    "student": {"at": "places", "sd": "vector", "df": "vector"},
    "bends": {"at": "places", "sd": "vector", "multiplier": "text"},
    "effects": {"at": "places", "group": "group"},
    "scale": {"name": "text", "prior": _SCALE_PRIOR, "start": "number", "per_noise": "boolean",
              "per_power": "number"},
    "normal": {"mean": "value", "sd": "value", "cov": "value", "relative_to_noise": "boolean"},
    "flat": {}, "ard": {},
    "shrinkage": {"standardize": "boolean"},
    "student_t": {"df": "number", "mean": "number", "scale": "number"},
    "cauchy": {"mean": "number", "scale": "number"},
    "gamma": {"shape": "number", "rate": "number"},
    "exponential": {"rate": "number"},
    "weak": {"scale": "number"},
    "half_normal": {"scale": "number"},
    "half_cauchy": {"scale": "number"},
    "half_t": {"df": "number", "scale": "number"},
    "log_normal": {"mean": "number", "sd": "number"},
    "inverse_gamma": {"shape": "number", "scale": "number"},
    "conjugate": {"shape": "number", "rate": "number"},
    "partial_correlation": {"shape": "number"},
}
# fmt: on
