"""Options as the words of a command again, for the fixes that `inspect` prints."""

import json
import os
from collections.abc import Mapping
from typing import Any

from shardtool._core.storage.secrets import is_secret, public_url
from shardtool._sources.discovery.inputs import from_anywhere

_NOT_FLAGS = ("inputs", "output", "reading", "storage_options", "dry_run")
_PATHS = ("schema", "scratch")


def flags_for(options: Mapping[str, Any]) -> list[str]:
    """From the keywords of `shardtool.convert`. Credentials are left out."""
    words = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if name == "header" and value is False:
            words.append("--no-header")
        elif value is None or value is False or name in _NOT_FLAGS:
            continue
        elif value is True:
            words.append(flag)
        elif name in _PATHS:
            words += (
                [flag, public_url(from_anywhere(value))]
                if isinstance(value, str | os.PathLike)
                else []
            )
        elif isinstance(value, Mapping):
            words += [f"{flag}={key}={inner}" for key, inner in value.items()]
        else:
            words += [
                f"{flag}={each}" for each in (value if isinstance(value, list | tuple) else [value])
            ]
    for name, value in (options.get("storage_options") or {}).items():
        if not is_secret(name, value):
            words.append(
                f"--storage-option={name}={value if isinstance(value, str) else json.dumps(value)}"
            )
    return words


def command_for(inputs: list[str], options: Mapping[str, Any]) -> list[str]:
    """The arguments that repeat a conversion, but for its output."""
    return [*(public_url(from_anywhere(path)) for path in inputs), *flags_for(options)]
