"""The options for reading, which every command and `shardtool.open` take."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from shardtool._options.spec import Reading, as_names

READING_OPTIONS = tuple(field.name for field in fields(Reading))
_DELIMITERS = {
    "tab": "\t",
    r"\t": "\t",
    "comma": ",",
    "semicolon": ";",
    "pipe": "|",
    "space": " ",
    r"\s+": "whitespace",
}


def reading_from(options: Mapping[str, Any]) -> Reading:
    given = {name: options[name] for name in READING_OPTIONS if options.get(name) is not None}
    if options.get("no_header"):
        given["header"] = False
    if "delimiter" in given:
        given["delimiter"] = _DELIMITERS.get(given["delimiter"], given["delimiter"])
    if "null_values" in given:
        texts = as_names(given["null_values"])
        given["null_values"] = tuple(word for text in texts for word in text.split(","))
    return Reading(**given)
