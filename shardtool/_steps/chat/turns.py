"""Where the assistant's turns lie in the text of a conversation.

They are found in what the template makes of the conversation's outline. That counts as proof only
if the outline's text, with its slots filled, is the conversation's own text to the letter.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import pairwise

from shardtool._steps.chat.messages import BadConversation, Message, Tools
from shardtool._steps.chat.outline import SLOT, Outline
from shardtool._steps.chat.search import Dialect, Search, Span

# This is an outline's text, cut at the edges of the turns, as formats with a field for each slot.
Layout = list[str]

_KEPT_LAYOUTS = 2_000_000  # The layouts that are kept for reuse have so many characters in all.


def _laid_out(text: str, spans: Iterable[Span]) -> Layout:
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    parts = (text[start:stop] for start, stop in pairwise(edges))
    return [SLOT.sub(r"{\1}", part.replace("{", "{{").replace("}", "}}")) for part in parts]


class TurnFinder:
    def __init__(self, source: str, named: Mapping[str, str], special: Iterable[str]) -> None:
        self._dialect = Dialect(source, named, special)
        self.template = self._dialect.template
        self._layouts, self._kept = dict[str, Layout | str](), 0

    def parts(self, messages: list[Message], tools: Tools) -> list[str]:
        """The conversation's text, cut so that each odd part is one of the assistant's turns."""
        text, problem = self.template.render(messages, tools), ""
        for keeps_texts in (False, True):
            outline = Outline(messages, keeps_texts)
            layout = self._layout(outline, tools)
            if isinstance(layout, str):
                problem = problem or layout
                continue
            with suppress(IndexError):  # Something in the row may look like a slot.
                parts = [part.format(*outline.texts) for part in layout]
                if "".join(parts) == text:
                    return parts
        problem = problem or "the template rewrites what the messages say"
        raise BadConversation(f"the assistant's turns cannot be told for sure, as {problem}")

    def _layout(self, outline: Outline, tools: Tools) -> Layout | str:
        """Or why there is none. Most conversations share their outline with many others."""
        key = repr((outline.messages, tools))
        if (found := self._layouts.get(key)) is None:
            search = Search(self._dialect, outline, tools)
            try:
                spans = search.spans()
                found = _laid_out(search.text, spans)
            except BadConversation as error:
                found = str(error)
            self._kept += len(key) + len(search.text)
            if self._kept > _KEPT_LAYOUTS:
                self._layouts, self._kept = {}, 0
            self._layouts[key] = found
        return found
