"""Open a model file, from either door."""

from typing import Any

from credo.atomic import PathOrFile
from credo.model_file import archive
from credo.questions.predict import coefficients


def _build(kind: str, content: dict[str, Any]) -> Any:
    if kind == "fits":
        from credo.analysis.fits import Fits

        return Fits._restore(content)
    model = content["model"]
    coefficients(
        model.spec, model.widened.posteriors
    ).std()  # parts that do not fit together fail here
    for posterior in model.posteriors:
        posterior.prior.sd_at(posterior.prior.start), posterior.noise
    if kind == "fit":
        from credo.analysis.fit import Fit

        return Fit._restore(content)
    from credo.estimators.classifier import BayesianLogisticRegression
    from credo.estimators.regressors import BayesianGLM, BayesianLinearRegression

    classes = (BayesianLinearRegression, BayesianLogisticRegression, BayesianGLM)
    return {kind.__name__: kind for kind in classes}[content["class"]]._restore(content)


def load(path: PathOrFile) -> Any:
    """Open a model file. Loading runs no code from it.

    Parameters
    ----------
    path
        A file from `save` or from `credo fit -o`, of this release or any earlier one.
        It may be a file object open for reading bytes.

    Returns
    -------
    The `Fit`, the `Fits` of `fit_each`, or the estimator.

    Examples
    --------
    >>> import credo
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
    >>> fit = credo.fit("y ~ x", data)
    >>> fit.save("model.credo")
    >>> credo.load("model.credo").formula
    'y ~ x'
    """
    return archive.read(path, _build)
