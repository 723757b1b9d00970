"""From the edges of turns in a text to their edges among its tokens.

`tokenizers` gives no offsets since its 1.0, and before that they cost more than the ids. But a
tokenizer starts anew at each special token. So an edge is found by counting those, and tokenising
again only the text between the last of them and the edge, which is mostly a role's name.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, takewhile
from operator import eq

import numpy as np

from shardtool._steps.chat.messages import BadConversation
from shardtool._steps.chat.search import any_of
from shardtool._steps.shared.tokenizer import Tokenizer

_SHORT_TEXT = 64  # The ids of texts up to this length are kept for reuse.


class Labeller:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._special = tokenizer, tokenizer.special_ids
        self._pattern = re.compile(any_of(self._special))
        self._is_special = np.zeros(max(self._special.values(), default=0) + 2, bool)
        self._is_special[list(self._special.values())] = True
        self._ids_of_short = lru_cache(1024)(tokenizer.ids_of)

    def edges(self, parts: list[str], text: str, ids: np.ndarray) -> Iterator[int]:
        """For each cut between two parts. A token that straddles one belongs to the turn."""
        marks = list(self._pattern.finditer(text))
        places = self._is_special.take(ids, mode="clip").nonzero()[0]
        if [self._special[mark[0]] for mark in marks] != ids[places].tolist():
            # Some special token was not matched as it is spelled, or an unknown word became one.
            marks = []
        starts, firsts = [mark.start() for mark in marks], places.tolist()
        for number, cut in enumerate(accumulate(map(len, parts[:-1]))):
            last = bisect_left(starts, cut) - 1
            if last >= 0 and marks[last].end() == cut:
                yield firsts[last] + 1
            else:
                start, first = (starts[last], firsts[last]) if last >= 0 else (0, 0)
                yield first + self._count(text[start:cut], ids[first:], is_end=number % 2 == 1)

    def _count(self, head: str, ids: np.ndarray, is_end: bool) -> int:
        """How many of these tokens the beginning of their text takes."""
        tokenizer = self._tokenizer
        own = self._ids_of_short(head) if len(head) <= _SHORT_TEXT else tokenizer.ids_of(head)
        if (leading := ids[: len(own)].tolist()) == own:
            return len(own)
        # The tokens at the edge reach over it, so the text that they spell must tell.
        same = sum(takewhile(bool, map(eq, leading, own)))
        wanted = tokenizer.decode(own)
        for count in range(same, len(ids) + 1):
            spelled = tokenizer.decode(ids[:count].tolist())
            if spelled.startswith(wanted):
                return count if is_end or spelled == wanted else count - 1
            if len(spelled) > len(wanted) + _SHORT_TEXT:
                break
        raise BadConversation("the edge of an assistant's turn cannot be found among the tokens")
