"""A step's one spelling: its name, its main argument, and then its settings as key=value."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any

from shardtool._core.errors import UsageError
from shardtool._core.names import unknown
from shardtool._options.declare import Option, fields_of

_SETTING = re.compile(r"(\w+)=(.*)", re.DOTALL)
# A column's name may hold an equals sign, which is spelled with a backslash. It is set aside as a
# character that no name holds while the words are taken apart.
_ESCAPED, _SET_ASIDE = "\\=", "\0"


@cache
def settings_of(kind: Any) -> dict[str, Option]:
    """By field. Messages call the first by the step's name, and the others by their keys too."""
    return {
        name: replace(each, flag=f"{kind.name} {each.keyword}=" if number else kind.name)
        for number, (name, each) in enumerate(fields_of(kind).items())
    }


def usage(kind: Any) -> str:
    words = [kind.name]
    for number, each in enumerate(settings_of(kind).values()):
        word = f"{each.keyword}={each.metavar}" if number else str(each.metavar)
        words.append(word if each.is_required else f"[{word}]")
    return " ".join(words)


def built(kind: Any, text: str) -> Any:
    """A step of this kind, from all that follows its name. Raises UsageError."""
    settings, values = settings_of(kind), {}
    if kind.takes_expression:
        given = {next(iter(settings)): [text]} if text else {}
    else:
        given = _by_field(kind, text)
    for name, declared in settings.items():
        words = given.get(name, [])
        if not words and declared.is_required:
            raise UsageError(f"{kind.name} needs {declared.metavar}, as in: {kind.example}")
        if len(words) > 1 and declared.takes != list[str]:
            raise UsageError(f"{declared.flag} takes one value. Put quotes around one with spaces.")
        if words:
            value = declared.value_of(words if declared.takes == list[str] else words[0])
            values[name] = _replaced(value, _SET_ASIDE, "=")
    return kind(**values)


def _by_field(kind: Any, text: str) -> dict[str, list[str]]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UsageError(f"{kind.name}: {str(error).lower()}.") from None
    settings, found = settings_of(kind), dict[str, list[str]]()
    if words and not settings:
        raise UsageError(f"{kind.name} takes no argument and no setting.")
    main, *others = settings or [""]
    by_key = {settings[name].keyword: name for name in others}
    for number, word in enumerate(words):
        setting = _SETTING.fullmatch(word)
        may_be_setting = number > 0 or not settings[main].is_required
        if setting and may_be_setting and setting[1] in by_key:
            found.setdefault(by_key[setting[1]], []).append(setting[2])
        elif setting and may_be_setting and not _is_pair(settings[main], word):
            raise unknown(setting[1], list(by_key), kind.name, "setting")
        else:
            found.setdefault(main, []).append(word.replace(_ESCAPED, _SET_ASIDE))
    return found


def _is_pair(main: Option, word: str) -> bool:
    """In `split train=0.9 test=0.1 bye=user`, the last word can only be a mistyped setting."""
    if "=PART" in str(main.metavar):
        return bool(re.match(r"\w+=[\d.]", word))
    return "=" in str(main.metavar)


def _replaced(value: Any, old: str, new: str) -> Any:
    if isinstance(value, tuple):
        return tuple(_replaced(each, old, new) for each in value)
    return value.replace(old, new) if isinstance(value, str) else value


def spelled(step: Any) -> str:
    words = [step.name]
    for number, (name, declared) in enumerate(settings_of(step.__class__).items()):
        if (value := getattr(step, name)) == declared.default:
            continue
        if step.takes_expression:
            words += _words(value)
        elif number:
            words += [f"{declared.keyword}={_quoted(word)}" for word in _words(value)]
        else:
            words += map(_quoted, _words(_replaced(value, "=", _ESCAPED), declared))
    return " ".join(words)


def _words(value: Any, declared: Option | None = None) -> Iterator[str]:
    if not isinstance(value, tuple):
        yield str(value).lower() if isinstance(value, bool) else str(value)
    elif isinstance(value[0], tuple):
        is_one_word = declared and str(declared.metavar).endswith(",...")
        pairs = [f"{key}={inner}" for key, inner in value]
        yield from [",".join(pairs)] if is_one_word else pairs
    else:
        yield from in_lists(value)


def in_lists(names: tuple[str, ...] | list[str]) -> Iterator[str]:
    """Names joined by commas. One that holds a comma stands alone, where its name wins."""
    for has_comma, run in groupby(names, lambda name: "," in name):
        own = list(run)
        yield from own if has_comma else [",".join(own)]


def _quoted(word: str) -> str:
    """No shell expands a step's words, so patterns need no quotes."""
    return shlex.quote(word) if re.search(r"^$|[\s'\"\\]", word) else word
