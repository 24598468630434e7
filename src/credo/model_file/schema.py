"""Version 3 of the model file: its records and their fields. docs/model-file.md explains each.

This is the format, whatever the classes are called. A change to it needs a new version. Each
term declares its own records, in its file under `terms/`.

A type is a name, with ? if it may be null and | between choices; [type] for a list; (type, ...)
for a list that is read as a tuple; (type, type) for a pair; {"*": type} for an object by name.
"""

from typing import Any

from credo.terms import catalogue  # noqa: F401  (it loads every term)
from credo.terms.base import RECORDS as OF_TERMS
from credo.terms.base import TermPrior
from credo.terms.field import Field
from credo.terms.group import Group
from credo.terms.repeated import Covariance

ARRAYS = {"vector": ("f", 1), "matrix": ("f", 2), "stack": ("f", 3), "places": ("i", 1)}
SCALARS = {"text": (str,), "boolean": (bool,), "integer": (int,), "number": (int, float)}
# What "value" may hold besides plain data: the priors that users write.
_POSITIVE = "half_normal|half_cauchy|half_t|log_normal|gamma|exponential"
USER_PRIORS = f"normal|student_t|cauchy|flat|weak|shrinkage|ard|mixture|inverse_gamma|{_POSITIVE}"

_NAMES, _EXPRESSION = ("text", ...), ("text", "boolean")
_PRODUCTS = [[("text", "boolean")]]
_FEATURES = "matrix|sparse"
_COVARIANCES = "shared_basis|sketch|factorised|refactorised|row_space"


def _kinds(base: type) -> str:
    """Return the choice among the terms' records whose classes derive from this one."""
    return "|".join(name for name, (own, _) in OF_TERMS.items() if own and issubclass(own, base))


_BLOCKS, _FIELDS = _kinds(TermPrior), _kinds(Field)
_SCALE_PRIOR = f"{_POSITIVE}|conjugate|partial_correlation"

# fmt: off
RECORDS: dict[str, dict[str, Any]] = {
    "fit": {"model": "model", "encoding": "encoding", "missing": "text", "warnings": ["warning"],
            "reading": "reading", "imputation": "imputation?"},
    "fits": {"by": _NAMES, "are_numbers": ("boolean", ...), "segments": [_NAMES],
             "encoding": "encoding", "specification": "specification", "reading": "reading",
             "missing": "text", "robustness": "robustness", "batches": ["batch"],
             "singles": [("integer", "fit")], "failures": [("integer", "text")]},
    "batch": {"segments": "places", "posteriors": "posteriors", "cubics": "stack?",
              "widenings": [("integer", "widening")], "warnings": [("integer", "warning")]},
    "posteriors": {"moments": "stacked_moments", "point": "matrix", "basis": "stack",
                   "shares": "matrix", "of_data": "matrix", "of_prior": "matrix", "noise": "matrix",
                   "weights": "matrix", "log_evidence": "vector", "skew": "matrix"},
    "stacked_moments": {"rows": "places", "weight": "vector", "mean": "matrix",
                        "squares": "matrix", "products": "matrix", "extras": "matrix"},
    "imputation": {"models": ["covariate_model"], "sweeps": "integer", "holes": {"*": "integer"},
                   "incomplete": "integer", "without_outcome": "integer", "using": _NAMES,
                   "encoding": "encoding?", "model": "model?"},
    "covariate_model": {"covariate": "covariate", "of_class": "regression?",
                        "of_amount": "regression?"},
    "covariate": {"name": "text", "labels": _NAMES, "classes": ("number", ...),
                  "is_ordered": "boolean", "is_factor": "boolean", "floor": "number",
                  "scale": "text", "is_whole": "boolean", "limits": ("number", "number"),
                  "start": "number", "constant_within": "text", "explained": "number"},
    "regression": {"specification": "specification", "coefficients": "vector", "sds": "vector"},
    "pooling": {"copies": "integer", "error": "number", "between": {"*": "number"},
                "widened": "posterior?"},
    "estimator": {"model": "model", "class": "text", "settings": {"*": "value"}, "basis": "value",
                  "attributes": {"*": "value"}},
    "warning": {"class": "text", "message": "text", "lasting": "boolean"},
    "reading": {"encoding": "text?", "sheet": "text?", "decimal": "text?", "seen": _NAMES},
    "encoding": {"formula": "text", "family": "text", "outcome": _EXPRESSION, "classes": ["text"],
                 "extras": {"*": _EXPRESSION}, "factors": {"*": _EXPRESSION},
                 "text_columns": ["text"], "scalings": {"*": ("number", "number")},
                 "states": {"*": "levels|polynomial|spline|powers|compound"},
                 "intercept": "boolean", "terms": {"*": _PRODUCTS}, "smooths": ["text"],
                 "groups": ["grouping"], "centres": {"*": "number"}, "weight_kind": "text",
                 "weight_unit": "number", "unknown": "text", "options": "family_options",
                 "further": {"*": "further"}, "fields": ["field"], "censored": "integer?",
                 "dates_in_utc": "boolean", "subjects": ["text"], "totals": {"*": "number"}},
    "field": {"factor": "text", "predictor": "text", "term": _FIELDS},
    "family_options": {"link": "text?", "power": "number?", "further": _NAMES, "censoring": _NAMES,
                       "levels": _NAMES, "knots": ("number", ...), "visits": ("number", ...),
                       "last_time": "number?", "by_exposure": "boolean", "late_entry": "boolean",
                       "origin": "number", "conditional": "boolean", "strata": _NAMES,
                       "has_thin_strata": "boolean", "repeated": "repeated?"},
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
                 "predictor": "text", "related": "relatedness?"},
    "model": {"specification": "specification", "moments": "moments",
              "memory": "statistics|stream?", "posteriors": ("posterior", ...),
              "all_rows": "retired?", "column_statistics": "statistics?", "told": _NAMES,
              "robustness": "robustness", "pooling": "pooling?"},
    "robustness": {"checked": "boolean", "by_row": "boolean", "unit": "text",
                   "widenings": ("widening", ...)},
    "widening": {"stretch": "matrix?", "causes": ("cause", ...), "scatter": "scatter?",
                 "unchecked": "text"},
    "cause": {"misfit": "text", "coefficients": ("integer", ...), "name": "text", "by": "text",
              "evenly_spaced": "boolean", "ratio": "number"},
    "scatter": {"rows": "row_scatter", "clusters": {"*": "cluster_scatter"},
                "series": {"*": "serial_scatter"}, "nesting": (("text", "text"), ...)},
    "row_scatter": {"weight": "number", "sums": "matrix", "observed": "matrix",
                    "expected": "matrix"},
    "cluster_scatter": {"name": "text", "weight": "number", "owners": "places", "scores": "matrix",
                        "curvatures": "stack", "cross": "matrix", "information": "vector",
                        "rows": "vector", "reweighted": "integer", "closed": "matrix",
                        "design": "matrix"},
    "serial_scatter": {"name": "text", "by": "text", "evenly_spaced": "boolean", "weight": "number",
                       "score": "number", "excess": "matrix", "expected": "matrix",
                       "variances": "matrix"},
    "specification": {"family": "text", "columns": _NAMES, "outcomes": _NAMES,
                      "intercept": "boolean", "prior": "value", "default_slope_prior": USER_PRIORS,
                      "intercept_prior": "value", "noise_prior": "value", "noise_sd": "number?",
                      "method": "text", "forgetting": "number", "per_row": _NAMES,
                      "terms": {"*": ("integer", ...)}, "smooths": ("smooth", ...),
                      "groups": (_kinds(Group), ...), "as_written": "sparse?",
                      "implied_intercept": "vector?", "options": "family_options",
                      "further_columns": ("integer", ...), "without_intercept": _NAMES,
                      "fields": (_FIELDS, ...)},
    "moments": {"rows": "integer", "weight": "number", "mean": "vector", "squares": "vector",
                "products": "vector", "extras": "vector", "ties": "ties?", "compared": "vector?"},
    "ties": {"values": "matrix", "weights": "matrix"},
    "statistics": {"shift": "vector", "root": "matrix"},
    "stream": {"retired": "retired?", "buffer": "rows?"},
    "rows": {"features": _FEATURES, "outcome": "vector", "weights": "vector?", "offset": "vector?",
             "trials": "vector?", "groups": ("row_levels", ...), "censoring": "vector?",
             "exposure": "vector?", "noise_sd": "vector?", "entry": "vector?"},
    "row_levels": {"codes": "places", "values": "matrix", "levels": "integer"},
    "retired": {"layout": "layout", "factor": "factor", "weight": "number", "curvature": "number",
                "parabolas": "matrix", "drift": "factor?", "skew_error": "number",
                "mixture": ("factor", ...), "strict": "boolean", "coupling": "coupling?"},
    "coupling": {"centre": "vector", "base": "factor", "slopes": ("factor", ...),
                 "mixed": "matrix"},
    "layout": {"intercept": "boolean", "shift": "vector", "predictors": "integer",
               "roles": "roles?", "is_sparse": "boolean"},
    "roles": {"count": "integer", "columns": "places", "intercepts": "places", "groups": "places"},
    "factor": {"point": "vector", "value": "number", "gradient": "vector",
               "precision": "dense|bordered"},
    "bordered": {"head": _FEATURES, "blocks": "stack", "cross": f"{_FEATURES}?"},
    "sparse_bordered": {"head": _FEATURES, "tail": "sparse", "cross": "matrix"},
    "dense": {"matrix": _FEATURES},
    "posterior": {"prior": "prior", "layout": "layout", "nodes": "nodes", "means": "matrix",
                  "covariances": _COVARIANCES, "log_evidence": "number", "method": "text",
                  "degrees_of_freedom": "number", "reason": "text", "draws": "draws?",
                  "level_error": "number", "modes": "places?", "skewness": "skewness?",
                  "baselines": "baselines?", "mixture_weights": "vector?"},
    "baselines": {"rises": "matrix", "shapes": "matrix", "centres": "stack", "slopes": "vector"},
    "skewness": {"measured": "places", "nearest": "places", "shapes": "stack"},
    "draws": {"values": "matrix", "components": "places", "start": "text"},
    "nodes": {"points": "matrix", "weights": "vector", "log_cells": "vector", "widths": "matrix?",
              "sds": "vector?", "cloud": "matrix?", "stencil": "integer", "headroom": "number?"},
    "shared_basis": {"basis": "matrix", "variances": "matrix"},
    "sketch": {"basis": "matrix", "variances": "matrix"},
    "factorised": {"factorisations": ("cholesky|schur|sparse_schur", ...)},
    "refactorised": {"recipe": "recipe"},
    "recipe": {"prior": "prior", "shift": "vector", "points": "matrix",
               "of_data": ("dense|bordered|sparse_bordered", ...), "multiples": "vector",
               "stack": "integer"},
    "sparse_schur": {"complement": "cholesky", "inner": "triangle", "coupling": "matrix"},
    "triangle": {"pattern": "pattern", "entries": "vector", "pivots": "vector"},
    "pattern": {"order": "places", "starts": "places", "rows": "places"},
    "row_space": {"inner": _COVARIANCES, "kept": "places", "folded": "places", "sd": "vector",
                  "span": "matrix", "outside": "vector"},
    "cholesky": {"upper": "matrix"},
    "schur": {"complement": "cholesky", "block_roots": "stack", "coupling": _FEATURES},
    "prior": {"layout": "layout", "mean": "vector",
              "terms": (_BLOCKS, ...),
              "scales": ("scale", ...), "parameters": "integer", "noise_sd": "number?",
              "residuals": f"{_kinds(Covariance)}?"},
    "scale": {"name": "text", "prior": _SCALE_PRIOR, "start": "number", "per_noise": "boolean",
              "per_power": "number"},
    "mixture": {"components": (("number", "normal"), ...)},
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
RECORDS |= {name: fields for name, (_, fields) in OF_TERMS.items()}
# fmt: on
