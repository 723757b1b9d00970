"""The Spec: every option that may change the output's bytes."""

import codecs
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from shardtool._core.errors import UsageError
from shardtool._core.names import unknown
from shardtool._core.words import MB

INPUT_FORMATS = ("csv", "parquet", "hdf5", "jsonl", "text", "tfrecord", "webdataset")
_DELIMITER = r"[\x01-\t\x0e-!#-~]|[\t !#-/:-@\[\]-`{-~]{2,4}|whitespace"
DEFAULT_SHARD_SIZE = 256 * MB

Names = str | Iterable[str] | None
Pairs = str | Iterable[str] | Mapping[str, object] | None


@dataclass(frozen=True)
class Reading:
    """How to read inputs, where detection is not enough."""

    input_format: str | None = None
    delimiter: str | None = None
    quote: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    skip_rows: int | None = None
    header: bool | None = None
    null_values: tuple[str, ...] | None = None
    skip_bad_rows: bool = False
    hdf5_group: str | None = None
    hdf5_unpack: bool = False

    def __post_init__(self) -> None:
        check_choice(self.input_format, INPUT_FORMATS, "--input-format")
        check_choice(self.quote, ('"', "'", "none"), "--quote")
        check_choice(self.decimal, (".", ","), "--decimal")
        check_choice(self.date_order, ("dmy", "mdy"), "--date-order")
        check_least(self.skip_rows, 0, "--skip-rows")
        if self.delimiter is not None and not re.fullmatch(_DELIMITER, self.delimiter):
            raise UsageError(
                "--delimiter takes one ASCII character, up to four marks such as '::', 'tab' or "
                f"'whitespace', not {self.delimiter!r}."
            )
        try:
            b" ".decode(codecs.lookup(self.encoding or "utf-8").name, "ignore")
        except LookupError:
            raise UsageError(
                f"--encoding: {self.encoding!r} is not known. Try utf-8, cp1252 or shift_jis."
            ) from None


@dataclass(frozen=True)
class Columns:
    """Which columns come out, under which names and types."""

    keep: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    rename: tuple[tuple[str, str], ...] = ()
    cast: tuple[tuple[str, str], ...] = ()
    pinned: str | None = None  # the JSON text of --schema


@dataclass(frozen=True)
class Order:
    """How rows are split and ordered."""

    shuffle: bool = False
    seed: int = 0
    group_by: tuple[str, ...] = ()
    sort_by: tuple[str, ...] = ()
    splits: tuple[tuple[str, float], ...] = ()
    split_key: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_least(self.seed, 0, "--seed")
        if self.split_key and not self.splits:
            raise UsageError("--split-key needs --split, such as --split train=0.9,test=0.1.")
        names = [name for name, _ in self.splits]
        for name, fraction in self.splits:
            if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", name, re.ASCII):
                raise UsageError(
                    f"--split: {name!r} cannot name files. Use letters, digits, '-' and '_'."
                )
            if not 0 <= fraction <= 1:
                raise UsageError(f"--split: {name}={fraction} is not a fraction from 0 to 1.")
        if len({name.lower() for name in names}) < len(names):
            raise UsageError("--split names a split twice.")
        total = sum(fraction for _, fraction in self.splits)
        if self.splits and abs(total - 1) > 1e-6:
            raise UsageError(f"--split: the fractions add up to {total:g}; they must add up to 1.")

    @property
    def moves_rows(self) -> bool:
        return bool(self.shuffle or self.group_by or self.sort_by or self.splits)


@dataclass(frozen=True)
class Sharding:
    """Where one shard ends and the next begins. At most one field is set."""

    count: int | None = None
    rows: int | None = None
    size: int | None = None

    def __post_init__(self) -> None:
        check_least(self.count, 1, "--num-shards")
        check_least(self.rows, 1, "--shard-rows")
        flags = {"--num-shards": self.count, "--shard-rows": self.rows, "--shard-size": self.size}
        given = [flag for flag, value in flags.items() if value is not None]
        if len(given) > 1:
            raise UsageError(f"{' and '.join(given)} exclude each other. Keep one.")


@dataclass(frozen=True)
class Encoding:
    """How rows become bytes. Each format checks the fields that it takes."""

    format: str = "parquet"
    compression: str | None = None
    compression_level: int | None = None
    lossless: bool = False
    key: str | None = None
    members: tuple[tuple[str, str], ...] = ()
    row_group_rows: int | None = None
    row_group_bytes: int | None = None


@dataclass(frozen=True)
class Spec:
    reading: Reading = field(default_factory=Reading)
    columns: Columns = field(default_factory=Columns)
    order: Order = field(default_factory=Order)
    sharding: Sharding = field(default_factory=Sharding)
    encoding: Encoding = field(default_factory=Encoding)
    limit: int | None = None
    stats: bool = False

    def __post_init__(self) -> None:
        check_least(self.limit, 0, "--limit")


def check_choice(value: str | None, choices: Iterable[str], flag: str) -> None:
    if value is not None and value not in choices:
        raise unknown(str(value), list(choices), flag, "choice")


def check_least(value: int | None, least: int, flag: str) -> None:
    if value is not None and (not hasattr(value, "__index__") or value < least):
        raise UsageError(f"{flag} takes a whole number of {least} or more, not {value!r}.")


def as_names(given: Names) -> tuple[str, ...]:
    if given is None:
        return ()
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    return (str(given),) if is_one else tuple(map(str, given))


def as_pairs(given: Pairs, flag: str, shape: str) -> tuple[tuple[str, str], ...]:
    """Pairs from a mapping, or from texts such as `a,b=int8,c=decimal(9,2)`."""
    if isinstance(given, Mapping):
        return tuple((str(key), str(value)) for key, value in given.items())
    pairs = []
    for text in as_names(given):
        rest = text
        while True:
            key, equals, rest = rest.partition("=")
            end = _value_end(rest)
            if not equals or not rest[:end].strip():
                raise UsageError(f"{flag} takes {shape}, not {text!r}.")
            pairs.append((key, rest[:end].strip()))
            if not (rest := rest[end + 1 :].lstrip()):
                break
    return tuple(pairs)


def _value_end(text: str) -> int:
    """The first comma outside brackets that another pair follows."""
    depth = 0
    for position, character in enumerate(text):
        depth += (character in "(<[") - (character in ")>]")
        if character == "," and depth == 0 and "=" in text[position:]:
            return position
    return len(text)
