"""Hugging Face's `tokenizers`, before and after its 1.0, as transformers needs the older."""

import json
import os
import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache, partial
from itertools import chain, pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.errors import TooHeavy, import_extra
from shardtool._core.memory import OLDER_TOKENIZING_COPIES, TOKENIZING_COPIES
from shardtool._core.runtime.context import Context
from shardtool._core.words import MB, format_size
from shardtool._steps.shared.word_cache import WORD_CACHE, WordCache, parts_at_spaces

T = TypeVar("T")

TOKENS = pa.list_(pa.int32())
IDS, LABELS = "input_ids", "labels"  # These are the names that transformers gives them.
IGNORED = -100  # The loss passes over this label.
SETTINGS = "shardtool"  # This key of a definition's model holds what tokenizer.json cannot.
TEXT_BYTES = 64_000  # So much text is tokenised in one call.
_LONG_TEXT = 100  # From so many tokens on, an array for each text is faster than a list.
_ONE_LONG_TEXT = threading.Lock()


class Tokenizer:
    def __init__(self, definition: bytes) -> None:
        library = import_extra("tokenizers", "text", "A tokenizer")
        self.settings, self.special_ids, is_by_word = _facts_of(definition)
        loaded = library.Tokenizer.from_str(definition.decode())
        splits_special = self.settings.get("split_special_tokens", False)
        self._is_compiled = hasattr(loaded, "compile")
        if self._is_compiled:
            if os.environ.get("TOKENIZERS_PARALLELISM") == "false":
                library.set_max_threads(1)  # It no longer reads that variable itself.
            loaded = loaded.compile()
            self._encode = partial(loaded.encode_batch, encode_special_tokens=splits_special)
        else:
            loaded.encode_special_tokens = splits_special
            self._encode = loaded.encode_batch_fast
        self.token_to_id, self.id_to_token = loaded.token_to_id, loaded.id_to_token
        self.decode = partial(loaded.decode, skip_special_tokens=False)
        self.copies = TOKENIZING_COPIES if self._is_compiled else OLDER_TOKENIZING_COPIES
        encode = partial(self._encoded, add_special_tokens=False)
        self._words = WordCache(encode) if is_by_word and not self._is_compiled else None
        self.memory = WORD_CACHE if self._words else 0
        # It puts these ids before and after every text.
        whole, bare = self._encode(["a"])[0].ids, self.ids_of("a")
        at = next((at for at in range(len(whole)) if whole[at : at + len(bare)] == bare), 0)
        self._opening, self._closing = whole[:at], whole[at + len(bare) :]
        if not bare or whole != [*self._opening, *bare, *self._closing]:
            self._words, self._closing = None, []

    @property
    def named_tokens(self) -> dict[str, str]:
        """By names such as `eos_token`."""
        return self.settings.get("special_tokens", {})

    @property
    def end_id(self) -> int | None:
        """Of its end token, or else of the one that it puts after every text, such as [SEP]."""
        if token := self.named_tokens.get("eos_token"):
            return self.token_to_id(token)
        return self._closing[-1] if self._closing else None

    def ids_of(self, text: str) -> list[int]:
        """Without the tokens that it puts around a text."""
        return self._encode([text], add_special_tokens=False)[0].ids

    def encode(self, texts: list[str], add_special_tokens: bool = True) -> pa.Array:
        if self._words is None:
            lengths, ids = self._encoded(texts, add_special_tokens)
        else:
            lengths, ids = self._words.encode(texts)
            if add_special_tokens and (around := self._opening + self._closing):
                edges = arrays.edges_of(lengths)
                places = [edges[:-1]] * len(self._opening) + [edges[1:]] * len(self._closing)
                ids = np.insert(ids, np.ravel(places, "F"), np.tile(around, len(texts)))
                lengths = lengths + len(around)
        return arrays.make_list(TOKENS, lengths, pa.array(ids), None)

    def _encoded(self, texts: list[str], add_special_tokens: bool) -> tuple[np.ndarray, np.ndarray]:
        encodings = self._encode(texts, add_special_tokens=add_special_tokens)
        lengths = np.fromiter(map(len, encodings), np.int64, len(encodings))
        if self._is_compiled and lengths.sum() > _LONG_TEXT * len(texts):
            each = [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings]
            return lengths, np.concatenate(each, dtype=np.int32)
        every = chain.from_iterable(encoding.ids for encoding in encodings)
        return lengths, np.fromiter(every, np.int32, lengths.sum())


def _facts_of(definition: bytes) -> tuple[dict[str, Any], dict[str, int], bool]:
    """Its settings, the ids of its special tokens, and whether it can go word by word."""
    document = json.loads(definition)
    added = document.get("added_tokens", ())
    special = {each["content"]: each["id"] for each in added if each.get("special")}
    return document["model"].get(SETTINGS, {}), special, parts_at_spaces(document)


tokenizer_of = lru_cache(4)(Tokenizer)


def in_portions(
    work: Callable[[int, int], T], sizes: np.ndarray, copies: int, column: str, context: Context
) -> list[T]:
    """What `work` gives for ranges of texts with these sizes.

    A text takes many times its size while it is tokenised, so threads take turns at long ones.
    """
    total, found = arrays.edges_of(sizes + 8), []
    for start, stop in pairwise(arrays.cuts_of(total, TEXT_BYTES).tolist()):
        size = int(total[stop] - total[start])
        if (working := copies * size) > context.whole_memory:
            problem = f"Column {column!r} has a text of {format_size(size)} to tokenize."
            least = context.budget.least_for(working) // MB
            raise TooHeavy(f"{problem} Use --max-memory {least}MB or more.", problem, size)
        is_long = working * context.threads > context.memory // 2
        with _ONE_LONG_TEXT if is_long else nullcontext():
            found.append(work(start, stop))
    return found
