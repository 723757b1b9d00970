"""How rows are split and ordered."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._core.words import brief, listed
from shardtool._options import panels
from shardtool._options.declare import Option, flag, names, option
from shardtool._options.values import as_definitions, as_pairs

MOST_SPLITS = 1000


def split_name_fault(names: Sequence[str]) -> str:
    """Why these cannot name files, or nothing."""
    for name in names:
        if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", name, re.ASCII):
            return f"{brief(name)} cannot name files. Use letters, digits, '-' and '_'."
    counts = Counter(name.lower() for name in names)
    if twins := [name for name in names if counts[name.lower()] > 1]:
        return f"it names a split twice, as {listed(twins)}."
    if len(names) > MOST_SPLITS:
        return f"it gives more splits than the limit of {MOST_SPLITS:,}."
    return ""


def _split_inputs(given: Any, declared: Option) -> tuple[tuple[str, str], ...]:
    found = as_definitions(given, declared.flag, "NAME=PATH")
    if fault := split_name_fault(list(dict(found))):
        raise UsageError(f"{declared.flag}: {fault}")
    return found


def _splits(given: Any, declared: Option) -> tuple[tuple[str, float], ...]:
    shape = "names and fractions, such as train=0.9,test=0.1"
    try:
        splits = tuple((n.strip(), float(part)) for n, part in as_pairs(given, "--split", shape))
    except ValueError:
        raise UsageError(f"--split takes {shape}, not {given!r}.") from None
    if fault := split_name_fault([name for name, _ in splits]):
        raise UsageError(f"--split: {fault}")
    for name, fraction in splits:
        if not 0 <= fraction <= 1:
            raise UsageError(f"--split: {name}={fraction} is not a fraction from 0 to 1.")
    total = sum(fraction for _, fraction in splits)
    if splits and abs(total - 1) > 1e-6:
        raise UsageError(f"--split: the fractions add up to {total:g}; they must add up to 1.")
    return splits


@frozen
class Order:
    PANEL = panels.SPLITS

    shuffle: bool = flag("Shuffle across all shards.", panel=panels.COMMON)
    seed: int = option(
        "For --shuffle and --sample. Default: 0.", "N", default=0, least=0, panel=panels.ROWS
    )
    group_by: tuple[str, ...] = names("Keep a key's rows together.", panel=panels.ROWS)
    sort_by: tuple[str, ...] = names(
        "Sort, within groups if any. COL:desc descends.", panel=panels.ROWS
    )
    splits: tuple[tuple[str, float], ...] = option(
        "Such as train=0.9,test=0.1.",
        "NAME=PART",
        default=(),
        keyword="split",
        parse=_splits,
        panel=panels.COMMON,
    )
    split_key: tuple[str, ...] = names("What decides a row's split.")
    split_salt: str = option("Another hash, to split a split again.", "TEXT", default="")
    stratify: tuple[str, ...] = names("With --split: divide each class by the fractions.")
    split_by: str | None = option("A column or expression with the split's name.", "SQL")
    keep_splits: bool = flag("Keep the splits that the input has.")
    split_input: tuple[tuple[str, str], ...] = option(
        "An input, and its split.",
        "NAME=PATH",
        default=(),
        parse=_split_inputs,
        is_path=True,
        is_hashed=False,
    )

    def __post_init__(self) -> None:
        with_fractions = {
            "--split-key": self.split_key,
            "--split-salt": self.split_salt,
            "--stratify": self.stratify,
        }
        for name in filter(with_fractions.get, with_fractions) if not self.splits else ():
            raise UsageError(f"{name} needs --split, such as --split train=0.9,test=0.1.")
        ways = {
            "--split": self.splits,
            "--split-by": self.split_by is not None,
            "--keep-splits": self.keep_splits,
            "--split-input": self.split_input,
        }
        if len(given := list(filter(ways.get, ways))) > 1:
            raise UsageError(f"{' and '.join(given)} each decide the splits. Keep one.")
        if self.stratify and (self.split_key or self.group_by):
            other = "--split-key" if self.split_key else "--group-by"
            raise UsageError(
                f"--stratify deals out single rows, and {other} keeps a key's rows in one split. "
                "Keep one."
            )

    @property
    def splits_by_file(self) -> bool:
        return bool(self.keep_splits or self.split_input)

    @property
    def has_splits(self) -> bool:
        return bool(self.splits or self.split_by is not None or self.splits_by_file)

    @property
    def moves_rows(self) -> bool:
        splits_by_row = self.has_splits and not self.splits_by_file
        return bool(self.shuffle or self.group_by or self.sort_by or splits_by_row)
