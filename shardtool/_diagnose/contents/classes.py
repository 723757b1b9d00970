"""Classes that a later split has and the training split lacks."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardtool._core.arrow.meanings import CLASS
from shardtool._diagnose.contents.drift import FALSE_ALARMS
from shardtool._diagnose.profile import Profile
from shardtool._diagnose.profile.column import VALUE
from shardtool._diagnose.profile.distribution import aligned
from shardtool._diagnose.profile.figures import value_name
from shardtool._diagnose.profile.leaves import BOOLEAN, TEXT, Leaf

_MOST_CLASSES = 100  # A column that is not known as a label may hold classes if it has no more.
_ROWS_PER_CLASS = 10  # With fewer than this on average, chance alone leaves classes out.


class MissingClasses(NamedTuple):
    leaf: Leaf
    counts: dict[Any, int]  # The rows of each in the other splits, with the most first.
    splits: list[str]  # Those that have any of them.
    is_chance: bool  # They are so rare that a random split would leave them out too.


def missing_classes(profile: Profile, key: list[str], is_random: bool) -> Iterator[MissingClasses]:
    """`is_random` says that the rows are known to have been dealt out by chance."""
    for leaf, by_split in profile.columns.items():
        is_discrete = leaf.kind in (TEXT, BOOLEAN) or pa.types.is_integer(leaf.type)
        found = {s: own.measures[VALUE] for s, own in by_split.items() if VALUE in own.measures}
        train = found.pop(profile.reference, None)
        if not (train and found) or train.is_estimate or leaf.path[0] in key:
            continue
        if not leaf.is_label and not (is_discrete and len(train.values) <= _MOST_CLASSES):
            continue
        values, seen = aligned([train, *found.values()])
        scaled = [own.scaled(row) for own, row in zip(found.values(), seen[1:], strict=True)]
        counts = np.sum(scaled, axis=0)
        is_missing = seen[0] == 0
        if leaf.kind == CLASS:  # Hugging Face gives -1 where a label is withheld.
            is_missing &= values.to_numpy() >= 0
        # The chance that a random split keeps a class from train falls with each of its rows.
        odds = math.log(1 - train.total / (train.total + int(counts.sum())))
        is_telling = counts * odds < math.log(FALSE_ALARMS / len(values) / len(profile.columns))
        if leaf.is_label:
            is_ample = leaf.kind == CLASS or train.total >= _ROWS_PER_CLASS * len(values)
            is_chance = (is_random or not is_ample) and not is_telling[is_missing].any()
        elif key or not (seen[0] * counts).any():  # The input was split by this, or by a key.
            continue
        else:
            is_missing, is_chance = is_missing & is_telling, False
        if len(picks := np.flatnonzero(is_missing)):
            picks = picks[np.argsort(-counts[picks], kind="stable")].tolist()
            named = {value_name(leaf, values[at].as_py()): int(counts[at]) for at in picks}
            splits = [split for split, row in zip(found, seen[1:], strict=True) if row[picks].any()]
            yield MissingClasses(leaf, named, splits, is_chance)
