"""The names and fractions of splits."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from shardtool._core.errors import UsageError
from shardtool._core.words import brief, listed
from shardtool._options.declare import Option
from shardtool._options.values import as_pairs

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


def as_fractions(given: Any, declared: Option) -> tuple[tuple[str, float], ...]:
    shape = "names and fractions, such as train=0.9,test=0.1"
    try:
        splits = tuple(
            (n.strip(), float(part)) for n, part in as_pairs(given, declared.flag, shape)
        )
    except ValueError:
        raise UsageError(f"{declared.flag} takes {shape}, not {given!r}.") from None
    if fault := split_name_fault([name for name, _ in splits]):
        raise UsageError(f"{declared.flag}: {fault}")
    for name, fraction in splits:
        if not 0 <= fraction <= 1:
            raise UsageError(f"{declared.flag}: {name}={fraction} is not a fraction from 0 to 1.")
    total = sum(fraction for _, fraction in splits)
    if splits and abs(total - 1) > 1e-6:
        raise UsageError(
            f"{declared.flag}: the fractions add up to {total:g}; they must add up to 1."
        )
    return splits
