"""More rows for a fitted formula: its levels and centres follow them, and its knots stay."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from credo.analysis.fitted_formula import FittedFormula
from credo.analysis.widening import request
from credo.engine.sandwich.robust import Earlier, Request
from credo.errors import CredoError
from credo.fitted import Model
from credo.formula import centring, dependence, designs, levels
from credo.formula.encoding import Encoding
from credo.formula.learning import measuring, require_room
from credo.formula.matching import require_same
from credo.formula.outcome import censored_rows
from credo.formula.specifying import respecified
from credo.priors.coefficients import positive_number
from credo.rows import moments
from credo.rows.sources import Source
from credo.rows.variable import Measure
from credo.tables.base import Selection
from credo.tables.columns import Chunk
from credo.updating import update
from credo.updating.pooling import look_like_copies
from credo.updating.rebasing import Move, as_earlier, rebased, with_column_statistics

_BEYOND_THE_KNOTS = 0.1  # of their range


def check_forgetting(forgetting: Any, encoding: Encoding) -> None:
    if positive_number(forgetting, "forgetting") < 1 and encoding.needs_whole_table:
        raise CredoError(
            "forgetting weighs single rows, so it cannot be combined with strata(), repeated() or "
            "Surv(start, stop, event). Leave it out."
        )
    if positive_number(forgetting, "forgetting") < 1 and encoding.weight_kind != "frequency":
        raise CredoError(
            "forgetting makes weights that count as repeats, so it cannot be combined with "
            "sampling weights or precision weights. Leave one of them out."
        )


def require_updatable(fit: FittedFormula) -> None:
    """Refuse a model whose rows or whose sandwich cannot be carried over to more rows."""
    model, encoding = fit.model, fit.encoding
    if model.pooling or fit.imputation:
        raise CredoError(
            "A fit with imputation cannot be updated or merged, because new rows would change the "
            "imputed values of the old ones. Fit all rows at once."
        )
    if why := model.spec.family.why_not_updated:
        raise CredoError(
            f"This {encoding.family} fit cannot be updated or merged, because {why}. Fit all "
            "rows at once."
        )
    _require_residuals(model, encoding)
    update.require_memory(model)


def _require_residuals(model: Model, encoding: Encoding) -> None:
    robustness = model.robustness
    if encoding.weight_kind == "sampling":
        reason = "sampling weights are scaled by their sum over all rows"
    elif robustness.unit:
        reason = "it keeps no labels of its clusters, so it cannot tell which the new rows share"
    elif robustness.by_row and model.memory and robustness.widenings[0].scatter is None:
        reason = "its file, from an earlier release, kept nothing of the residuals"
    else:
        return
    raise CredoError(
        f"This fit with a sandwich covariance cannot be updated or merged: {reason}. Fit all rows "
        "at once."
    )


def with_forgetting(model: Model, encoding: Encoding, forgetting: float) -> Model:
    check_forgetting(forgetting, encoding)
    if forgetting == 1 and model.spec.forgetting < 1:  # what was forgotten must stay on record
        forgetting = float(np.nextafter(1, 0))
    changed = replace(model, spec=replace(model.spec, forgetting=forgetting))
    return update.keeping_columns(changed) if forgetting < 1 else changed


def _carried(model: Model, old: Encoding, new: Encoding) -> tuple[Model, Earlier]:
    """The same rows, as if the new encoding had read them; and where their parts have gone."""
    before, after = dependence.units(old), dependence.units(new)
    units = {name: levels.among(own, after[name])[:2] for name, own in before.items()}
    pairs = list(zip(old.groups, new.groups, strict=True))
    same = all(a[key] == b[key] for a, b in pairs for key in ("levels", "centres", "spreads"))
    moved = centring.all_centres(old) != centring.all_centres(new)
    if same and old.states == new.states and not moved:
        return model, as_earlier(model, levels=units)
    spec = respecified(model.spec, new)
    columns, groups = levels.among(model.spec.columns, spec.columns), []
    if moved:
        ways = (old, new), (new, old)
        columns = Move(*columns[:2], *(centring.conversion(new, *way) for way in ways))
    for was, now in pairs:
        convert = partial(centring.effects_conversion, new, now)
        there, back = (was["centres"], now["centres"]), (now["centres"], was["centres"])
        move = levels.among(was["levels"], now["levels"])
        groups.append(move._replace(forward=convert(*there), backward=convert(*back)))
    return rebased(model, spec, columns, groups), as_earlier(model, columns, groups, units)


def _refuse_beyond_knots(encoding: Encoding, measure: Measure) -> None:
    for name, state in encoding.states.items():
        if "breaks" not in state:
            continue
        low, high = state["breaks"][0], state["breaks"][-1]
        x = measure(partial(encoding.numbers, encoding.factors[name])).distinct()
        if len(x) and max(low - x[0], x[-1] - high) > _BEYOND_THE_KNOTS * (high - low):
            raise CredoError(
                f"The knots of {name!r} span {low:.4g} to {high:.4g}, and the new rows run from "
                f"{x[0]:.4g} to {x[-1]:.4g}. Beyond its knots the curve could not follow them. "
                "Fit all rows again."
            )


def _new_levels(encoding: Encoding, unknown: str, chunk: Chunk) -> levels.Found:
    news = levels.new_categories(encoding, chunk, unknown)
    return news.declared + news.unknown + levels.new_groups(encoding, chunk)


def _counting(encoding: Encoding, censored: int | None, totals: dict[str, float]) -> Encoding:
    """A sum that an older file did not keep stays unknown."""
    earlier, own = encoding.censored, encoding.totals
    censored = None if earlier is None or censored is None else earlier + censored
    summed = {name: own[name] + totals[name] for name in own.keys() & totals.keys()}
    joined = own.get(designs.JOINED, 0) + totals.get(designs.JOINED, 0)
    summed |= {designs.JOINED: joined} if joined else {}
    return replace(encoding, censored=censored, totals=dict(sorted(summed.items())))


def _centred_late(
    model: Model, encoding: Encoding, wider: Encoding, rows: Selection
) -> tuple[Model, Encoding]:
    """Files of version 1 were fitted as written, under a prior that can erase an interaction."""
    if wider.centres or wider.further or wider.groups or not centring.needs_centres(wider):
        return model, wider
    centres = centring.centred(
        wider, respecified(model.spec, wider), measuring(wider, rows)
    ).centres
    if not centres:
        return model, wider
    carried = _carried(model, encoding, wider)[0]
    added = moments.measure(rows.as_source(partial(wider.rows, training=True)))
    gaps = (carried.moments.mean - added.mean)[: len(carried.spec.columns)]
    centres = centring.moved_centres(wider, centres, gaps)
    return with_column_statistics(model), replace(wider, centres=centres)


def updated(
    model: Model, encoding: Encoding, rows: Selection, count: int, unknown: str
) -> tuple[Model, Encoding, Source]:
    rows, fewer = designs.joined(encoding, rows)
    wider = levels.with_levels(encoding, rows.reduce(partial(_new_levels, encoding, unknown)))
    require_room(wider, count, rows.in_memory)
    measure = measuring(wider, rows)
    _refuse_beyond_knots(wider, measure)
    model, wider = _centred_late(model, encoding, wider, rows)
    if any(centring.all_centres(wider)) or wider.groups:
        added = measure(lambda chunk: np.zeros(chunk.length)).weight()
        share = added / (model.moments.weight + added)
        wider = centring.pooled(wider, centring.measured(wider, measure), share)
    totals = designs.precisions(wider, rows) | {designs.JOINED: fewer}
    wider = _counting(wider, censored_rows(wider, rows), totals)
    source = rows.as_source(partial(wider.rows, training=True))
    carried, earlier = _carried(model, encoding, wider)
    widening = request(wider, model.robustness, rows, source, model.spec.forgetting, [earlier])
    return update.updated(carried, source, widening), wider, source


def _addable(ours: Encoding, theirs: Encoding) -> Iterable[tuple[Any, str]]:
    """Their levels, of the terms that both have."""
    if [g["factors"] for g in ours.groups] != [g["factors"] for g in theirs.groups]:
        return
    for at, group in enumerate(theirs.groups):
        yield from ((at, level) for level in group["levels"])
    for name, state in theirs.states.items():
        own = ours.states.get(name, {})
        for level in state.get("levels", ()) if "levels" in own else ():
            if ours.unknown != "error" or level in own["unused"]:
                yield name, level


def _in_order_of(encoding: Encoding, leader: Encoding) -> Encoding:
    """With the leader's order for each set of levels that both have."""

    def ordered(own: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
        same = set(own.get("levels", ())) == set(other.get("levels", ()))
        return own | {key: other[key] for key in ("levels", "unused") if same and key in other}

    states = {name: ordered(s, leader.states.get(name, {})) for name, s in encoding.states.items()}
    groups = [*map(ordered, encoding.groups, leader.groups), *encoding.groups[len(leader.groups) :]]
    return replace(encoding, states=states, groups=groups)


def merged(
    model: Model, encoding: Encoding, other: Model, their_encoding: Encoding
) -> tuple[Model, Encoding]:
    ours = levels.with_levels(encoding, _addable(encoding, their_encoding))
    theirs = levels.with_levels(their_encoding, _addable(their_encoding, encoding))
    require_same(ours, theirs := _in_order_of(theirs, ours))
    require_room(ours, 0, True)
    share = other.moments.weight / (model.moments.weight + other.moments.weight)
    both = _counting(centring.pooled(ours, theirs, share), theirs.censored, theirs.totals)
    first, of_first = _carried(model, encoding, both)
    second, of_second = _carried(other, their_encoding, both)
    if look_like_copies(first.moments, second.moments):
        raise CredoError(
            "These fits have the same outcomes and nearly the same predictors, so they look like "
            "completed copies of one table. Merging would count each row twice, and make the sds "
            "far too small. Use credo.pool(fits), or `credo pool`. If the rows really are "
            "different ones, update one fit with the other's table."
        )
    earlier = of_first, of_second
    setting = model.robustness.beside(other.robustness)
    widening = Request(setting, None, None, earlier, dependence.unread_terms(both))
    return update.merged(first, second, widening), both
