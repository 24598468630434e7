"""Read the values of --prior."""

import ast
import re
from typing import Any

import credo
from credo.errors import CredoError

_PRIORS = (
    "Normal",
    "Flat",
    "Weak",
    "Shrinkage",
    "ARD",
    "HalfNormal",
    "HalfCauchy",
    "InverseGamma",
    "LogNormal",
    "StudentT",
    "Cauchy",
    "HalfT",
    "Gamma",
    "Exponential",
)


def _mixture(text: str, option: str) -> Any:
    """Read text such as 0.8*normal(1, 0.2) + 0.2*normal(0, 2.5). Return None for any other."""
    parts = re.split(r"(?<=\))\s*\+", text)
    found = [re.fullmatch(r"\s*(\d*\.?\d+)\s*\*([^*]*)", part) for part in parts]
    pairs = [(float(own[1]), own[2]) for own in found if own]
    if len(pairs) < len(parts):
        return None
    return credo.Mixture([(weight, _named_prior(own, option)[1]) for weight, own in pairs])


def _named_prior(text: str, option: str) -> tuple[str, Any]:
    # Names hold = and brackets too, as bs(x, df=4) does: take the first split that reads.
    splits = [("*", text), *((text[:at], text[at + 1 :]) for at, c in enumerate(text) if c == "=")]
    kinds = {name.lower(): name for name in _PRIORS}
    for name, prior in splits:
        if mixture := _mixture(prior, option):
            return name.strip(), mixture
        word, bracket, rest = prior.strip().partition("(")
        kind = kinds.get(word.strip().lower().replace("_", "").replace("-", ""))
        try:
            call = ast.parse(f"f({rest if bracket else ')'}", mode="eval").body
            if kind and isinstance(call, ast.Call):
                keywords = {str(k.arg): ast.literal_eval(k.value) for k in call.keywords}
                return name.strip(), getattr(credo, kind)(
                    *map(ast.literal_eval, call.args), **keywords
                )
        except CredoError:
            raise
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            continue
    raise CredoError(
        f"Cannot read {option} {text[:100]!r}. Write NAME=PRIOR, with one of normal(mean, sd), "
        "flat, weak(scale), shrinkage, ard, halfnormal(scale), halfcauchy(scale), "
        "inversegamma(shape, scale), lognormal(mean, sd), studentt(df, mean, scale), cauchy(mean, "
        "scale), halft(df, scale), gamma(shape, rate), exponential(rate), or a mixture such as "
        "0.8*normal(1,0.2)+0.2*normal(0,2.5)."
    )


def read_priors(texts: list[str] | None, option: str = "--prior") -> Any:
    priors: dict[str, Any] = {}
    for name, prior in (_named_prior(text, option) for text in texts or []):
        if priors.setdefault(name, prior) is not prior:
            raise CredoError(f"{option} gives {name!r} a prior twice. Keep one.")
    return priors or "auto"
