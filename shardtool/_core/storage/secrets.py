"""Keeping credentials out of messages."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

_SENSITIVE = re.compile(r"key|secret|token|passw|credential|auth|sas|connection_string", re.I)
_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")

S3_VERSION = "?versionId="  # It is a part of an object's name, and no secret.

_IN_ONE_URL = r"(?:(?!://)[^\n])"
# A password may hold anything. But a port, behind a host with dots, starts no password.
_LOGIN = re.compile(
    rf"(?<=://)(?:(?!(?:localhost|[\w-]+(?:\.[\w-]+)+):\d+/)[^/\s:\[]*:{_IN_ONE_URL}*@|[^/\s?#]+@)"
)
# In an object store, ? is a pattern and # is a part of a name, unless a setting follows.
_QUERY = re.compile(
    rf"(\b(?:https?|s?ftp|webdav)://{_IN_ONE_URL}*?)[?#][^\s'\"]+"
    rf"|(://{_IN_ONE_URL}*?)(?!{re.escape(S3_VERSION)}[^\s'\"&#]*(?![^\s'\"]))"
    r"[?#][^\s'\"/]*=[^\s'\"]*",
    re.IGNORECASE,
)


def login_in(url: str) -> str:
    return found[0][:-1] if (found := _LOGIN.search(url)) else ""


def public_url(url: str) -> str:
    """Unlike a message, a URL ends where its query does, even if that has spaces."""
    url = _LOGIN.sub("", url)
    return url[: query.start()] + (query[1] or query[2]) if (query := _QUERY.search(url)) else url


def scrub(text: str, options: Mapping[str, Any], url: str = "") -> str:
    """Hide the logins and queries of URLs, and secrets of the options, the environment or `url`."""
    ending = _LOGIN.sub("", url).removeprefix(public_url(url))
    text = text.replace(ending, "") if len(ending) > 1 else text
    text = _QUERY.sub(r"\1\2", _LOGIN.sub("", text))
    password = login_in(url).rpartition(":")[2]
    for secret in (
        password,
        unquote(password),
        *_secrets(options, False),
        *map(os.environ.get, _VARIABLES),
    ):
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
