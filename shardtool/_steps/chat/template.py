"""A chat template, rendered as transformers renders it."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from shardtool._core.errors import UsageError
from shardtool._steps.chat.messages import BadConversation, Message, Tools

# Unicode keeps these two code points for a program's own use.
OPENING, CLOSING = "\ufdd0", "\ufdd1"
# A template that asks for the date always gets this one, which Llama 3's print without a clock.
_TODAY = datetime(2024, 7, 26)


class _Generation(Extension):
    """The tag with which a template marks the assistant's text."""

    tags = {"generation"}  # noqa: RUF012 - jinja2 declares it so.
    is_used, brackets = False, ("", "")

    def parse(self, parser: Parser) -> nodes.Node:
        self.is_used, line = True, next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_bracketed"), [], [], body, lineno=line)

    def _bracketed(self, caller: Any) -> str:
        return caller().join(self.brackets)


class _Sandbox(ImmutableSandboxedEnvironment):
    """Whether an attribute is safe depends on its name and its owner's type, so ask once."""

    _safe: ClassVar[set[tuple[type, str]]] = set()

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if (key := (type(obj), attr)) not in self._safe:
            if not super().is_safe_attribute(obj, attr, value):
                return False
            self._safe.add(key)
        return True


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _as_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """jinja2's own filter would escape the text for HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


class Template:
    def __init__(self, source: str, tokens: Mapping[str, str], brackets: bool = False) -> None:
        """With `brackets`, what the `generation` tag holds lies between OPENING and CLOSING."""
        sandbox = _Sandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
        )
        sandbox.filters["tojson"] = _as_json
        # These two would leave the bytes to chance.
        del sandbox.filters["random"], sandbox.globals["lipsum"]
        tag: Any = sandbox.extensions[_Generation.identifier]
        if brackets:
            tag.brackets = (OPENING, CLOSING)
        try:
            self._compiled = sandbox.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise UsageError(f"chat: line {error.lineno} of the template: {error}") from None
        self.has_tag: bool = tag.is_used
        functions = {"raise_exception": _refuse, "strftime_now": lambda how: _TODAY.strftime(how)}
        self._variables = {**sandbox.globals, **functions, **tokens, "documents": None}

    def render(self, messages: list[Message], tools: Tools, prompts: bool = False) -> str:
        """With `prompts`, the text ends in what asks the assistant to answer."""
        given = {"messages": messages, "tools": tools, "add_generation_prompt": prompts}
        context = self._compiled.new_context(self._variables | given, shared=True)
        try:
            return "".join(self._compiled.root_render_func(context))
        except MemoryError:
            raise
        except Exception as error:  # A template may fail in any way that Python can.
            reason = " ".join(str(error).split())[:200] or type(error).__name__
            raise BadConversation(f"the template fails on it ({reason})") from None
