"""Lists as arrays of one shape."""

from collections.abc import Mapping

import numpy as np

from shardtool._core.errors import DataError, UsageError
from shardtool._core.names import unknown
from shardtool._loaders.leaves import Leaf
from shardtool._loaders.sampling import Padding
from shardtool._options.values import check_least


def fixed_lengths(pad_to: Padding, leaves: list[Leaf]) -> dict[str, int]:
    """By leaf. A column's name stands for all its fields."""
    lists = [leaf.name for leaf in leaves if leaf.lengths and not leaf.is_text]
    if pad_to is None:
        return {}
    if not lists:
        raise UsageError("pad_to is for lists of numbers, and these columns have none.")
    found: dict[str, int] = {}
    for name, length in pad_to.items() if isinstance(pad_to, Mapping) else [(None, pad_to)]:
        check_least(length or 0, 1, "pad_to")
        own = [leaf for leaf in lists if name in (None, leaf) or leaf.startswith(f"{name}/")]
        if not own:
            raise unknown(str(name), lists, "pad_to", "list of numbers")
        found |= dict.fromkeys(own, int(length))
    return found


def padded(values: np.ndarray, leaf: Leaf, fixed: dict[str, int]) -> np.ndarray:
    """With zeros, to the longest list. The outermost lists may have a fixed length."""
    for depth, sizes in reversed(list(enumerate(leaf.lengths))):
        longest = int(sizes.max(initial=0))
        length = longest if depth else fixed.get(leaf.name, longest)
        if longest > length:
            raise DataError(
                f"A list in {leaf.name!r} has {longest:,} items, more than pad_to={length}. "
                "Raise pad_to, or cut the lists with --last or --derive when you convert."
            )
        result = np.zeros((len(sizes), length, *values.shape[1:]), values.dtype)
        result[np.arange(length) < sizes[:, None]] = values
        values = result
    return values
