"""Columns that are distributed differently in two splits, by more than chance explains."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardtool._core.arrow.schema import is_listlike
from shardtool._core.words import brief
from shardtool._diagnose.profile import Profile
from shardtool._diagnose.profile.column import FORMAT, LENGTH, SIZE, VALUE, ColumnProfile
from shardtool._diagnose.profile.distribution import Frequencies, aligned
from shardtool._diagnose.profile.figures import value_name
from shardtool._diagnose.profile.leaves import NUMBER, TEXT, TIME, Leaf
from shardtool._diagnose.profile.source import ROW_NAMES
from shardtool._diagnose.wording import figure

FALSE_ALARMS = 1e-4  # A random split gets a finding with no more than this chance.
_LEAST_DISTANCE = 0.1  # This part of a split's values must have moved for it to matter.
_LEAST_TEXT_GROWTH = 8  # This is in characters.
_ID_NAME = re.compile(r"(.*[_. ])?((?i:id|uuid|idx|index|key|path|file|filename))|.*[a-z]I[dD]")


class Drift(NamedTuple):
    distance: float
    column: str
    text: str


class _Side(NamedTuple):
    """One column in one split."""

    split: str
    column: ColumnProfile
    rows: int
    independent: int  # Rows that share a key are alike, so they count as one.


def drifts_in(profile: Profile, key: list[str]) -> list[Drift]:
    """The worst drift of each column, and the worst first."""
    sizes, reference = profile.rows.sizes, profile.reference
    independent = {split: _independent(profile, key, split) for split in sizes}
    others = [split for split, size in sizes.items() if size and split != reference]
    comparisons = len(others) * sum(
        1 + len(c[reference].measures) for c in profile.columns.values()
    )
    chance = FALSE_ALARMS / max(1, comparisons)
    found = []
    for leaf, by_split in profile.columns.items():
        if leaf.path[0] not in key:
            sides = {s: _Side(s, own, sizes[s], independent[s]) for s, own in by_split.items()}
            drifts = (d for s in others for d in _drifts(leaf, sides[reference], sides[s], chance))
            found += sorted(drifts)[-1:]
    return sorted(found, key=lambda drift: -drift.distance)


def _independent(profile: Profile, key: list[str], split: str) -> int:
    columns = [own[split] for leaf, own in profile.columns.items() if leaf.path[0] in key]
    return (
        max((c.summary["distinct"] or 0 for c in columns), default=0) or profile.rows.sizes[split]
    )


def _margin(one: int, other: int, chance: float) -> float:
    """Shares in two samples of these sizes differ by more than this only with that chance.

    This is Hoeffding's bound, and the same formula is the Kolmogorov-Smirnov test's.
    """
    return math.sqrt(math.log(2 / chance) / 2 * (1 / one + 1 / other))


def _drifts(leaf: Leaf, one: _Side, other: _Side, chance: float) -> Iterator[Drift]:
    def drift(distance: float, what: str, first: str, second: str) -> Drift:
        text = f"{brief(leaf.name)} {what} {first} in {one.split} and {second} in {other.split}"
        return Drift(distance, leaf.name, text)

    gaps = [_missing_share(leaf, side) for side in (one, other)]
    is_withheld = leaf.is_label and gaps[1] == 1  # A public test split often has no labels.
    margin = max(_LEAST_DISTANCE, _margin(one.independent, other.independent, chance))
    if abs(gaps[0] - gaps[1]) > margin and not is_withheld:
        yield drift(abs(gaps[0] - gaps[1]), "is missing from", *(f"{g:.0%} of rows" for g in gaps))
    if _tells_rows_apart(leaf, one, other):
        return
    for measure, first in one.column.measures.items():
        if measure == SIZE or not (second := other.column.measures.get(measure)):
            continue
        is_ordered = leaf.kind == NUMBER and not leaf.is_label if measure == VALUE else True
        is_ordered &= measure != FORMAT
        values, counts = aligned([first, second])
        is_apart = not leaf.is_label and not counts.all(axis=0).any()
        sizes = _sample_size(first, one, is_apart), _sample_size(second, other, is_apart)
        shares = counts / counts.sum(axis=1, keepdims=True)
        differences, margin = shares[0] - shares[1], _margin(*sizes, chance)
        if is_ordered:
            distance = float(np.abs(np.cumsum(differences)).max())
        else:  # Chance moves a little of each value's share, and these parts add up.
            distance = float(np.abs(differences).sum() / 2)
            pooled = counts.sum(axis=0) / counts.sum()
            margin += np.sqrt(pooled * (1 / sizes[0] + 1 / sizes[1])).sum() / 2
        if distance <= max(margin, _LEAST_DISTANCE):
            continue
        if not is_ordered:
            at = int(np.abs(differences).argmax())
            what = f"is {brief(value_name(leaf, values[at].as_py()))} for"
            yield drift(distance, what, *(f"{share:.0%}" for share in shares[:, at]))
        elif measure != LENGTH or _has_grown(leaf, first, second):
            what = "lies mostly" if measure == VALUE else f"has its {measure} mostly"
            ranges = (own.quantiles([0.1, 0.9]) for own in (first, second))
            yield drift(
                distance, what, *(f"from {figure(low)} to {figure(high)}" for low, high in ranges)
            )


def _missing_share(leaf: Leaf, side: _Side) -> float:
    summary = side.column.summary
    non_finite = 0 if is_listlike(leaf.type) else summary.get("non_finite", 0)
    return (summary["nulls"] + non_finite) / side.rows


def _tells_rows_apart(leaf: Leaf, one: _Side, other: _Side) -> bool:
    """Times and identifiers differ between splits on purpose, and a model does not learn them."""
    if leaf.is_label:
        return False
    if leaf.kind == TIME:
        return True
    is_integer = pa.types.is_integer(leaf.type)
    if leaf.name in ROW_NAMES or _ID_NAME.fullmatch(leaf.name):
        return is_integer or leaf.kind == TEXT
    summaries = [side.column.summary for side in (one, other)]
    if not is_integer or not all(each["count"] for each in summaries):
        return False
    # Row numbers never repeat, and leave few gaps in the larger split.
    is_dense = summaries[0]["max"] - summaries[0]["min"] < 2 * summaries[0]["count"]
    return is_dense and all(each["distinct"] > 0.97 * each["count"] for each in summaries)


def _sample_size(own: Frequencies, side: _Side, is_apart: bool) -> int:
    """If the splits share no value, they may have been split by it, so each value counts once."""
    return min(len(own.values) if is_apart else own.seen, side.independent)


def _has_grown(leaf: Leaf, first: Frequencies, second: Frequencies) -> bool:
    """Codes and names are often a few characters longer in one split, which does no harm."""
    low, high = (np.array(own.quantiles([0.1, 0.5, 0.9])) for own in (first, second))
    return is_listlike(leaf.type) or np.abs(high - low).max() >= _LEAST_TEXT_GROWTH
