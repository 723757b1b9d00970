"""A conversation's outline: the same messages, with numbered slots in place of what was said.

What a template makes of an outline shows where it puts each message, whatever the texts hold.
"""

import re
from collections.abc import Iterable
from typing import Any

from shardtool._steps.chat.messages import ASSISTANT, REASONING, Message

# Changing the letter case, trimming, and writing as JSON all leave a slot as it is.
SLOT = re.compile(r"~\^(\d+)\^~")
# Templates look for these tags inside a message, and trim the space around them.
INNER_TAG = re.compile(r"(</?(?:think|tool_response)>)")
_TEXTS = ("content", *REASONING)


def slot(number: int) -> str:
    return f"~^{number}^~"


def _is_blank(content: Any) -> bool:
    return isinstance(content, str) and not content.strip()


class Outline:
    def __init__(self, messages: Iterable[Message], keeps_texts: bool) -> None:
        """With `keeps_texts`, each text stays, between two empty slots.

        That is for a template that changes a text, as by writing it as JSON.
        """
        self._keeps_texts = keeps_texts
        self.texts: list[str] = []  # Each slot stands for one of these.
        self.owners: list[int] = []  # Each slot lies in the message with this index.
        self.names: set[int] = set()  # These slots hold the name of a tool that is called.
        self.messages = []
        for index, message in enumerate(messages):
            self.messages.append(self._outlined(message))
            self.owners += [index] * (len(self.texts) - len(self.owners))

    def _outlined(self, message: Message) -> Message:
        found = dict(message)
        for key in _TEXTS:
            if key in found:
                found[key] = self._value(found[key])
        calls = found.get("tool_calls")
        if calls and isinstance(calls, list):
            found["tool_calls"] = list(map(self._call, calls))
        elif found["role"] == ASSISTANT and _is_blank(blank := found.get("content")):
            # Even a blank answer needs a slot. A template either keeps its space, or trims it all.
            found["content"] = self._slot("" if self._keeps_texts else str(blank))
        return found

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            if ">" not in value:
                return self._text(value)
            pieces = INNER_TAG.split(value)
            pieces[::2] = map(self._text, pieces[::2])
            return "".join(pieces)
        if isinstance(value, list):
            return list(map(self._value, value))
        if isinstance(value, dict) and isinstance(value.get("text"), str):
            return value | {"text": self._value(value["text"])}
        return value

    def _call(self, call: Any) -> Any:
        if isinstance(call, dict) and "function" in call:
            return call | {"function": self._call(call["function"])}
        if isinstance(call, dict) and isinstance(call.get("name"), str):
            self.names.add(len(self.texts))
            return call | {"name": self._slot(call["name"])}
        return call

    def _text(self, text: str) -> str:
        """The space around it stays, for the template to trim or not."""
        if not (core := text.strip()):
            return text
        marked = self._slot("") + core + self._slot("") if self._keeps_texts else self._slot(core)
        return marked if len(core) == len(text) else text.replace(core, marked, 1)

    def _slot(self, text: str) -> str:
        self.texts.append(text)
        return slot(len(self.texts) - 1)
