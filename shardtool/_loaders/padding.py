"""Lists as arrays of one shape."""

from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from shardtool._core.classes import frozen
from shardtool._core.errors import DataError, UsageError
from shardtool._core.names import unknown
from shardtool._loaders.feed import Feed
from shardtool._loaders.leaves import Leaf
from shardtool._options.values import check_least

PadTo = int | Mapping[str, int] | None
PadValue = float | Mapping[str, float] | None


@frozen
class Padding:
    lengths: dict[str, int]  # These leaves have a fixed length.
    values: dict[str, Any]  # These leaves are padded with another value than zero.

    @classmethod
    def of(cls, pad_to: PadTo, pad_value: PadValue, feed: Feed, leaves: list[Leaf]) -> "Padding":
        lists = {leaf.name: leaf for leaf in leaves if leaf.lengths and not leaf.is_text}
        lengths = dict(_by_leaf(pad_to, list(lists), "pad_to"))
        for length in lengths.values():
            check_least(length or 0, 1, "pad_to")
        manifests = [manifest for handle in feed.handles for manifest in handle.manifests]
        recorded = {n: v for each in manifests for n, v in each.padding.items() if n in lists}
        given = dict(_by_leaf(pad_value, list(lists), "pad_value"))
        # One value for all lists is meant for tokens, and must not make padding a label to learn.
        values = recorded | given if isinstance(pad_value, Mapping) else given | recorded
        for name, value in values.items():
            _check_fits(value, lists[name])
        return cls({name: int(length) for name, length in lengths.items()}, values)

    def numbers(self, leaf: Leaf) -> np.ndarray:
        """This may be a view of Arrow's memory."""
        values, filler = leaf.numbers(), self.values.get(leaf.name, 0)
        if filler and leaf.values.null_count:
            values = np.where(leaf.mask(), values, values.dtype.type(filler))
        return self._padded(values, leaf, filler)

    def mask(self, leaf: Leaf) -> np.ndarray:
        """A tensor in a list is one step, and is real if all its numbers are."""
        if not leaf.lengths:
            return leaf.mask()
        if leaf.values.null_count:
            steps = np.asarray(leaf.mask().all(axis=tuple(range(1, 1 + len(leaf.shape)))))
        else:
            steps = np.ones(leaf.lengths[-1].sum(), bool)
        return self._padded(steps, leaf, False)

    def _padded(self, values: np.ndarray, leaf: Leaf, filler: Any) -> np.ndarray:
        """To the longest list. The outermost lists may have a fixed length."""
        for depth, sizes in reversed(list(enumerate(leaf.lengths))):
            longest = int(sizes.max(initial=0))
            length = longest if depth else self.lengths.get(leaf.name, longest)
            if longest > length:
                raise too_long(leaf.name, longest, length)
            shape = (len(sizes), length, *values.shape[1:])
            if len(values) == len(sizes) * length:
                values = values.reshape(shape)
            else:
                result = np.full(shape, filler, values.dtype)
                result[np.arange(length) < sizes[:, None]] = values
                values = result
        return values


def too_long(name: str, items: int, length: int) -> DataError:
    return DataError(
        f"A list in {name!r} has {items:,} items, more than pad_to={length}. "
        "Raise pad_to, or cut the lists with --last or --derive when you convert."
    )


def _by_leaf(given: Any, lists: list[str], keyword: str) -> Iterator[tuple[str, Any]]:
    """One setting is for all lists. In a dict, a column's name stands for all its fields."""
    if given is None:
        return
    if not lists:
        raise UsageError(f"{keyword} is for lists of numbers, and these columns have none.")
    for name, value in given.items() if isinstance(given, Mapping) else [(None, given)]:
        own = [leaf for leaf in lists if name in (None, leaf) or leaf.startswith(f"{name}/")]
        if not own:
            raise unknown(str(name), lists, keyword, "list of numbers")
        yield from ((leaf, value) for leaf in own)


def _check_fits(value: Any, leaf: Leaf) -> None:
    dtype = leaf.numbers().dtype
    with np.errstate(all="ignore"):
        fits = isinstance(value, Real) and (
            dtype.kind == "f" or np.array(value).astype(dtype).item() == value
        )
    if not fits:
        raise UsageError(f"pad_value: {leaf.name!r} holds {dtype}, which cannot be {value!r}.")
