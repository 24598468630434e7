"""Which class stands for each record of the file. A record that has none is a plain dict."""

from typing import Any

from credo.algebra.factorisation import Cholesky, Schur
from credo.algebra.pattern import Pattern
from credo.algebra.precision import Bordered, Dense
from credo.algebra.quadratic import Quadratic
from credo.algebra.sparse import SparseSchur, Triangle
from credo.design.groups import Grouping
from credo.design.layout import Layout, Roles
from credo.design.moments import Moments
from credo.design.rows import Rows
from credo.design.sufficient import SufficientStatistics
from credo.design.ties import Ties
from credo.distributions import covariances
from credo.distributions.draws import Draws
from credo.distributions.nodes import Nodes
from credo.distributions.posterior import Posterior
from credo.families.options import FamilyOptions
from credo.inference.coupling import Coupling
from credo.inference.sandwich.clusters import ClusterScatter
from credo.inference.sandwich.rows import RowScatter
from credo.inference.sandwich.scatter import Scatter
from credo.inference.sandwich.serial import SerialScatter
from credo.inference.sandwich.widening import Cause
from credo.inference.stream import Retired, Stream
from credo.model.fitted import Model
from credo.model.robustness import Robustness, Widening
from credo.model.specification import Specification
from credo.model_file.schema import RECORDS
from credo.priors import coefficients, scales
from credo.terms import field, group, heavy_tailed, related, slopes, smooth
from credo.terms.prior import Prior

# fmt: off
_CLASSES: dict[str, type] = {
    "model": Model, "specification": Specification, "smooth": smooth.Smooth, "group": group.Group,
    "moments": Moments, "statistics": SufficientStatistics, "stream": Stream, "rows": Rows,
    "retired": Retired, "layout": Layout, "factor": Quadratic, "dense": Dense,
    "posterior": Posterior, "nodes": Nodes, "shared_basis": covariances.SharedBasis,
    "factorised": covariances.Factorised, "row_space": covariances.InRowSpace,
    "cholesky": Cholesky, "schur": Schur, "prior": Prior, "uniform": slopes.Uniform,
    "scaled": slopes.Scaled, "horseshoe": heavy_tailed.Horseshoe, "bends": smooth.Bends,
    "effects": group.Effects, "scale": scales.Scale, "normal": coefficients.Normal,
    "flat": coefficients.Flat, "weak": coefficients.Weak, "shrinkage": coefficients.Shrinkage,
    "ard": coefficients.ARD, "half_normal": scales.HalfNormal, "half_cauchy": scales.HalfCauchy,
    "half_t": scales.HalfT, "log_normal": scales.LogNormal, "inverse_gamma": scales.InverseGamma,
    "conjugate": scales.Conjugate, "partial_correlation": scales.PartialCorrelation,
    "student": heavy_tailed.Student, "student_t": coefficients.StudentT,
    "cauchy": coefficients.Cauchy, "gamma": scales.Gamma, "exponential": scales.Exponential,
    "draws": Draws, "ties": Ties, "sketch": covariances.Sketch, "bordered": Bordered,
    "row_levels": Grouping, "roles": Roles, "family_options": FamilyOptions,
    "ordered": slopes.Ordered, "series": field.Series, "map": field.Map, "tensor": smooth.Tensor,
    "structured": field.Structured, "autoregression": field.Autoregression, "pattern": Pattern,
    "sparse_schur": SparseSchur, "triangle": Triangle, "robustness": Robustness,
    "widening": Widening, "cause": Cause, "scatter": Scatter, "row_scatter": RowScatter,
    "cluster_scatter": ClusterScatter, "serial_scatter": SerialScatter,
    "relatedness": related.Relatedness, "related_group": related.RelatedGroup,
    "related_effects": related.RelatedEffects, "coupling": Coupling,
}
# fmt: on
# Where a class has another name for a field.
_ATTRIBUTES = {
    "model": {"specification": "spec", "posteriors": "solved", "all_rows": "whole"},
    "specification": {"family": "family_name"},
    "rows": {"features": "X", "outcome": "y"},
    "dense": {"matrix": "head"},
    "cause": {"misfit": "kind"},
}


def to_fields(value: Any, kind: str) -> dict[str, Any] | None:
    """The record's fields, if the value is of that kind."""
    if kind not in _CLASSES:
        return value if isinstance(value, dict) and value.keys() == RECORDS[kind].keys() else None
    if type(value) is not _CLASSES[kind]:
        return None
    return {
        name: getattr(value, _ATTRIBUTES.get(kind, {}).get(name, name)) for name in RECORDS[kind]
    }


def from_fields(kind: str, fields: dict[str, Any]) -> Any:
    names = _ATTRIBUTES.get(kind, {})
    build: Any = Pattern.shared if kind == "pattern" else _CLASSES.get(kind, dict)
    return build(**{names.get(name, name): part for name, part in fields.items()})
