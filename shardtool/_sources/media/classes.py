"""Which folders are splits, and which are classes."""

from collections import defaultdict
from itertools import compress

import numpy as np

from shardtool._core.classes import frozen
from shardtool._sources.splits import are_splits, of_folder

Chain = tuple[str, ...]


@frozen
class Layout:
    """For each folder: its split, and the other names on the way to it. None if it has no file."""

    splits: list[str]
    chains: list[Chain | None]

    @classmethod
    def of(cls, folders: list[str], has_files: np.ndarray) -> "Layout":
        paths = [tuple(filter(None, folder.split("/"))) for folder in folders]
        siblings = defaultdict(set)
        for path in compress(paths, has_files):
            for depth, name in enumerate(path):
                siblings[path[:depth]].add(name)
        above_splits = {above for above, own in siblings.items() if are_splits(own)}
        splits, chains = [], []
        for path, is_used in zip(paths, has_files, strict=True):
            at = next(
                (depth for depth in range(len(path)) if path[:depth] in above_splits), len(path)
            )
            splits.append("".join(of_folder(name) or name for name in path[at : at + 1]))
            chains.append(path[:at] + path[at + 1 :] if is_used else None)
        return cls(splits, chains)


def classes_of(
    layouts: list[Layout], roots: list[str], known: Chain
) -> tuple[Chain, list[np.ndarray]]:
    """The sorted names at the first level where folders differ, and each folder's index or -1.

    Where the inputs hold no such level, they may be the class folders themselves. Classes that
    are `known` from an earlier run keep their indices.
    """
    chains = [layout.chains for layout in layouts]
    if not _level(chains, known)[1] and not any(map(of_folder, roots)):
        chains = [
            [None if c is None else (root,) for c in own]
            for own, root in zip(chains, roots, strict=True)
        ]
    depth, classes = _level(chains, known)
    index = {name: number for number, name in enumerate(classes)}
    labels = [
        [index.get(c[depth], -1) if c and len(c) > depth else -1 for c in own] for own in chains
    ]
    return classes, [np.array(each, np.int64) for each in labels]


def _level(chains: list[list[Chain | None]], known: Chain) -> tuple[int, Chain]:
    every = [chain for own in chains for chain in own if chain]
    depths = range(max(map(len, every), default=0))
    levels = [{chain[depth] for chain in every if len(chain) > depth} for depth in depths]
    found = [depth for depth in depths if not levels[depth].isdisjoint(known)]
    found += [depth for depth in depths if len(levels[depth]) > 1]
    found += depths[-1:] if known else []
    return (found[0], (*known, *sorted(levels[found[0]].difference(known)))) if found else (0, ())
