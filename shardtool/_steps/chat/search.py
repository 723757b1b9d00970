"""Finding the assistant's turns in what a template makes of an outline."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from shardtool._steps.chat.messages import ASSISTANT, BadConversation, Message, Tools
from shardtool._steps.chat.outline import INNER_TAG, SLOT, Outline, slot
from shardtool._steps.chat.template import CLOSING, OPENING, Template

Span = tuple[int, int]

_OPENS_REASONING = re.compile(r"(?i)\s*[<\[][^<>]*(think|thought|reason|channel)")


def any_of(tokens: Iterable[str]) -> str:
    """A pattern that prefers the longest, as a tokenizer does, and that nothing else matches."""
    return "|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)"


class Dialect:
    """A template, with the special tokens by which it opens and closes messages."""

    def __init__(self, source: str, named: Mapping[str, str], special: Iterable[str]) -> None:
        self.template = Template(source, named)
        self.bracketing = Template(source, named, brackets=True) if self.template.has_tag else None
        self.end_token = named.get("eos_token")
        control = any_of(token for token in special if not INNER_TAG.fullmatch(token))
        self.control, self.controls = re.compile(control), re.compile(f"(?:{control})+")
        # Two texts are compared in these units, so that they never part inside a token or a word.
        self.unit = re.compile(rf"{SLOT.pattern}|{control}|<[^<>\s~]*>|\w+|.", re.DOTALL)


class Search:
    """For the turns in the text of one outline.

    A template may render the start of a conversation differently once more turns follow. So no two
    texts are compared from their beginnings, but only from the last slot that both have.
    """

    def __init__(self, dialect: Dialect, outline: Outline, tools: Tools) -> None:
        self._dialect, self._outline, self._tools = dialect, outline, tools
        self._messages, self.text = outline.messages, ""
        self._turns = [at for at, each in enumerate(self._messages) if each["role"] == ASSISTANT]
        self._spare_slot = slot(len(outline.texts))

    def spans(self) -> list[Span]:
        """Raises BadConversation where they cannot be told for sure."""
        bracketing = self._dialect.bracketing
        self.text = self._dialect.template.render(self._messages, self._tools)
        spans = self._tagged(bracketing) if bracketing else self._inferred()
        self._check(spans, is_tagged=bracketing is not None)
        return spans

    def _tagged(self, bracketing: Template) -> list[Span]:
        """Where the tag leaves out a turn's end token, that is added."""
        marked = bracketing.render(self._messages, self._tools)
        parts = re.split(f"{OPENING}(.*?){CLOSING}", marked, flags=re.DOTALL)
        if "".join(parts) != self.text:
            raise BadConversation("the template changes what its generation tag holds")
        spans, at = [], 0
        for before, inside in zip(parts[::2], parts[1::2], strict=False):
            start, at = at + len(before), at + len(before) + len(inside)
            spans.append((start, at))
        if all(self._ends_in_control(self.text[start:stop].rstrip()) for start, stop in spans):
            return spans
        with suppress(BadConversation):
            ends = [stop for _, stop in self._inferred()]
            limits = [start for start, _ in spans[1:]] + [len(self.text)]
            return [
                (start, next((end for end in ends if self._closes(stop, end, limit)), stop))
                for (start, stop), limit in zip(spans, limits, strict=True)
            ]
        return spans

    def _closes(self, stop: int, end: int, limit: int) -> bool:
        is_next = stop < end <= limit
        return is_next and bool(self._dialect.controls.fullmatch(self.text[stop:end].lstrip()))

    def _ends_in_control(self, text: str) -> bool:
        return any(found.end() == len(text) for found in self._dialect.control.finditer(text))

    def _inferred(self) -> list[Span]:
        spans = []
        for index in self._turns:
            start = self._start(index)
            spans.append((start, self._end(index, start)))
        return spans

    def _rendered(self, messages: list[Message], prompts: bool = False) -> str | None:
        """A template may refuse a part of a conversation that it takes whole."""
        with suppress(BadConversation):
            return self._dialect.template.render(messages, self._tools, prompts)
        return None

    def _shared(self, one: str, other: str) -> int:
        """The length of what both texts begin with."""
        length = 0
        for ours, theirs in zip(*map(self._dialect.unit.finditer, (one, other)), strict=False):
            if ours[0] != theirs[0]:
                break
            length = ours.end()
        return length

    def _aligned(self, head: str, text: str) -> tuple[int, str]:
        """How far `text` follows the end of `head`, and what is then left of `head`."""
        if text.startswith(head):
            return len(head), ""
        ours = theirs = 0
        for found in reversed(list(SLOT.finditer(head))):
            if found[0] in text and head.index(found[0]) == found.start():
                ours, theirs = found.start(), text.index(found[0])
                break
        length = self._shared(head[ours:], text[theirs:])
        return theirs + length, head[ours + length :]

    def _start(self, index: int) -> int:
        """A turn starts where the prompt for it ends."""
        earlier = self._messages[:index]
        prompt, plain = self._rendered(earlier, prompts=True), self._rendered(earlier)
        if prompt is not None and plain is not None:
            start, left = self._aligned(prompt, self.text)
            header = self._aligned(prompt, plain)[1]
            # A prompt may go on to open the reasoning, which this turn need not have.
            is_whole = not left.strip() or _OPENS_REASONING.match(left)
            if is_whole and header.removesuffix(left).strip():
                return start
        # Without a prompt, the turn starts where a plain answer would.
        answered = self._rendered([*earlier, {"role": ASSISTANT, "content": self._spare_slot}])
        head, has_answer, _ = (answered or "").partition(self._spare_slot)
        start, left = self._aligned(head, self.text)
        if not has_answer or not re.fullmatch(r"(\s|</?think>)*", left):
            raise BadConversation(f"the template gives message {index + 1} no clear start")
        return start

    def _end(self, index: int, start: int) -> int:
        """A turn ends with what follows it, whether or not the conversation goes on."""
        own = [found for found in self._slots(start) if self._owner(found) == index]
        if not own:
            raise BadConversation(f"the template leaves out message {index + 1}")
        # The result of a call may repeat the tool's name, so only a slot's first place counts.
        last = max({found[0]: found for found in reversed(own)}.values(), key=re.Match.start)
        tail, so_far = self.text[last.end() :], self._messages[: index + 1]
        is_final = len(so_far) == len(self._messages)
        follower = [{"role": "user", "content": self._spare_slot}] if is_final else []
        _, is_there, other = (self._rendered(so_far + follower) or "").partition(last[0])
        if not is_there and not is_final:
            raise BadConversation(f"the template gives message {index + 1} no clear end")
        other = other if is_there else tail
        has_calls = bool(self._messages[index].get("tool_calls"))
        return last.end() + self._closing(tail, other, tail if is_final else other, has_calls)

    def _closing(self, tail: str, other: str, ending: str, has_calls: bool) -> int:
        """How much of `tail`, the text after a turn's last slot, is still a part of the turn.

        Of `tail` and `other`, one goes on with more messages. `ending` is the one that does not.
        """
        dialect = self._dialect
        shared = tail[: self._shared(tail, other)].rstrip()
        if not has_calls and (first := dialect.control.search(shared)):
            # Several tokens may end a turn, but a template may also open the next one unasked.
            is_all = shared == ending.rstrip() and dialect.controls.fullmatch(shared, first.start())
            shared = shared if is_all else shared[: first.end()]
        if dialect.end_token and dialect.end_token in shared:
            find = shared.rindex if has_calls else shared.index
            return find(dialect.end_token) + len(dialect.end_token)
        if self._ends_in_control(shared):
            return len(shared)
        # The last turn may have another end token than the others, or be alone in having one.
        rest = tail[len(shared) :].lstrip()
        found = dialect.control.match(rest)
        is_swapped = dialect.control.fullmatch(ending[len(shared) :].strip())
        if not found:
            return len(shared)
        is_own = is_swapped and (ending is tail or self._closes_others(found[0]))
        if is_own or found[0] == dialect.end_token:
            return len(tail) - len(rest) + found.end()
        return len(shared)

    def _closes_others(self, token: str) -> bool:
        """Whether a token follows what the others say too, and so opens no message of theirs."""
        return any(
            self.text[found.end() :].lstrip().startswith(token)
            and self._messages[self._owner(found)]["role"] == "user"
            and self._owner(found) + 1 in self._turns
            for found in self._slots()
        )

    def _slots(self, start: int = 0) -> Iterator[re.Match[str]]:
        return SLOT.finditer(self.text, start)

    def _owner(self, found: re.Match[str]) -> int:
        if int(found[1]) >= len(self._outline.owners):
            raise BadConversation(f"it holds the text {found[0]}")
        return self._outline.owners[int(found[1])]

    def _check(self, spans: list[Span], is_tagged: bool) -> None:
        """The turns must hold all that the assistant says, and nothing that the others say.

        Only a `generation` tag may leave some of it out, as its author then chose that.
        """
        edges = [edge for span in spans for edge in span]
        if edges != sorted(edges):
            raise BadConversation("the template mixes them")
        shown, names = set(), self._outline.names
        for found in self._slots():
            index = self._owner(found)
            is_inside = any(start <= found.start() < stop for start, stop in spans)
            if is_inside and self._messages[index]["role"] != ASSISTANT:
                raise BadConversation(f"the template puts message {index + 1} inside one")
            if is_inside:
                shown.add(index)
            elif index in self._turns and not is_tagged and int(found[1]) not in names:
                raise BadConversation(f"the template puts message {index + 1} outside them")
        missing = [index for index in self._turns if index not in shown]
        if missing and not (is_tagged and shown):
            raise BadConversation(f"the template leaves out message {missing[0] + 1}")
