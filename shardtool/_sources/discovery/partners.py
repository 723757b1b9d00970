"""Files with one stem make one row: a caption beside its image, or a mask in a sibling folder."""

import numpy as np
import pyarrow as pa

from shardtool._core.arrow import arrays
from shardtool._core.arrow import compute as pc
from shardtool._core.classes import frozen
from shardtool._rows.order.hashing import combine, hash_bytes
from shardtool._sources.discovery.folder_names import SAMPLES, is_surely_partner, roles_of
from shardtool._sources.discovery.names import MEDIA_KINDS

TEXT, ARRAY, BYTES = "text", "array", "data"
_CAPTIONS = ("txt", "text", "caption", "transcript")
_TEXTS = (*_CAPTIONS, "json", "xml", "lab", "cls", "srt", "vtt", "csv", "tsv", "phn", "wrd")
# As in 17_mask.png. Each is the name of its column too.
_SUFFIXES = ("", "mask", "segmentation", "seg", "gt", "depth", "label")
_ENDING = rf"(?i)(\.({'|'.join(MEDIA_KINDS)}))?\.[^.]*$"


@frozen
class Partners:
    name: str  # This names the column.
    kind: str  # This is a kind of media, or else TEXT, ARRAY or BYTES.
    files: np.ndarray  # For each row, the number of a file, or -1.


def stem_columns(names: pa.Array) -> dict[str, np.ndarray]:
    """Hashes of the stem with and without a suffix such as _mask, and the number of that suffix."""
    stems = pc.replace_substring_regex(names, _ENDING, "")
    pattern = rf"(?i)[-_.](?P<suffix>{'|'.join(_SUFFIXES[1:])})$"
    found = pc.utf8_lower(pc.extract_regex(stems, pattern).flatten()[0])
    suffix = arrays.numbers(pc.index_in(found, pa.array(_SUFFIXES))).astype(np.int8)
    base = stem = hash_bytes(arrays.as_binary(stems))
    if suffix.any():
        base = hash_bytes(arrays.as_binary(pc.replace_substring_regex(stems, pattern, "")))
    return {"stem": stem, "base": base, "suffix": suffix}


def kind_of_ending(ending: str) -> str:
    others = TEXT if ending in _TEXTS else ARRAY if ending == "npy" else BYTES
    return MEDIA_KINDS.get(ending, others)


def _name_for(ending: str) -> str:
    if ending in _CAPTIONS:
        return TEXT
    return MEDIA_KINDS.get(ending) or (ARRAY if ending == "npy" else ending)


def _looked_up(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each key, the first place that it has among the others, or -1."""
    return arrays.numbers(pc.index_in(pa.array(keys), pa.array(among)).fill_null(-1))


class Pairing:
    """Sorts the files of a listing, which are known by their numbers, into rows and columns."""

    def __init__(self, table: pa.Table, folders: list[str], endings: list[str], kind: str) -> None:
        self._stem, self._base, self._suffix, self._folder, self._ending = (
            table[name].to_numpy() for name in ("stem", "base", "suffix", "folder", "ending")
        )
        self._paths, self._endings, self._kind = folders, endings, kind
        self._roles = roles_of(folders)
        # The folders that differ only in their roles have one number here.
        self._common = np.unique([rest for _, rest in self._roles], return_inverse=True)[1]
        self.folders = list(folders)  # Those that hold a row's files come to have one path.
        is_own = np.array([kind_of_ending(ending) == kind for ending in endings])[self._ending]
        groups = self._own_groups(np.flatnonzero(is_own))
        self._first = groups.pop(SAMPLES, np.zeros(0, int))
        self._accepted: list[tuple[str, str, np.ndarray]] = []
        self._sort_own(groups)
        self._sort_by_ending()
        for (name, own_kind), files in self._other_groups(np.flatnonzero(~is_own)).items():
            paired = len(np.unique((found := self._match(files, own_kind))[found >= 0]))
            if paired and (own_kind == TEXT or 2 * paired >= min(len(files), len(self._first))):
                self._accept(name, own_kind, files)
        self.rows, self.columns = self._arranged()

    def _own_groups(self, files: np.ndarray) -> dict[str, np.ndarray]:
        """By the role that the folder has, or else the end of the name."""
        names = list(dict.fromkeys([*_SUFFIXES, *(role for role, _ in self._roles)]))
        of_folder = np.array([names.index(role) for role, _ in self._roles])[self._folder[files]]
        numbers = np.where(of_folder > 0, of_folder, self._suffix[files])
        return {names[number]: files[numbers == number] for number in np.unique(numbers)}

    def _other_groups(self, files: np.ndarray) -> dict[tuple[str, str], np.ndarray]:
        """By the column that they would make, and its kind."""
        groups: dict[tuple[str, str], list[np.ndarray]] = {}
        has_rows = np.bincount(self._folder[self._first], minlength=len(self._paths)) > 0
        names = list(dict.fromkeys([SAMPLES, *(role for role, _ in self._roles)]))
        roles = np.where(has_rows, 0, [names.index(role) for role, _ in self._roles])
        codes = self._ending[files].astype(np.int64) * len(names) + roles[self._folder[files]]
        order = np.argsort(codes, kind="stable")
        found, starts = np.unique(codes[order], return_index=True)
        for code, own in zip(found.tolist(), np.split(files[order], starts[1:]), strict=False):
            ending, role = self._endings[code // len(names)], names[code % len(names)]
            if ending:
                key = role or _name_for(ending), kind_of_ending(ending)
                groups.setdefault(key, []).append(own)
        return {key: np.sort(np.concatenate(own)) for key, own in sorted(groups.items())}

    def _keys(self, files: np.ndarray, stems: np.ndarray, is_common: bool) -> np.ndarray:
        folders = self._common[self._folder[files]] if is_common else self._folder[files]
        return combine([folders.astype(np.uint64), stems[files]])

    def _match(self, files: np.ndarray, kind: str) -> np.ndarray:
        """For each row that has its first file, the partner among these files, or -1."""
        first, found = self._first, np.full(len(self._first), -1)

        def look(keys: np.ndarray, candidates: np.ndarray, among: np.ndarray) -> None:
            at = _looked_up(keys, among)
            is_new = (found < 0) & (at >= 0)
            found[is_new] = candidates[at[is_new]]

        for is_common in (False, True):
            keys = self._keys(first, self._stem, is_common)
            for stems in (self._stem, self._base) if self._suffix[files].any() else (self._stem,):
                look(keys, files, self._keys(files, stems, is_common))
        # A folder of its own may be laid out in another way, if the stems alone are enough.
        if (found < 0).all() and len(np.unique(self._stem[first])) == len(first):
            is_apart = np.bincount(self._folder[first], minlength=len(self._paths)) == 0
            if kind == self._kind:
                is_apart &= [any(map(is_surely_partner, path.split("/"))) for path in self._paths]
            apart = files[is_apart[self._folder[files]]]
            if len(np.unique(self._base[apart])) == len(apart):
                look(self._stem[first], apart, self._base[apart])
        return found

    def _sort_own(self, groups: dict[str, np.ndarray]) -> None:
        """Files of the rows' own kind are partners if half of them pair, and else rows."""
        rows = [self._first]
        for name, files in groups.items():
            paired = np.count_nonzero(self._match(files, self._kind) >= 0)
            if paired and 2 * paired >= min(len(files), len(self._first)):
                self._accept(name, self._kind, files)
            else:
                rows.append(files)
        self._first = np.sort(np.concatenate(rows))

    def _sort_by_ending(self) -> None:
        """Where most JPEGs have a PNG of the same name, the PNGs are a column of their own."""
        every = self._first
        numbers = np.unique(self._ending[every]).tolist()
        if len(numbers) != 2:
            return
        main, other = sorted(numbers, key=lambda n: (self._endings[n] == "png", self._endings[n]))
        first, files = (every[self._ending[every] == number] for number in (main, other))
        keys = [self._keys(each, self._stem, False) for each in (first, files)]
        paired = np.count_nonzero(_looked_up(*keys) >= 0)
        if paired > 1 and 2 * paired > max(len(first), len(files)):
            self._first = first
            self._accept(self._endings[other], self._kind, files)

    def _accept(self, name: str, kind: str, files: np.ndarray) -> None:
        self._accepted.append((name, kind, files))
        own, firsts = np.unique(self._folder[files]), np.unique(self._folder[self._first])
        if len(apart := np.setdiff1d(own, firsts)):
            for folder in [*apart, *(each for each in firsts if not self._roles[each][0])]:
                self.folders[folder] = self._roles[folder][1]

    def _arranged(self) -> tuple[np.ndarray, list[Partners]]:
        """The file that names each row, and the columns. Media without a partner get a row too."""
        first = self._first
        found = [first, *(self._match(files, kind) for _, kind, files in self._accepted)]
        rows = first
        for number, (_, kind, files) in enumerate(self._accepted, 1):
            if kind not in MEDIA_KINDS.values():
                continue
            alone = np.setdiff1d(files, found[number])
            # It may belong to a row that an earlier column has begun.
            keys = [self._keys(each, self._base, True) for each in (rows[len(first) :], alone)]
            at = _looked_up(*keys)
            found[number][len(first) :] = np.append(alone, -1)[at]
            alone = np.setdiff1d(alone, found[number])
            rows = np.concatenate([rows, alone])
            found = [
                np.concatenate([own, alone if at == number else np.full(len(alone), -1)])
                for at, own in enumerate(found)
            ]
        columns = [(self._kind, self._kind), *((name, kind) for name, kind, _ in self._accepted)]
        return rows, [Partners(*column, own) for column, own in zip(columns, found, strict=True)]
