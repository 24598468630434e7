"""Turn a file of version 2 into version 3. No stored number changes."""

from typing import Any

Record = dict[str, Any]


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
    return content | {"model": content["model"] | {"robustness": _robustness(content)}}
