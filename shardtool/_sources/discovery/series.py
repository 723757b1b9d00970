"""Files named like train-00002-of-00008, whose names tell when one is lost or left over."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from shardtool._core.notices import Located, Notice
from shardtool._core.storage import Place
from shardtool._sources.discovery.table_logs import children_if_allowed

_NUMBERED = re.compile(r"(.*\D|)(\d+)-of-(\d+)((?:-[0-9a-f]{16})?)(.*)")  # the Hub adds a hash
_LOST = "the folder holds only {examples}, so rows may be missing"
_MIXED = "the files {names} are numbered as parts of different wholes, so rows may be doubled"


def gaps_in(places: Iterable[Place]) -> Iterator[Located]:
    """Naming some of the files that a folder holds is no gap."""
    folders = defaultdict(list)
    for place in places:
        folders[place.parent].append(place.name)
    for folder, names in folders.items():
        for (start, end), totals in _series(names).items():
            if len(totals) > 1:
                patterns = tuple(f"{start}*-of-{total}*" for total in totals)
                yield str(folder), Notice(_MIXED, patterns)
            for total, numbers in totals.items():
                if len(numbers) < int(total):
                    there = numbers | _series(children_if_allowed(folder))[start, end][total]
                    if len(there) < int(total):
                        example = f"{len(there):,} of the files {start}*-of-{total}{end}"
                        yield str(folder), Notice(_LOST, example=example)


def _series(names: Iterable[str]) -> dict[tuple[str, str], dict[str, set[str]]]:
    """By the start and end of a name, and then by the total, the numbers."""
    found: dict[tuple[str, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for parts in filter(None, map(_NUMBERED.fullmatch, names)):
        start, number, total, _, end = parts.groups()
        found[start, end][total].add(number)
    return found
