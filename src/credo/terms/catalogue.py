"""The terms by their names in a formula. A group term has syntax of its own: (x | g)."""

from credo.terms import group, heavy_tailed, related, repeated, smooth  # noqa: F401  (they declare stored forms)
from credo.terms.field import Field
from credo.terms.map import Map
from credo.terms.series import Series

FIELDS: dict[str, type[Field]] = {"ar1": Series, "rw": Series, "icar": Map}
