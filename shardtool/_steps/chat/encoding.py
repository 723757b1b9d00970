"""Conversations to `input_ids` and `labels`."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._steps.chat.labels import Labeller
from shardtool._steps.chat.messages import ASSISTANT, BadConversation, messages_of, tools_of
from shardtool._steps.chat.search import any_of
from shardtool._steps.chat.turns import TurnFinder
from shardtool._steps.shared.tokenizer import IGNORED, TOKENS, tokenizer_of


class Encoder:
    def __init__(self, definition: bytes) -> None:
        self._tokenizer = tokenizer = tokenizer_of(definition)
        self._labeller = Labeller(tokenizer)
        self._finders = {
            kind: TurnFinder(source, tokenizer.named_tokens, tokenizer.special_ids)
            for kind, source in tokenizer.settings["chat_templates"].items()
        }
        is_guarded = tokenizer.settings.get("sanitize_control_tokens")
        self._forbidden = re.compile(any_of(tokenizer.special_ids)) if is_guarded else None

    def encode(
        self, rows: Iterable[tuple[Any, Any]], needs_answer: bool
    ) -> tuple[pa.Array, pa.Array, dict[int, str]]:
        """The ids and the labels of pairs of messages and tools, and what is wrong with any."""
        problems, cut = {}, []
        for row, (messages, tools) in enumerate(rows):
            try:
                cut.append(self._parts(messages, tools, needs_answer))
            except BadConversation as error:
                problems[row] = str(error)
                cut.append([""])
        texts = list(map("".join, cut))
        tokens = self._tokenizer.encode(texts, add_special_tokens=False)
        lengths, items = arrays.list_parts(tokens)
        ids, edges = arrays.numbers(items), arrays.edges_of(lengths).tolist()
        labels = np.full(len(ids), IGNORED, np.int32)
        for row, (parts, text) in enumerate(zip(cut, texts, strict=True)):
            own, own_labels = (each[edges[row] : edges[row + 1]] for each in (ids, labels))
            found = self._labeller.edges(parts, text, own)
            try:
                for start, stop in zip(found, found, strict=True):
                    own_labels[start:stop] = own[start:stop]
            except BadConversation as error:
                problems[row] = str(error)
        return tokens, arrays.make_list(TOKENS, lengths, pa.array(labels), None), problems

    def _parts(self, given: Any, given_tools: Any, needs_answer: bool) -> list[str]:
        messages, tools = messages_of(given), tools_of(given_tools)
        finder = (tools and self._finders.get("tool_use")) or self._finders["default"]
        if self._forbidden and (found := self._forbidden.search(repr((messages, tools)))):
            raise BadConversation(
                f"it holds {found[0]}, which sanitize_control_tokens does not let stand"
            )
        if any(each["role"] == ASSISTANT for each in messages):
            parts = finder.parts(messages, tools)
        elif needs_answer:
            raise BadConversation("no message is the assistant's, so there is nothing to learn")
        else:
            parts = [finder.template.render(messages, tools)]
        try:
            "".join(parts).encode()
        except UnicodeEncodeError:  # JSON can spell half of a surrogate pair.
            raise BadConversation("it holds half of a character") from None
        return parts


encoder_of = lru_cache(4)(Encoder)
