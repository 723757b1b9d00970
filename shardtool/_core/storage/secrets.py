"""Keeping credentials out of messages."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

_SENSITIVE = re.compile(r"key|secret|token|passw|credential|auth|sas|connection_string", re.I)
_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


def scrub(text: str, options: Mapping[str, Any]) -> str:
    """Hide the logins and queries of URLs, and any secret from the options or the environment."""
    text = re.sub(r"(?<=://)[^/\s@]+@", "", text)
    text = re.sub(r"(://[^\s?]*)\?[^\s'\"]*=[^\s'\"]*", r"\1", text)
    for secret in (*_secrets(options, False), *map(os.environ.get, _VARIABLES)):
        if secret and len(secret) > 3:
            # A test key such as "minio" may also be a part of an innocent path.
            text = re.sub(rf"(?<![\w/-]){re.escape(secret)}(?![\w-])", "***", text)
    return text


def is_secret(name: str, value: Any) -> bool:
    return any(_secrets({name: value}, False)) or scrub(str(value), {}) != str(value)


def _secrets(value: Any, sensitive: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _secrets(inner, sensitive or bool(_SENSITIVE.search(name)))
    elif sensitive:
        yield str(value)
