"""Read the values of --prior."""

import ast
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


def _named_prior(text: str) -> tuple[str, Any]:
    # Names hold = and brackets too, as bs(x, df=4) does: take the first split that reads.
    splits = [("*", text), *((text[:at], text[at + 1 :]) for at, c in enumerate(text) if c == "=")]
    kinds = {name.lower(): name for name in _PRIORS}
    for name, prior in splits:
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
        f"Cannot read --prior {text[:100]!r}. Write NAME=PRIOR, with one of normal(mean, sd), "
        "flat, weak(scale), shrinkage, ard, halfnormal(scale), halfcauchy(scale), "
        "inversegamma(shape, scale), lognormal(mean, sd), studentt(df, mean, scale), cauchy(mean, "
        "scale), halft(df, scale), gamma(shape, rate), exponential(rate)."
    )


def read_priors(texts: list[str] | None) -> Any:
    priors: dict[str, Any] = {}
    for name, prior in map(_named_prior, texts or []):
        if priors.setdefault(name, prior) is not prior:
            raise CredoError(f"--prior gives {name!r} a prior twice. Keep one.")
    return priors or "auto"
