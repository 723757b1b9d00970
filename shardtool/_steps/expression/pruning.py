"""What the folders of a dataset's shards tell about a condition, before any row is read."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.errors import BadValue, UsageError
from shardtool._core.runtime.context import Context
from shardtool._core.words import brief
from shardtool._dataset import hive
from shardtool._dataset.manifest import Manifest
from shardtool._rows.selection import Selection
from shardtool._steps.expression import Bound, Expression

# The condition is true for none of a partition's rows, for an unknown part, or for all. In this
# order, AND is the least of its parts and OR is the greatest.
NONE, SOME, ALL = range(3)
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|\.?\s*\w+|\S""")
_OPENING, _CLOSING = ("(", "[", "{", "case"), (")", "]", "}", "end")
# Comments, other kinds of quotes and lambdas would hide where a part ends.
_HARD_TO_CUT = re.compile(r"--|/\*|\$|\\|->")


def condition_for(text: str, manifest: Manifest, label: str) -> Bound:
    bound = Expression(text, label).bind(Selection.whole(manifest.schema))
    if bound.type != pa.bool_():
        raise UsageError(
            f"{label} needs true or false, and {brief(bound.text)} is neither. Compare it with "
            "something."
        )
    return bound


def verdicts(text: str, manifest: Manifest, context: Context) -> dict[str, int]:
    """NONE, SOME or ALL for each partition that has rows."""
    folders = list(dict.fromkeys(shard.partition for shard in manifest.shards if shard.rows))
    texts = [[value for _, value in hive.pairs_in(folder)] for folder in folders]
    columns = {
        name: hive.values_of([own[at] for own in texts], manifest.schema.field(name).type)
        for at, name in enumerate(manifest.partition_by)
    }
    values = pa.record_batch(columns or {"": pa.nulls(len(folders))})
    return dict(zip(folders, _judged(text, values, manifest, context).tolist(), strict=True))


def _judged(text: str, values: pa.RecordBatch, manifest: Manifest, context: Context) -> np.ndarray:
    unknown = np.full(len(values), SOME)
    try:
        bound = condition_for(text, manifest, "where")
        if set(bound.needs) <= set(manifest.partition_by):
            found = [arrays.numbers(v.fill_null(False)) for v in bound.values(values, context)]
            return np.where(np.concatenate([np.zeros(0, bool), *found]), ALL, NONE)
    except (UsageError, BadValue):  # It may be valid only beside the other parts.
        return unknown
    if _HARD_TO_CUT.search(text) or not manifest.partition_by:
        return unknown
    for word, combine in (("or", np.maximum), ("and", np.minimum)):
        if len(parts := _cut_at(word, bound.text)) > 1:
            return combine.reduce([_judged(part, values, manifest, context) for part in parts])
    if bound.text.startswith("(") and bound.text.endswith(")"):
        # In (a) = (b), what lies between the outer brackets is no expression, and so is unknown.
        return _judged(bound.text[1:-1], values, manifest, context)
    return unknown


def _cut_at(word: str, text: str) -> Sequence[str]:
    """The parts between each AND, or each OR, that lies outside all brackets."""
    parts, start, depth, is_in_between = [], 0, 0, False
    for token in _TOKEN.finditer(text):
        spelled = token[0].strip().lower()
        if spelled in _OPENING:
            depth += 1
        elif spelled in _CLOSING:
            depth -= 1
        elif depth:
            continue
        elif spelled == "between":
            is_in_between = True
        elif spelled == "and" and is_in_between:
            is_in_between = False
        elif spelled == word:
            parts.append(text[start : token.start()])
            start = token.end()
    return [*parts, text[start:]]
