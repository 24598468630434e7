"""Open a model file, from either door."""

from typing import Any

from credo.atomic import FilePath
from credo.model.predict import coefficients
from credo.model_file import archive


def _build(kind: str, content: dict[str, Any]) -> Any:
    model = content["model"]
    coefficients(model.spec, model.posteriors).std()  # parts that do not fit together fail here
    for posterior in model.posteriors:
        posterior.prior.sd_at(posterior.prior.start), posterior.noise
    if kind == "fit":
        from credo.analysis.fit import Fit

        return Fit._restore(content)
    from credo.estimators.classifier import BayesianLogisticRegression
    from credo.estimators.regressors import BayesianGLM, BayesianLinearRegression

    classes = (BayesianLinearRegression, BayesianLogisticRegression, BayesianGLM)
    return {kind.__name__: kind for kind in classes}[content["class"]]._restore(content)


def load(path: FilePath) -> Any:
    """The estimator or `Fit` in a model file. Loading runs no code from the file."""
    return archive.read(path, _build)
