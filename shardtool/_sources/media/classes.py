"""Which folders are splits, and which are classes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np

from shardtool._core.classes import frozen
from shardtool._core.words import listed
from shardtool._sources.discovery.folder_names import (
    BESIDE_SPLITS,
    is_no_class,
    is_numbered_part,
    says_nothing,
)
from shardtool._sources.splits import are_splits, of_folder, of_folders_together

Chain = tuple[str, ...]


@frozen
class Layout:
    """For each folder: its split, and the other names on the way to it. None if it has no file."""

    splits: list[str]
    chains: list[Chain | None]

    @classmethod
    def of(cls, folders: list[str], has_files: np.ndarray, known: Chain) -> "Layout":
        """`known` are the classes of an earlier run."""
        paths = [
            tuple(name for name in folder.split("/") if name and not is_numbered_part(name))
            for folder in folders
        ]
        below: dict[Chain, set[str]] = defaultdict(set)
        for path in compress(paths, has_files):
            for depth, name in enumerate(path):
                below[path[:depth]].add(name)
        levels = {above: found for above in below if (found := _splits_in(above, below, known))}
        splits, chains = [], []
        for path, is_used in zip(paths, has_files, strict=True):
            split, chain = "", path
            # Below a split, train is a class. But dev/train and dev/test are two splits.
            for at in (at for at in range(len(path)) if path[:at] in levels):
                own = levels[path[:at]]
                if not split or len(set(own.values())) > 1:
                    split, chain = own.get(path[at], ""), path[:at] + path[at + 1 :]
                if len(own) > 1:
                    break
            splits.append(split)
            chains.append(chain if is_used else None)
        return cls(splits, chains)


def _splits_in(above: Chain, below: dict[Chain, set[str]], known: Chain) -> dict[str, str]:
    """The split of each folder inside this one, or nothing if they are not splits."""
    names = below[above]
    found = of_folders_together(names)
    inner = [len(below.get((*above, name), ())) for name in found]
    if not found or (len(found) == 1 and not inner[0] and set(found) <= set(known)):
        return {}
    count = len(found) + sum(bool(BESIDE_SPLITS.fullmatch(name)) for name in names - set(found))
    is_sure = len(set(found.values())) > 1 or min(inner) > 1
    if 2 * count > len(names) or (is_sure and 2 * count == len(names)):
        return {name: found.get(name, name) for name in names}
    return {}


@frozen
class Classes:
    names: Chain
    of_folders: list[np.ndarray]  # For each input, the index of each folder's class, or -1.
    doubt: str = ""  # Why these may not be the classes.


def classes_of(layouts: list[Layout], roots: list[str], known: Chain) -> Classes:
    """The classes are the first folders that differ, in each split of each input.

    Where the inputs hold no such level, they may be the class folders themselves. Classes that
    are `known` from an earlier run keep their indices.
    """
    parts: dict[tuple[int, str], set[Chain]] = defaultdict(set)
    for number, layout in enumerate(layouts):
        for split, chain in zip(layout.splits, layout.chains, strict=True):
            if chain is not None:
                parts[number, split].add(chain)
    named, doubt = _named(parts, known)
    found = {name for own in named.values() for name in own.values()}
    if len(found) < 2 and found.isdisjoint(known):
        by_root = _classes_among(set(roots))
        if len(by_root) > 1 or not by_root.isdisjoint(known):
            found = by_root
            named = {part: dict.fromkeys(chains, roots[part[0]]) for part, chains in parts.items()}
        elif not known:
            found, named = set(), {}
    names = (*known, *_in_order(found.difference(known)))
    index = {name: number for number, name in enumerate(names)}
    labels = [
        [
            index.get(named.get((number, split), {}).get(chain or (), ""), -1)
            for split, chain in zip(layout.splits, layout.chains, strict=True)
        ]
        for number, layout in enumerate(layouts)
    ]
    if found.difference(known):
        doubt = _doubt_about(names, known) or doubt
    return Classes(names, [np.array(each, np.int64) for each in labels], doubt)


def _classes_among(roots: set[str]) -> set[str]:
    if are_splits(roots):
        return set()
    return {root for root in roots if root and not (is_no_class(root) or is_numbered_part(root))}


def _in_order(names: set[str]) -> list[str]:
    are_numbers = all(re.fullmatch(r"-?[0-9]+", name) for name in names)
    return sorted(sorted(names), key=int) if are_numbers else sorted(names)


def _levels(chains: Iterable[Chain]) -> list[set[str]]:
    levels: dict[int, set[str]] = defaultdict(set)
    for chain in chains:
        for depth, name in enumerate(chain):
            levels[depth].add(name)
    return list(levels.values())


def _named(
    parts: dict[tuple[int, str], set[Chain]], known: Chain
) -> tuple[dict[tuple[int, str], dict[Chain, str]], str]:
    """For each part, the class of each chain that has one. The parts with most classes lead."""
    levels = {part: _levels(chains) for part, chains in parts.items()}
    forks = {
        part: next((depth for depth, names in enumerate(own) if len(names) > 1), None)
        for part, own in levels.items()
    }

    def width(part: tuple[int, str]) -> tuple[bool, int]:
        fork = forks[part]
        return (
            (False, 0) if fork is None else (part[1].startswith("train"), len(levels[part][fork]))
        )

    classes, named, doubt = set(known), {}, ""
    # A name that all the parts have, each as their only one, is that of the download.
    common = set.intersection(*(set().union(*own) for own in levels.values())) if parts else set()
    common = common if len(parts) > 1 else set()
    for part in sorted(parts, key=width, reverse=True):
        own, fork = levels[part], forks[part]
        shared = [depth for depth, names in enumerate(own) if not names.isdisjoint(classes)]
        if fork is not None and (fork in shared or not shared):
            depth = fork
            doubt = doubt or ("" if shared else _two_levels(parts[part], fork))
        elif shared:
            depth = shared[-1]
        else:
            telling = [
                depth
                for depth, (name,) in enumerate(own)
                if not (says_nothing(name) or name in common)
            ]
            if not telling:
                continue
            depth = telling[-1]
        named[part] = {chain: chain[depth] for chain in parts[part] if len(chain) > depth}
        classes.update(named[part].values())
    return named, doubt


def _two_levels(chains: set[Chain], fork: int) -> str:
    """In 2023/cat and 2024/cat, either level may be the classes."""
    inner: dict[str, set[str]] = defaultdict(set)
    for chain in chains:
        if len(chain) > fork:
            names = chain[fork + 1 : fork + 2]
            inner[chain[fork]].update(name for name in names if not says_nothing(name))
    shared = set.intersection(*inner.values())
    if len(shared) < 2 or 2 * len(shared) <= len(set.union(*inner.values())):
        return ""
    return (
        f"the folders {listed(sorted(inner), 3)} each hold {listed(sorted(shared), 3)}, so either "
        "may be the classes. For the inner ones, name the outer folders as inputs"
    )


def _doubt_about(names: Sequence[str], known: Chain) -> str:
    new = names[len(known) :]
    odd = [name for name in new if is_no_class(name)]
    if len(names) < 10 and (odd or all(map(of_folder, names))):
        return (
            f"the classes would be {listed(names, 5)}, which do not look like classes. Name only "
            "the folder that holds the class folders"
        )
    spellings = defaultdict(list)
    for name in names:
        spellings[re.sub(r"[-_ ]", "", name.casefold())].append(name)
    twins = [
        own for own in spellings.values() if len(own) > 1 and len(own[0]) > 2 and own[-1] in new
    ]
    if twins:
        return f"the folders {listed(twins[0])} would be different classes. Give them one name"
    return ""
