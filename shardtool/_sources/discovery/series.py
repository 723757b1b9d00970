"""Files named like train-00002-of-00008, whose names tell when one is lost or left over."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from shardtool._core.storage import Place
from shardtool._core.words import listed
from shardtool._sources.discovery.names import without_compression
from shardtool._sources.discovery.table_logs import children_if_allowed

# The Hugging Face Hub adds a hash after the total.
_NUMBERED = re.compile(r"(.*\D|)(\d+)-of-(\d+)((?:-[0-9a-f]{16})?)(.*)")
# By the start and end of a name, then by the total, and then by the number: the hashes.
_Series = dict[tuple[str, str], dict[str, dict[int, set[str]]]]


def faults_in_series(places: Iterable[Place]) -> Iterator[tuple[str, str]]:
    """Each risk with its problem. Naming some of the files that a folder holds is no gap."""
    folders = defaultdict(list)
    for place in places:
        folders[place.parent].append(place.name)
    for folder, names in folders.items():
        for (start, end), totals in _series(names).items():
            is_repeated = any(len(each) > 1 for own in totals.values() for each in own.values())
            if len(totals) > 1 or is_repeated:
                patterns = listed(f"{start}*-of-{total}*" for total in totals)
                yield (
                    "copies",
                    f"In {folder}, the files {patterns} are numbered as parts of different "
                    "wholes, so rows may come twice. Remove the older ones, or use a glob.",
                )
            for total, numbers in totals.items():
                if len(numbers) < int(total):
                    there = {*numbers, *_series(children_if_allowed(folder))[start, end][total]}
                    if len(there) < int(total):
                        yield (
                            "gaps",
                            f"{folder} holds only {len(there):,} of the files "
                            f"{start}*-of-{total}{end}, so rows are missing.",
                        )


def _series(names: Iterable[str]) -> _Series:
    found: _Series = defaultdict(lambda: defaultdict(lambda: defaultdict(set)))
    for parts in filter(None, map(_NUMBERED.fullmatch, map(without_compression, names))):
        start, number, total, digest, end = parts.groups()
        found[start, end][total][int(number)].add(digest)
    return found
