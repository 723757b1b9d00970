"""What `shardtool.open` was given, which is all that a dataset needs to open itself again."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shardtool._core.classes import frozen
from shardtool._core.storage.secrets import is_secret, public_url
from shardtool._options.declare import Given, parsed
from shardtool._options.reading import Access

# Any value under these names may be a credential, whatever it is called itself.
_PRIVATE = re.compile("header|cookie", re.IGNORECASE)


@frozen
class Address:
    paths: list[str]
    splits: tuple[str, ...]
    columns: tuple[str, ...]
    where: tuple[str, ...]
    max_memory: int | str | None
    scratch: str | None
    cache: tuple[int, str | None] | None  # This is the cache's size and its folder.
    options: Given
    lacks_secrets: bool = False  # If so, it had secrets before it was pickled.

    def without_secrets(self) -> "Address":
        given = dict(parsed(Access, self.options).storage_options or {})
        whole = replace(self, options={**self.options, "storage_options": given})
        options = {name: _public(value) for name, value in self.options.items()}
        options["storage_options"] = _public_options(given)
        public = replace(self, paths=_public(self.paths), options=options)
        return replace(public, lacks_secrets=self.lacks_secrets or public != whole)


def _public(value: Any) -> Any:
    """An s3:// URL holds no login, and its query only names a version."""
    if type(value) in (list, tuple):
        return type(value)(map(_public, value))
    is_url = isinstance(value, str) and "://" in value and not re.match("s3a?://", value)
    return public_url(value) if is_url else value


def _public_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The rest must stay: without its endpoint, a dataset would be sought in another store."""
    found = {}
    for name, value in options.items():
        if _PRIVATE.search(name) or is_secret(name, "any value"):
            continue
        found[name] = _public_options(value) if isinstance(value, Mapping) else _public(value)
    return found
