"""Telling the split that an input belongs to, from the names of its folders and its own."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from shardtool._core.errors import DataError
from shardtool._core.words import listed
from shardtool._options.splits import split_name_fault
from shardtool._sources.discovery.folder_names import SPLIT_WORDS
from shardtool._sources.discovery.names import ARCHIVE_ENDING
from shardtool._sources.files import InputFile
from shardtool._sources.reader import Scanned

_WORD = "|".join(sorted(SPLIT_WORDS, key=len, reverse=True))
# train2017 and test_set are train and test, but dev-clean is not dev-other.
_PLAIN = re.compile(rf"({_WORD})(?:\d+|[-_ ]?(?:set|split|data|files|images?|audio|videos?))?")
_VARIANT = re.compile(rf"(?:{_WORD})[-_][\w-]+", re.ASCII)
_TFDS = re.compile(r".+-([^-]+)\.tfrecord-\d+-of-\d+")
_HUGGING_FACE = re.compile(r"([\w.]+)-\d{5,}-of-\d{5,}\b.*")
_NO_SPLITS = ("part", "data", "shard")
_INSIDE = re.compile(rf"(?<![a-z])({_WORD})(?![a-z])")
_WAYS_OUT = "Use --merge-splits to read all inputs as one, or --split-input NAME=PATH for each."


def in_usual_order(names: Iterable[str]) -> list[str]:
    """Training first, then validation and test, and then any others."""
    ranks = {word: rank for rank, word in enumerate(SPLIT_WORDS)}
    return sorted(names, key=lambda name: (ranks.get(name.lower(), len(ranks)), name))


def of_folder(name: str) -> str | None:
    """For an HDF5 group too."""
    if name.startswith("split="):
        return name.removeprefix("split=")
    found = _PLAIN.fullmatch(name := name.lower())
    return found[1] if found else name if _VARIANT.fullmatch(name) else None


def of_folders_together(names: Iterable[str]) -> dict[str, str]:
    """The split of each folder that names one.

    A word inside a longer name counts only where another name differs from it in just that word.
    So seg_train and seg_test are splits, but bullet_train and freight_train are not.
    """
    found: dict[str, str] = {}
    alike: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name in names:
        if split := of_folder(name):
            found[name] = split
        elif len(parts := _INSIDE.split(name.lower())) == 3 and "=" not in name:
            before, word, after = parts
            alike[before, after][name] = word
    for words in alike.values():
        if len(set(words.values())) > 1:
            found |= words
    return found


def are_splits(names: set[str]) -> bool:
    """Beside bus and car, train is a class."""
    return len(of_folders_together(names)) > len(names) / 2


def of_folders(path: str) -> str | None:
    return next(filter(None, map(of_folder, path.split("/"))), None)


def _words_in(name: str) -> list[str]:
    return sorted(set(_INSIDE.findall(name.lower())))


def _of_file_name(name: str) -> str | None:
    if found := _TFDS.fullmatch(name):
        return found[1]
    words = _words_in(name)
    word = words[0] if len(words) == 1 else None
    if (found := _HUGGING_FACE.fullmatch(name)) and found[1] not in _NO_SPLITS:
        return of_folder(found[1]) or word or found[1]
    return word


def folder_above(file: InputFile) -> str:
    """The name of the folder or archive that holds it, and that was an input."""
    name = file.place.path.removesuffix(file.relative).rstrip("/").rpartition("/")[2]
    return ARCHIVE_ENDING.sub("", name)


def _recorded(section: Scanned) -> str | None:
    file = section.file
    return (file.shard and file.shard.split) or file.split


def _folders_of(file: InputFile) -> list[str]:
    """From the input that holds it downwards."""
    return [
        folder_above(file),
        *(ARCHIVE_ENDING.sub("", name) for name in file.relative.split("/")[:-1]),
    ]


def _told(section: Scanned, by_folder: Mapping[str, str], shared: int = 0) -> str | None:
    """A record comes before a folder's name, and that before a file's.

    The first `shared` folders of its path are passed over.
    """
    folders = [by_folder.get(name) for name in _folders_of(section.file)]
    folders[:shared] = [None] * shared
    own = _of_file_name(section.file.relative.rpartition("/")[2])
    return next(
        filter(None, [_recorded(section), section.split, *folders[1:], own, folders[0]]), None
    )


def tell_splits(sections: Sequence[Scanned], is_required: bool) -> None:
    """Set the split of each section. Unless splits are required, the inputs may have none."""
    paths = [_folders_of(section.file) for section in sections]
    by_folder = of_folders_together({name for path in paths for name in path})
    # A folder that holds all the inputs, as in dev/train.csv and dev/test.csv, tells none apart.
    shared = len(os.path.commonprefix(paths))  # noqa: RUF071 - these are lists of names
    apart = [_told(section, by_folder, shared) for section in sections]
    whole = [_told(section, by_folder) for section in sections]
    is_one_split = len(set(whole)) == 1 and (None in apart or len(set(apart)) == 1)
    if is_required:
        splits = whole if None in apart or is_one_split else apart
    elif any(map(_recorded, sections)) or (not is_one_split and _are_meant(sections, apart)):
        splits = apart
    else:
        splits = [None] * len(sections)
    if is_required or any(splits):
        _check(sections, splits, is_required)
    for section, split in zip(sections, splits, strict=True):
        section.split = split


def _are_meant(sections: Sequence[Scanned], splits: Sequence[str | None]) -> bool:
    """Any name may stand before -00000-of-00008, so such names alone make no splits."""
    return any(
        split and (of_folder(split) or "split=" in section.file.relative or section.split)
        for section, split in zip(sections, splits, strict=True)
    )


def _check(sections: Sequence[Scanned], splits: Sequence[str | None], is_required: bool) -> None:
    told = {split: section.file for section, split in zip(sections, splits, strict=True) if split}
    for section, split in zip(sections, splits, strict=True):
        if split is None and section.rows:
            raise _untold(section.file, told, is_required)
    for split, file in told.items():
        if fault := split_name_fault([split]):
            raise DataError(f"In {file.name}, the split {fault} {_WAYS_OUT}")


def _untold(file: InputFile, told: Mapping[str, InputFile], is_required: bool) -> DataError:
    name = f"a part of {file.name}" if file in told.values() else file.name
    problem = f"nothing says which split {name} is in"
    if len(words := _words_in(file.relative.rpartition("/")[2])) > 1:
        problem = f"{name} may be in {listed(words)}"
    if is_required:
        return DataError(
            f"--keep-splits: {problem}. Name its folder or the file after one, such as train or "
            "test, or use --split-input NAME=PATH."
        )
    split, other = next(iter(told.items()))
    return DataError(f"{other.name} has the split {split!r}, but {problem}. {_WAYS_OUT}")
