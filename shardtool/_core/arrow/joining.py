"""Building each row's bytes from parts, for all rows in one Arrow call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardtool._core.arrow import arrays

Part = Any  # a binary array with a value for each row, bytes that all rows share, or a Choice
_MANY_PARTS = 8
_SHORT_PARTS = 64  # bytes on average


class Choice(NamedTuple):
    """Each row takes one of a few texts."""

    texts: Any  # a list of bytes, or a binary array
    picks: np.ndarray


def join(parts: Sequence[Part]) -> pa.Array:
    """A null part makes its row null."""
    return _element_wise(_folded(parts), pc.JoinOptions("emit_null"))


def join_present(parts: Sequence[Part]) -> pa.Array:
    """A null part is left out."""
    parts = _folded(parts)
    columns = [part for part in parts if isinstance(part, pa.Array)]
    if len(parts) >= _MANY_PARTS and columns:
        rows, size = len(columns[0]), sum(len(arrays.content(column)) for column in columns)
        if size < _SHORT_PARTS * rows * len(parts):
            return _interleaved(parts, rows)
    return _element_wise(parts, pc.JoinOptions("replace", b""))


def _folded(parts: Sequence[Part]) -> list[Part]:
    """Each part costs time in every row, so neighbouring constants and small choices become one."""
    folded: list[Part] = []
    for part in parts:
        before, after = _few(folded[-1]) if folded else None, _few(part)
        if not (before and after and len(before.texts) * len(after.texts) <= 4):
            folded.append(part)
            continue
        texts = [first + second for first in before.texts for second in after.texts]
        picks = before.picks * np.uint8(len(after.texts)) + after.picks
        folded[-1] = Choice(texts, picks) if len(texts) > 1 else texts[0]
    return folded


def _few(part: Part) -> Choice | None:
    if isinstance(part, bytes):
        return Choice([part], np.zeros((), np.uint8))
    return part if isinstance(part, Choice) and isinstance(part.texts, list) else None


def _table(texts: Any) -> pa.Array:
    return texts if isinstance(texts, pa.Array) else pa.array(texts, pa.binary())


def _element_wise(parts: list[Part], options: pc.JoinOptions) -> pa.Array:
    arguments = []
    for part in (*parts, b""):
        if isinstance(part, Choice):
            part = _table(part.texts).take(part.picks)
        arguments.append(pa.scalar(part, pa.binary()) if isinstance(part, bytes) else part)
    return pc.call_function("binary_join_element_wise", arguments, options)


def _interleaved(parts: list[Part], rows: int) -> pa.Array:
    """One `take` from all the parts end to end. It copies twice, but is twice as fast per part."""
    picks, numbers = np.empty((len(parts), rows), np.int32), np.arange(rows, dtype=np.int32)
    few = [text for part in parts if (choice := _few(part)) for text in choice.texts]
    tables, few_at, at = [_table(few)], 0, len(few)
    for own, part in zip(picks, parts, strict=True):
        if choice := _few(part):
            np.add(choice.picks, np.int32(few_at), out=own)
            few_at += len(choice.texts)
        else:
            table, chosen = part if isinstance(part, Choice) else (part, numbers)
            np.add(chosen, np.int32(at), out=own)
            tables.append(table)
            at += len(table)
    taken = pc.take(pa.concat_arrays(tables), picks.T.ravel(), boundscheck=False)
    return arrays.binary(arrays.offsets(taken)[:: len(parts)], taken.buffers()[2])
