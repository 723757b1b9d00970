"""Which loose files make one table."""

import re

from shardtool._core.classes import frozen
from shardtool._core.storage import Place
from shardtool._diagnose.files import Described


@frozen
class _Traits:
    format: str
    folder: Place  # above any partitions
    words: tuple[str, ...]  # of its path, but for those with digits, which tell parts apart
    columns: frozenset[str]

    @classmethod
    def of(cls, described: Described) -> "_Traits":
        folder = described.file.place.parent
        while "=" in folder.name:
            folder = folder.parent
        path = f"{folder.path}/{described.file.place.name.partition('.')[0]}"
        words = re.findall(r"[^\W\d_]+", re.sub(r"\b[0-9a-f]*\d[0-9a-f]*\b", "", path))
        columns = described.schema.names if described.schema is not None else ()
        return cls(described.file.format, folder, tuple(words), frozenset(columns))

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
    return [members for _, members in found]


def common_folder(files: list[Described]) -> Place:
    folder = files[0].file.place.parent
    while folder != folder.parent and not all(folder.holds(each.file.place) for each in files):
        folder = folder.parent
    return folder
