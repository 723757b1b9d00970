"""How rows are split and ordered."""

import re
from dataclasses import dataclass
from typing import Any

from shardtool._core.errors import UsageError
from shardtool._options.declare import Option, flag, names, option
from shardtool._options.values import as_pairs


def _splits(given: Any, declared: Option) -> tuple[tuple[str, float], ...]:
    shape = "names and fractions, such as train=0.9,test=0.1"
    try:
        splits = tuple((n.strip(), float(part)) for n, part in as_pairs(given, "--split", shape))
    except ValueError:
        raise UsageError(f"--split takes {shape}, not {given!r}.") from None
    for name, fraction in splits:
        if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", name, re.ASCII):
            raise UsageError(
                f"--split: {name!r} cannot name files. Use letters, digits, '-' and '_'."
            )
        if not 0 <= fraction <= 1:
            raise UsageError(f"--split: {name}={fraction} is not a fraction from 0 to 1.")
    if len({name.lower() for name, _ in splits}) < len(splits):
        raise UsageError("--split names a split twice.")
    total = sum(fraction for _, fraction in splits)
    if splits and abs(total - 1) > 1e-6:
        raise UsageError(f"--split: the fractions add up to {total:g}; they must add up to 1.")
    return splits


@dataclass(frozen=True)
class Order:
    PANEL = "Rows"

    shuffle: bool = flag("Shuffle across all shards.")
    seed: int = option("For the shuffle. Default: 0.", "N", default=0, least=0)
    group_by: tuple[str, ...] = names("Keep a key's rows together.")
    sort_by: tuple[str, ...] = names("Sort, within groups if any.")
    splits: tuple[tuple[str, float], ...] = option(
        "Such as train=0.9,test=0.1.", "NAME=PART", default=(), keyword="split", parse=_splits
    )
    split_key: tuple[str, ...] = names("What decides a row's split.")

    def __post_init__(self) -> None:
        if self.split_key and not self.splits:
            raise UsageError("--split-key needs --split, such as --split train=0.9,test=0.1.")

    @property
    def moves_rows(self) -> bool:
        return bool(self.shuffle or self.group_by or self.sort_by or self.splits)
