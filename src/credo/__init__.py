"""credo: Bayesian regression without the sampler.

The names in `__init__.pyi` are the public interface; every module is private. They load on first
use, because scikit-learn and pandas take longer to import than most fits take to run.
"""

import lazy_loader

__version__ = "0.2.0"
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
