"""Class labels of any type, and their codes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from credo import limits
from credo.arrays import Array, floats
from credo.errors import CredoError, listing
from credo.estimators.inputs import as_credo_errors, per_row
from credo.priors.coefficients import positive_number


def checked(y: Any) -> Any:
    """One label a row, none missing."""
    with as_credo_errors():
        labels = y if type(y) is np.ndarray and y.ndim == 1 else column_or_1d(y, warn=True)
    missing = None
    if labels.dtype.kind == "f":
        missing = ~np.isfinite(labels)
    elif labels.dtype.hasobject:
        import pandas as pd

        missing = pd.isna(labels)
    if missing is not None and missing.any():
        row = int(missing.argmax())
        found = "infinity" if labels.dtype.kind == "f" and np.isinf(labels[row]) else "NaN"
        raise CredoError(f"y contains {found} in row {row}. Drop the rows without a label.")
    return labels


def distinct(labels: Any) -> Any:
    if labels.dtype.kind in "biuf" and len(labels):  # two passes, where sorting takes twenty
        ends = np.array([labels.min(), labels.max()])
        adjacent = labels.dtype.kind != "f" and int(ends[1]) - int(ends[0]) == 1
        if adjacent or sum(np.count_nonzero(labels == end) for end in ends) == len(labels):
            return ends
    try:
        return np.unique(labels)
    except TypeError:
        raise CredoError("y mixes text and numbers. Give labels of one type.") from None


def check_classes(classes: Any) -> None:
    if classes.dtype.kind == "f" and (classes != np.round(classes)).any() and len(classes) > 2:
        with as_credo_errors():
            check_classification_targets(classes)
    if len(classes) > limits.CLASSES:
        raise CredoError(
            f"y has {len(classes):,} classes; the limit is {limits.CLASSES}. Merge the rare ones, "
            "or use a regressor if y is a number."
        )
    if len(classes) < 2:
        raise CredoError(
            f"y has only one class, {listing(classes)}, and a classifier needs two. Add rows of "
            "another class; in a stream, name all classes with partial_fit(classes=...)."
        )


def codes(classes: Any, y: Any) -> Array:
    labels = checked(y)
    if len(classes) == 2:
        coded = np.asarray(labels == classes[1])
        known = coded | (labels == classes[0])
    else:
        try:
            coded = np.minimum(np.searchsorted(classes, labels), len(classes) - 1)
        except TypeError:
            coded = np.zeros(len(labels), dtype=np.intp)
        known = classes[coded] == labels
    if not known.all():
        row = int(known.argmin())
        raise CredoError(
            f"y has the label {str(labels[row])!r} in row {row}, which is not among the model's "
            f"classes: {listing(classes)}. Name all classes in the first partial_fit."
        )
    return floats(coded)


def weights(setting: Any, classes: Any, y: Any, sample_weight: Any) -> Array:
    """Each class's weight. `y` is None where the labels are not in memory."""
    if isinstance(setting, Mapping):
        if unknown := [label for label in setting if label not in classes.tolist()]:
            raise CredoError(
                f"class_weight names {listing(unknown)}, but the classes are {listing(classes)}."
            )
        given = (setting.get(label, 1.0) for label in classes.tolist())
        return floats([positive_number(each, "A class's weight") for each in given])
    if not isinstance(setting, str) or setting != "balanced":
        raise CredoError(f"class_weight must be None, 'balanced' or a dict, not {setting!r}.")
    if y is None:
        raise CredoError("With Dask input, give class_weight as a dict from label to weight.")
    coded = codes(classes, y).astype(np.intp)
    if sample_weight is not None:
        sample_weight = per_row(sample_weight, "sample_weight", len(coded), "row {}".format)
    totals = np.bincount(coded, sample_weight, len(classes))
    return floats(totals.sum() / (np.count_nonzero(totals) * np.where(totals > 0, totals, np.inf)))
