"""Tokenising each word once, which is several times faster before `tokenizers` 1.0.

The usual byte-level tokenizers never join a space to what comes before it, unless that is white
space too. So a text's ids are those of its words, each with the space before it.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.words import MB

WORD_CACHE = 12 * MB  # A full cache takes this much.
_MOST_WORDS = 65_536
_LONGEST_ENTRY = 48  # A word that takes more bytes, with its ids, seldom comes again.
# Llama 3 and Qwen split texts by this pattern, and differ only in how many digits stay together.
_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_SPLITS = [
    {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    for pattern in (_PATTERN.replace("DIGITS", each) for each in (r"\p{N}", r"\p{N}{1,3}"))
]
# By its size less one, these bytes start a character of UTF-8 that is surely not white space.
_VISIBLE = [
    np.isin(np.arange(256), firsts)
    for firsts in (range(0x21, 0x7F), range(0xC3, 0xE0), [0xE0, *range(0xE4, 0xF0)])
]


def parts_at_spaces(document: dict[str, Any]) -> bool:
    """Whether a tokenizer.json surely gives a text the ids of its words."""
    splitter = document.get("pre_tokenizer") or {}
    *earlier, last = splitter.get("pretokenizers") or [splitter]
    if last.get("type") != "ByteLevel" or document.get("normalizer") not in (None, {"type": "NFC"}):
        return False
    added = document.get("added_tokens", ())
    if any(token.get("rstrip") or re.search(r"\S ", token["content"]) for token in added):
        return False
    if earlier:
        return len(earlier) == 1 and earlier[0] in _SPLITS
    return last.get("use_regex", True)


class WordCache:
    def __init__(self, encode: Callable[[list[str]], tuple[np.ndarray, np.ndarray]]) -> None:
        self._encode, self._known = encode, dict[str, bytes]()

    def encode(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """How many ids each text has, and all of them."""
        whole = pa.array(texts, pa.string())
        content, text_edges = arrays.content(whole), arrays.offsets(whole)
        is_edge = _ends_a_word(content)
        is_edge[text_edges] = True
        edges = np.flatnonzero(is_edge)
        words = arrays.binary(edges, content).view(pa.string()).dictionary_encode()
        ids = pa.array(self._ids_of(words.dictionary.to_pylist()), pa.binary()).take(words.indices)
        sizes = np.diff(arrays.offsets(ids)[edges.searchsorted(text_edges)])
        return sizes // 4, arrays.content(ids).view(np.int32)

    def _ids_of(self, words: list[str]) -> list[Any]:
        """As bytes. Other threads may fill or replace the cache meanwhile."""
        if len(self._known) > _MOST_WORDS:
            self._known = {}
        found = list(map(self._known.get, words))
        if new := [at for at, ids in enumerate(found) if ids is None]:
            lengths, ids = self._encode([words[at] for at in new])
            encoded = arrays.binary(4 * arrays.edges_of(lengths), ids.view(np.uint8)).to_pylist()
            for at, own in zip(new, encoded, strict=True):
                found[at] = own
                if len(own) + len(words[at]) <= _LONGEST_ENTRY:
                    self._known[words[at]] = own
        return found


def _ends_a_word(content: np.ndarray) -> np.ndarray:
    """For each byte and for the end, whether it is a space that follows something visible."""
    found, spaces = np.zeros(len(content) + 1, bool), np.flatnonzero(content == ord(" "))
    for size, is_visible in enumerate(_VISIBLE, 1):
        own = spaces[spaces >= size]
        found[own[is_visible[content[own - size]]]] = True
    return found
