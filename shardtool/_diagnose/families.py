"""Which loose files make one table, and which split each is in."""

import re
from dataclasses import replace

from shardtool._core.classes import frozen
from shardtool._core.errors import DataError
from shardtool._core.storage import Place
from shardtool._diagnose.files import Described
from shardtool._sources.splits import of_folder, tell_splits


@frozen
class _Traits:
    format: str
    folder: Place  # It lies above any partitions.
    # These are the words of its path, without the splits and numbers that tell parts apart.
    words: tuple[str, ...]
    columns: frozenset[str]

    @classmethod
    def of(cls, described: Described) -> "_Traits":
        folder = described.file.place.parent
        while "=" in folder.name:
            folder = folder.parent
        path = f"{folder.path}/{described.file.place.name.partition('.')[0]}"
        words = re.findall(r"[^\W\d_]+", re.sub(r"\b[0-9a-f]*\d[0-9a-f]*\b", "", path))
        columns = described.schema.names if described.schema is not None else ()
        return cls(
            described.file.format,
            folder,
            tuple(word for word in words if not of_folder(word)),
            frozenset(columns),
        )

    def is_like(self, other: "_Traits") -> bool:
        """Any two tables may share a column such as `id`."""
        shared = len(self.columns & other.columns)
        if self.format != other.format or not shared:
            return False
        fewer, more = sorted([len(self.columns), len(other.columns)])
        is_near = self.folder == other.folder or shared == fewer
        return self.words == other.words or (is_near and 2 * shared > more)


def families(files: list[Described]) -> list[list[Described]]:
    found: list[tuple[dict[_Traits, None], list[Described]]] = []
    for each in files:
        traits = _Traits.of(each)
        alike = (f for f in found if traits in f[0] or any(map(traits.is_like, f[0])))
        if (family := next(alike, None)) is None:
            found.append(family := ({}, []))
        family[0][traits] = None
        family[1].append(each)
    return [family for _, members in found for family in _with_splits(members)]


def _with_splits(files: list[Described]) -> list[list[Described]]:
    """Beside train.csv and test.csv, files that name no split are a table of their own."""
    if (splits := _splits_of(files, is_required=False)) is not None:
        groups = [(files, splits)]
    else:
        named = [each for each in files if _splits_of([each], is_required=True)]
        known = set(map(id, named))
        others = [each for each in files if id(each) not in known]
        groups = [(own, _splits_of(own, is_required=False) or []) for own in (named, others) if own]
    for own, splits in groups:
        for each, split in zip(own, splits, strict=False):
            each.split = split
    return [own for own, _ in groups]


def _splits_of(files: list[Described], is_required: bool) -> list[str | None] | None:
    """The split of each file, as `convert` would tell it. None where it would refuse to guess."""
    sections = [list(map(replace, each.sections)) for each in files]
    try:
        tell_splits([section for own in sections for section in own], is_required)
    except DataError:
        return None
    found = [{section.split for section in own} for own in sections]
    return [splits.pop() if len(splits) == 1 else None for splits in found]


def common_folder(files: list[Described]) -> Place:
    folder = files[0].file.place.parent
    while folder != folder.parent and not all(folder.holds(each.file.place) for each in files):
        folder = folder.parent
    return folder
