"""Which class stands for each record of the file. A record that has none is a plain dict."""

from dataclasses import replace
from typing import Any

from credo import limits
from credo.arrays import compacted, dense
from credo.engine.batch.posteriors import Posteriors
from credo.engine.batch.stack import StackedMoments
from credo.engine.likelihood.coupling import Coupling
from credo.engine.sandwich.clusters import ClusterScatter
from credo.engine.sandwich.robustness import Robustness, Widening
from credo.engine.sandwich.rows import RowScatter
from credo.engine.sandwich.scatter import Scatter
from credo.engine.sandwich.serial import SerialScatter
from credo.engine.sandwich.widening import Cause
from credo.engine.summaries.stream import Stream, SummarisedRows
from credo.families.options import FamilyOptions
from credo.families.strata import Baselines
from credo.fitted import Model, Pooling
from credo.linalg.factorisation import Cholesky, Schur
from credo.linalg.pattern import Pattern
from credo.linalg.precision import Bordered, Dense, Precision
from credo.linalg.quadratic import Quadratic
from credo.linalg.sparse import SparseBordered, SparseSchur, Triangle
from credo.model.specification import Specification
from credo.model_file.schema import RECORDS
from credo.posterior import covariances
from credo.posterior.draws import Draws
from credo.posterior.nodes import Nodes
from credo.posterior.posterior import Posterior
from credo.posterior.recipe import Recipe, Refactorised
from credo.posterior.skewness import Skewness
from credo.priors import coefficients, hyperpriors
from credo.rows.groups import Grouping
from credo.rows.layout import Layout, Roles
from credo.rows.moments import Moments
from credo.rows.sources import Rows
from credo.rows.sufficient import SufficientStatistics
from credo.rows.ties import Ties
from credo.terms.base import RECORDS as OF_TERMS
from credo.terms.prior import Prior

# fmt: off
_CLASSES: dict[str, type] = {
    "model": Model, "specification": Specification, "family_options": FamilyOptions,
    "moments": Moments, "ties": Ties, "statistics": SufficientStatistics, "stream": Stream,
    "rows": Rows, "row_levels": Grouping, "retired": SummarisedRows, "coupling": Coupling,
    "layout": Layout, "roles": Roles, "factor": Quadratic, "dense": Dense, "bordered": Bordered,
    "posterior": Posterior, "nodes": Nodes, "draws": Draws, "skewness": Skewness,
    "baselines": Baselines, "prior": Prior, "refactorised": Refactorised, "recipe": Recipe,
    "sparse_bordered": SparseBordered, "pooling": Pooling,
    "mixture": coefficients.Mixture, "posteriors": Posteriors, "stacked_moments": StackedMoments,
    "shared_basis": covariances.SharedBasis, "sketch": covariances.Sketch,
    "factorised": covariances.Factorised, "row_space": covariances.InRowSpace,
    "cholesky": Cholesky, "schur": Schur, "sparse_schur": SparseSchur, "triangle": Triangle,
    "pattern": Pattern, "normal": coefficients.Normal, "flat": coefficients.Flat,
    "weak": coefficients.Weak, "shrinkage": coefficients.Shrinkage, "ard": coefficients.ARD,
    "student_t": coefficients.StudentT, "cauchy": coefficients.Cauchy,
    "half_normal": hyperpriors.HalfNormal, "half_cauchy": hyperpriors.HalfCauchy,
    "half_t": hyperpriors.HalfT, "log_normal": hyperpriors.LogNormal, "gamma": hyperpriors.Gamma,
    "inverse_gamma": hyperpriors.InverseGamma, "exponential": hyperpriors.Exponential,
    "conjugate": hyperpriors.Conjugate, "partial_correlation": hyperpriors.PartialCorrelation,
    "scale": hyperpriors.Hyperparameter, "robustness": Robustness,
    "widening": Widening, "cause": Cause, "scatter": Scatter, "row_scatter": RowScatter,
    "cluster_scatter": ClusterScatter, "serial_scatter": SerialScatter,
} | {name: own for name, (own, _) in OF_TERMS.items() if own}
# fmt: on
# Where a class has another name for a field.
_ATTRIBUTES = {
    "model": {"specification": "spec", "posteriors": "solved", "all_rows": "whole"},
    "specification": {"family": "family_name"},
    "rows": {"features": "X", "outcome": "y"},
    "stream": {"retired": "summarised"},
    "prior": {"scales": "hyperparameters"},
    "dense": {"matrix": "head"},
    "cause": {"misfit": "kind"},
}


def to_fields(value: Any, kind: str) -> dict[str, Any] | None:
    """The record's fields, if the value is of that kind."""
    if kind not in _CLASSES:
        return value if isinstance(value, dict) and value.keys() == RECORDS[kind].keys() else None
    if type(value) is not _CLASSES[kind]:
        return None
    if isinstance(value, Precision):
        value = replace(value, head=compacted(value.head))
    return {
        name: getattr(value, _ATTRIBUTES.get(kind, {}).get(name, name)) for name in RECORDS[kind]
    }


def _factor(precision: Precision, **others: Any) -> Quadratic:
    remedy = "Give a file written by save() or by `credo fit -o`."
    limits.require_memory(precision.head.shape[0] ** 2, "A precision matrix", remedy)
    return Quadratic(precision=replace(precision, head=dense(precision.head)), **others)


_BUILDERS = {"pattern": Pattern.shared, "refactorised": Refactorised.of, "factor": _factor}


def from_fields(kind: str, fields: dict[str, Any]) -> Any:
    names = _ATTRIBUTES.get(kind, {})
    build: Any = _BUILDERS.get(kind) or _CLASSES.get(kind, dict)
    return build(**{names.get(name, name): part for name, part in fields.items()})
