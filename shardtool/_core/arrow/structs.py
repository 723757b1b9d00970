"""Structs as Python values."""

from typing import Any


def without_nulls(value: Any) -> Any:
    """A struct has the keys of all rows, and those that this row lacked are null."""
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value
