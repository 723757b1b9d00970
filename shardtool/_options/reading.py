"""The options for reading, which every command and `shardtool.open` take."""

import codecs
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.risks import RISKS
from shardtool._options import panels
from shardtool._options.declare import Option, flag, names, option, path
from shardtool._options.values import as_names, check_choice

WHITESPACE = "whitespace"  # As a delimiter, this means any run of spaces and tabs.
_DELIMITER = rf"[\x01-\t\x0e-!#-~]|[\t !#-/:-@\[\]-`{{-~]{{2,4}}|{WHITESPACE}"
_DELIMITER_NAMES = {
    "tab": "\t", r"\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " ",
    r"\s+": WHITESPACE,
}  # fmt: skip


def _delimiter(given: str, declared: Option) -> str:
    if not re.fullmatch(_DELIMITER, delimiter := _DELIMITER_NAMES.get(given, given)):
        raise UsageError(
            f"{declared.flag} takes one ASCII character, up to four marks such as '::', 'tab' or "
            f"'{WHITESPACE}', not {given!r}."
        )
    return delimiter


def _encoding(given: str, declared: Option) -> str:
    try:
        b" ".decode(codecs.lookup(given or "utf-8").name, "ignore")
    except LookupError:
        raise UsageError(
            f"{declared.flag}: {given!r} is not known. Try utf-8, cp1252 or shift_jis."
        ) from None
    return given


def _words(given: Any, declared: Option) -> tuple[str, ...]:
    return tuple(word for text in as_names(given) for word in text.split(","))


def _risks(given: Any, declared: Option) -> tuple[str, ...]:
    risks = sorted({word.strip() for word in _words(given, declared)})
    for risk in risks:
        check_choice(risk, RISKS, declared.flag)
    return tuple(risks)


@frozen
class Reading:
    """How to read inputs, where detection is not enough."""

    PANEL = panels.READING

    input_format: str | None = option("{input_formats}.", "NAME", may_vary=True)
    delimiter: str | None = option(
        "The separator, tab or whitespace.",
        "TEXT",
        parse=_delimiter,
        may_vary=True,
        panel=panels.TEXT,
    )
    quote: str | None = option(
        "The quote character, or none.",
        "CHAR",
        choices=('"', "'", "none"),
        may_vary=True,
        panel=panels.TEXT,
    )
    encoding: str | None = option(
        "Of text, such as shift_jis.", "NAME", parse=_encoding, may_vary=True, panel=panels.TEXT
    )
    decimal: str | None = option(
        "The decimal mark, . or ,", "CHAR", choices=(".", ","), may_vary=True, panel=panels.TEXT
    )
    date_order: str | None = option(
        "dmy or mdy, for 01/02/2024.",
        "ORDER",
        choices=("dmy", "mdy"),
        may_vary=True,
        panel=panels.TEXT,
    )
    skip_rows: int | None = option(
        "Lines above the header.", "N", least=0, may_vary=True, panel=panels.TEXT
    )
    header: bool | None = option(
        "Whether the first row has the names.", may_vary=True, panel=panels.TEXT
    )
    null_values: tuple[str, ...] | None = option(
        "What means null.", "A,B", parse=_words, panel=panels.TEXT
    )
    skip_bad_rows: bool = flag(
        "Drop and count rows that cannot be read or cast.", may_vary=True, panel=panels.BAD_ROWS
    )
    hdf5_group: str | None = option(
        "The group with the rows, or a pattern: `'data/demo_*'`.", "PATH", panel=panels.HDF5
    )
    hdf5_unpack: bool = flag("Give floats for integers with a fill value.", panel=panels.HDF5)
    zip: bool = flag("Put the files side by side, row with row.")
    hdf5_rows: str = option(
        "axis (default), or group: each group or file is one row.",
        "KIND",
        default="axis",
        choices=("axis", "group"),
        panel=panels.HDF5,
    )
    hdf5_attrs: tuple[str, ...] = option(
        "Attributes that become columns.", "NAMES", default=(), parse=_words, panel=panels.HDF5
    )
    source_column: str | None = option("Add a column with each row's file.", "NAME")
    embed: tuple[str, ...] = names("Replace paths by their files' bytes.")
    embed_root: str | None = path("Where those paths start, and must stay.", "DIR")
    max_bad_rows: int | None = option(
        "Skip bad rows, but fail past this many.",
        "N",
        least=0,
        may_vary=True,
        panel=panels.BAD_ROWS,
    )
    allow: tuple[str, ...] = option(
        "Go on with a job that was refused for this risk.",
        "KIND",
        default=(),
        parse=_risks,
        may_vary=True,
        panel=panels.BAD_ROWS,
    )

    def __post_init__(self) -> None:
        if self.max_bad_rows is not None:
            object.__setattr__(self, "skip_bad_rows", True)
        if self.zip and self.skip_bad_rows:
            raise UsageError("--skip-bad-rows would put the rows of --zip out of step.")
        if self.zip and self.source_column:
            raise UsageError("With --zip a row has several files, so --source-column has none.")
        if self.source_column == "":
            raise UsageError("--source-column takes the name for a new column.")
        if self.embed_root is not None and not self.embed:
            raise UsageError("--embed-root needs --embed, which names the column of paths.")


def _storage_options(given: Mapping[str, Any] | list[str], declared: Option) -> Mapping[str, Any]:
    if isinstance(given, Mapping):
        return given
    options: dict[str, Any] = {}
    for text in given:
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise UsageError("--storage-option takes KEY=VALUE, such as anon=true.")
        options[name] = value
        # A key or a password that is all digits must stay text.
        if not any(word in name for word in ("key", "secret", "token", "password", "profile")):
            with suppress(ValueError):
                options[name] = json.loads(value.lower() if value in ("True", "False") else value)
    return options


@frozen
class Access:
    """How to reach a store. This is no part of a job's identity, and may hold credentials."""

    PANEL = panels.READING

    storage_options: Mapping[str, Any] | None = option(
        "Passed to fsspec.",
        "KEY=VALUE",
        flag="--storage-option",
        takes=list[str],
        parse=_storage_options,
    )
