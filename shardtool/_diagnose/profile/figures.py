"""A profile as the figures of `--json`. The terminal and the page show these same figures."""

from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow.meanings import CLASS
from shardtool._core.arrow.schema import is_listlike
from shardtool._core.arrow.typetext import format_type
from shardtool._diagnose.profile import Profile
from shardtool._diagnose.profile.column import FORMAT, VALUE, ColumnProfile, shown_text
from shardtool._diagnose.profile.distribution import Frequencies, aligned
from shardtool._diagnose.profile.leaves import MEDIA, NUMBER, TIME, Leaf
from shardtool._pipeline.stats.summary import shown

QUANTILES = {"p1": 0.01, "p25": 0.25, "p50": 0.5, "p75": 0.75, "p99": 0.99}
_BINS = 20
_COMMONEST = 10
_LEAST_SIGHTINGS = 10  # A value that a sample holds fewer times may be there by chance.
_ORDER = (VALUE, "width", "height", "seconds", "rate", "channels", "length", "bytes", FORMAT)


def figures_of(profile: Profile) -> dict[str, Any]:
    columns = [_column(leaf, by_split) for leaf, by_split in profile.columns.items()]
    return {"splits": profile.rows.sizes, "columns": columns}


def _column(leaf: Leaf, by_split: dict[str, ColumnProfile]) -> dict[str, Any]:
    measures = {}
    for name in _ORDER:
        if found := {s: own.measures[name] for s, own in by_split.items() if name in own.measures}:
            measures[name] = _measure(leaf, name, found)
    return {
        "name": leaf.name,
        "type": format_type(leaf.type),
        "kind": leaf.kind,
        "is_label": leaf.is_label,
        "is_list": is_listlike(leaf.type),
        "splits": {split: _summary(leaf, own) for split, own in by_split.items()},
        "measures": measures,
    }


def _summary(leaf: Leaf, own: ColumnProfile) -> dict[str, Any]:
    found = own.summary | {"distinct_estimated": own.is_distinct_estimate}
    if leaf.kind == CLASS:  # The numbers of classes are names, and have no mean.
        found |= {"mean": None, "std": None}
    if leaf.kind in MEDIA:
        found |= {"undecodable": own.faults.count, "unchecked": own.faults.unchecked.total()}
    return found


def _measure(leaf: Leaf, name: str, by_split: dict[str, Frequencies]) -> dict[str, Any]:
    splits: dict[str, dict[str, Any]] = {
        split: {"count": own.total, "estimated": own.is_estimate} for split, own in by_split.items()
    }
    found: dict[str, Any] = {"splits": splits}
    is_value = name == VALUE
    if leaf.kind in (NUMBER, TIME) if is_value else name != FORMAT:
        kind = leaf.item_type if is_value else pa.float64()
        edges = _edges(list(by_split.values()))
        found["edges"] = [_shown(edge, kind) for edge in edges.tolist()]
        for split, own in by_split.items():
            splits[split] |= _spread(own, edges, kind)
    if is_value or name == FORMAT:
        found["commonest"] = _commonest(leaf, by_split)
    return found


def _shown(number: Any, kind: pa.DataType) -> Any:
    if not pa.types.is_temporal(kind):
        return number
    return shown(max(-(2**63), min(int(number), 2**63 - 1)), kind)


def _edges(splits: list[Frequencies]) -> np.ndarray:
    """The bins that all splits share. The outer two also take in any far outliers."""
    extremes = [value for own in splits for value in own.extremes or ()]
    inner = [value for own in splits for value in own.quantiles([0.01, 0.99])]
    low, high, reach = min(extremes), max(extremes), (max(inner) - min(inner)) / 2
    if reach and min(inner) - reach > low:
        low = min(inner)
    if reach and max(inner) + reach < high:
        high = max(inner)
    if isinstance(low, int) and max(-low, high) < 2**62:  # Each bin holds as many integers.
        width = (high - low) // _BINS + 1
        return low + width * np.arange((high - low) // width + 2)
    steps = np.linspace(0, 1, _BINS + 1 if low < high else 2)
    return np.sort(float(low) * (1 - steps) + float(high) * steps)  # This cannot overflow.


def _spread(own: Frequencies, edges: np.ndarray, kind: pa.DataType) -> dict[str, Any]:
    assert own.extremes is not None
    bins = edges[1:-1].searchsorted(own.numbers, "right")
    quantiles = own.quantiles(list(QUANTILES.values()))
    return {
        "min": _shown(own.extremes[0], kind),
        **{name: _shown(value, kind) for name, value in zip(QUANTILES, quantiles, strict=True)},
        "max": _shown(own.extremes[1], kind),
        "histogram": own.scaled(np.bincount(bins, own.counts, len(edges) - 1)).tolist(),
    }


def _commonest(leaf: Leaf, by_split: dict[str, Frequencies]) -> list[dict[str, Any]]:
    """The values that repeat most, or all the classes."""
    splits = list(by_split.values())
    is_estimate = any(own.is_estimate for own in splits)
    if leaf.kind in (NUMBER, TIME) and all(own.counts.max() == 1 for own in splits):
        return []
    values, seen = aligned(splits)
    counts = np.array([own.scaled(row) for own, row in zip(splits, seen, strict=True)])
    is_few = leaf.is_label or len(values) <= _COMMONEST
    least = _LEAST_SIGHTINGS if is_estimate else 1 if is_few else 2
    picks = np.flatnonzero(seen.sum(axis=0) >= least)
    picks = picks[np.argsort(-counts.sum(axis=0)[picks], kind="stable")]
    picks = picks if leaf.is_label else picks[:_COMMONEST]
    return [
        {"value": value_name(leaf, value), "counts": dict(zip(by_split, row, strict=True))}
        for value, row in zip(values.take(picks).to_pylist(), counts.T[picks].tolist(), strict=True)
    ]


def value_name(leaf: Leaf, value: Any) -> Any:
    if leaf.kind == CLASS:
        return leaf.class_name(value)
    return shown_text(value) if isinstance(value, str) else _shown(value, leaf.item_type)
