"""Whether two encodings are alike enough for their models to merge."""

from typing import Any

from credo.errors import CredoError
from credo.formula.encoding import Encoding


def _same(ours: Any, theirs: Any) -> bool:
    """Of groups, only what defines them counts, and not what was measured of their rows."""
    if isinstance(ours, list) and ours and isinstance(ours[0], dict):
        keys = ("factors", "levels", "intercept", "blocks")
        ours, theirs = ([[group[key] for key in keys] for group in side] for side in (ours, theirs))
    return bool(ours == theirs)


def _uncentred(further: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    return {name: own | {"centres": None} for name, own in further.items()}


def difference(one: Encoding, other: Encoding) -> str:
    """Return the first way in which they differ, in words, or nothing."""
    theirs = other.as_data()
    for name, ours in one.as_data().items():
        if name == "formula" and "".join(ours.split()) == "".join(other.formula.split()):
            continue
        if name in ("text_columns", "factors", "terms") and one.states != other.states:
            continue
        if name == "dates_in_utc" and not any(one.factor(own).dates for own in one.factors):
            continue
        if name == "further" and _uncentred(ours) == _uncentred(theirs[name]):
            continue
        if name in ("centres", "unknown", "censored", "totals") or _same(ours, theirs[name]):
            continue
        what, pair = name, (ours, theirs[name])
        if name in ("states", "scalings"):
            key = next(k for k in (*ours, *pair[1]) if ours.get(k) != pair[1].get(k))
            pair = tuple(side.get(key, {}) for side in pair)
            what = f"the encoding (levels, scale or knots) of {key!r}"
        return f"{what}: {pair[0]!r:.200} against {pair[1]!r:.200}"
    return ""


def require_same(one: Encoding, other: Encoding) -> None:
    if found := difference(one, other):
        raise CredoError(
            f"The models differ in {found}. Only fits of the same model can be merged. Update one "
            "of them with the other's rows."
        )
