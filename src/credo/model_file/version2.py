"""Turn a file of version 2 into version 3. No stored number changes."""

from typing import Any

Record = dict[str, Any]
# The values under which each record means what it did.
_ADDED: dict[str, Record] = {
    "encoding": {"censored": None, "dates_in_utc": True, "subjects": [], "totals": {}},
    "series": {"clock": "", "digits": "", "zone": 0.0},
    "family_options": {"visits": [], "last_time": None, "by_exposure": False}
    | {"late_entry": False, "origin": 0.0, "conditional": False, "strata": []}
    | {"has_thin_strata": False, "repeated": None},
    "fit": {"imputation": None},
    "model": {"pooling": None},
    "moments": {"compared": None},
    "nodes": {"headroom": None},
    "prior": {"residuals": None},
    "retired": {"mixture": [], "strict": False, "coupling": None},
    "posterior": {"modes": None, "skewness": None, "baselines": None, "mixture_weights": None},
    "grouping": {"related": None},
    "rows": {"exposure": None, "noise_sd": None, "entry": None},
    "compound": {"by_size": 1.0},
    "structured": {"fixed": 0},
}


def _completed(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_completed, node))
    if not isinstance(node, dict):
        return node
    added = _ADDED.get(kind, {}) if isinstance(kind := node.get("kind"), str) else {}
    return {name: _completed(part) for name, part in node.items()} | added


def _robustness(content: Record) -> Record:
    """Version 2 had a sandwich only where it was asked for, and kept nothing to update it with."""
    found = {"kind": "robustness", "checked": False, "by_row": False, "unit": "", "widenings": []}
    if content.get("stretch") is None:
        return found
    unit = content["encoding"]["extras"].get("clusters", [""])[0]
    widening: Record = {
        "stretch": content["stretch"],
        "causes": [],
        "scatter": None,
        "unchecked": "",
    }
    return found | {
        "by_row": not unit,
        "unit": unit,
        "widenings": [widening | {"kind": "widening"}],
    }


def migrate(content: Record) -> Record:
    content = dict(_completed(content))
    return content | {"model": content["model"] | {"robustness": _robustness(content)}}
