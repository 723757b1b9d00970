"""Options as the words of a command again, for the fixes that `inspect` prints."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from shardtool._core.storage.paths import from_anywhere
from shardtool._core.storage.secrets import is_secret, public_url
from shardtool._options.declare import Given, Option, options_of, parsed
from shardtool._options.groups import FOR_CONVERTING
from shardtool._options.reading import Access
from shardtool._options.values import as_definitions


def flags_for(given: Given) -> list[str]:
    """Credentials are left out."""
    words: list[str] = []
    for keyword, declared in options_of(
        *(each for each in FOR_CONVERTING if each is not Access)
    ).items():
        if given.get(keyword) is not None:
            words += _words(declared, given[keyword])
    for name, value in (parsed(Access, given).storage_options or {}).items():
        if not is_secret(name, value):
            text = value if isinstance(value, str) else json.dumps(value)
            words.append(f"--storage-option={name}={text}")
    return words


def _words(declared: Option, value: Any) -> Iterator[str]:
    flag = declared.flag
    if declared.takes in (bool, bool | None):
        if bool(value) != declared.default:
            yield flag if value else f"--no-{flag[2:]}"
    elif declared.is_path and declared.takes == list[str]:
        for name, path in declared.value_of(value):
            # It may instead be a tokenizer's name.
            is_here = os.path.exists(path) or re.search(r"[*?\[]", path)
            yield f"{flag}={name}={public_url(from_anywhere(path) if is_here else path)}"
    elif declared.is_path:
        if isinstance(value, str | os.PathLike):
            yield from (flag, public_url(from_anywhere(value)))
    elif isinstance(value, Mapping):
        yield from (f"{flag}={key}={inner}" for key, inner in as_definitions(value, flag, ""))
    else:
        each = value if isinstance(value, list | tuple) else [value]
        yield from (f"{flag}={one}" for one in each)


def command_for(inputs: list[str], given: Given) -> list[str]:
    """The arguments that repeat a conversion, but for its output."""
    return [*(public_url(from_anywhere(path)) for path in inputs), *flags_for(given)]
