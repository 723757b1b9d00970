"""`flatten=True`: the documents of a batch as one sequence, as transformers takes them."""

from collections.abc import Mapping

import numpy as np

from shardtool._core.arrow import arrays
from shardtool._core.classes import frozen
from shardtool._core.errors import DataError, UsageError
from shardtool._loaders.leaves import Leaf
from shardtool._loaders.padding import Padding, too_long

LENGTHS, TOKENS, LABELS, POSITIONS = "seq_lengths", "input_ids", "labels", "position_ids"
_ATTENTION_MASK = "attention_mask"  # A model that gets one does not look for the boundaries.
_IGNORED = -100  # The loss passes over this label.


@frozen
class Flattening:
    tokens: str  # The model gets this leaf as input_ids.
    lists: tuple[str, ...]  # It takes all of these out of a batch.
    padding: Padding

    @classmethod
    def of(cls, leaves: list[Leaf], padding: Padding) -> "Flattening":
        """Without `seq_lengths`, each row of `input_ids` is one document."""
        lists = [leaf.name for leaf in leaves if len(leaf.lengths) == 1 and not leaf.is_text]
        others = [name for name in lists if name not in (LENGTHS, LABELS, _ATTENTION_MASK)]
        if TOKENS in lists:
            return cls(TOKENS, tuple(lists), padding)
        if LENGTHS in lists and len(others) == 1:
            return cls(others[0], tuple(lists), padding)
        raise UsageError(
            f"flatten needs lists of tokens that are named {TOKENS!r}, or that are the only lists "
            f"beside {LENGTHS!r}. The step `pack COL length=N whole=true` makes those."
        )

    def __call__(self, leaves: Mapping[str, Leaf]) -> dict[str, np.ndarray]:
        """Each array has the shape (1, tokens)."""
        (row_sizes,) = leaves[self.tokens].lengths
        sizes = self._document_sizes(leaves, row_sizes)
        found = {}
        for name in (name for name in self.lists if name not in (LENGTHS, _ATTENTION_MASK)):
            leaf = leaves[name]
            if (leaf.lengths[0] != row_sizes).any() or leaf.values.null_count:
                raise DataError(
                    f"flatten: {name!r} lacks a value for some token of {self.tokens!r}. "
                    "Leave it out with columns=."
                )
            values = leaf.numbers()
            values = values.astype(np.int64 if values.dtype.kind in "iu" else values.dtype)
            found[TOKENS if name == self.tokens else name] = values
        starts = arrays.edges_of(sizes)[:-1]
        found[POSITIONS] = np.arange(sizes.sum()) - np.repeat(starts, sizes)
        # The model shifts the labels, so a document's first would be guessed from the one before.
        found.setdefault(LABELS, found[TOKENS].copy())[starts] = _IGNORED
        return {name: values[None] for name, values in self._padded(found, row_sizes).items()}

    def _document_sizes(self, leaves: Mapping[str, Leaf], row_sizes: np.ndarray) -> np.ndarray:
        if LENGTHS not in self.lists:
            return row_sizes[row_sizes > 0]
        sizes, (counts,) = leaves[LENGTHS].numbers().astype(np.int64), leaves[LENGTHS].lengths
        totals = np.diff(arrays.edges_of(sizes)[arrays.edges_of(counts)])
        if (totals != row_sizes).any() or (sizes < 0).any():
            raise DataError(f"flatten: a row's {LENGTHS} do not add up to its {self.tokens!r}.")
        return sizes[sizes > 0]

    def _padded(self, found: dict[str, np.ndarray], row_sizes: np.ndarray) -> dict[str, np.ndarray]:
        """To `pad_to` tokens for each row, with one more document that has no labels."""
        length = self.padding.lengths.get(self.tokens)
        if length is None:
            return found
        if row_sizes.max() > length:
            raise too_long(self.tokens, row_sizes.max(), length)
        missing = length * len(row_sizes) - row_sizes.sum()
        fillers = self.padding.values | {
            TOKENS: self.padding.values.get(self.tokens, 0),
            LABELS: _IGNORED,
        }
        padded = {}
        for name, values in found.items():
            rest = np.full((missing, *values.shape[1:]), fillers.get(name, 0), values.dtype)
            # The positions stay below the length, past which a model may have no embedding.
            rest = np.arange(missing) % length if name == POSITIONS else rest
            padded[name] = np.concatenate([values, rest])
        return padded
