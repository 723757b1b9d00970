"""Telling the split that an input belongs to, from the names of its folders and its own."""

import re
from collections.abc import Iterable

from shardtool._core.errors import DataError
from shardtool._core.words import listed
from shardtool._options.ordering import split_name_fault
from shardtool._sources.files import InputFile
from shardtool._sources.reader import Scanned

_WORDS = (
    "train", "training", "trainval", "val", "valid", "validation", "dev", "eval", "evaluation",
    "test", "testing", "holdout",
)  # fmt: skip
_WORD = "|".join(sorted(_WORDS, key=len, reverse=True))
# train2017 and test_set are train and test, but dev-clean is not dev-other.
_PLAIN = re.compile(rf"({_WORD})(?:\d+|[-_ ]?(?:set|split|data|files|images?|audio|videos?))?")
_VARIANT = re.compile(rf"(?:{_WORD})[-_][\w-]+", re.ASCII)
_TFDS = re.compile(r".+-([^-]+)\.tfrecord-\d+-of-\d+")
_HUGGING_FACE = re.compile(r"([\w.]+)-\d{5,}-of-\d{5,}\b.*")
_NO_SPLITS = ("part", "data", "shard")


def in_usual_order(names: Iterable[str]) -> list[str]:
    """Training first, then validation and test, and then any others."""
    ranks = {word: rank for rank, word in enumerate(_WORDS)}
    return sorted(names, key=lambda name: (ranks.get(name.lower(), len(ranks)), name))


def of_folder(name: str) -> str | None:
    """For an HDF5 group too."""
    if name.startswith("split="):
        return name.removeprefix("split=")
    found = _PLAIN.fullmatch(name := name.lower())
    return found[1] if found else name if _VARIANT.fullmatch(name) else None


def are_splits(names: set[str]) -> bool:
    """Beside bus and car, train is a class."""
    return sum(of_folder(name) is not None for name in names) > len(names) / 2


def of_folders(path: str) -> str | None:
    return next(filter(None, map(of_folder, path.split("/"))), None)


def _of_file_name(name: str, shown: str) -> str | None:
    if found := _TFDS.fullmatch(name):
        return found[1]
    words = sorted(set(re.findall(r"[a-z]+", name.lower())).intersection(_WORDS))
    if (found := _HUGGING_FACE.fullmatch(name)) and found[1] not in _NO_SPLITS:
        return of_folder(found[1]) or (words[0] if len(words) == 1 else found[1])
    if len(words) > 1:
        raise DataError(f"--keep-splits: {shown} may be in {listed(words)}. Use --split-input.")
    return words[0] if words else None


def folder_above(file: InputFile) -> str:
    """The name of the input that holds it."""
    return file.place.path.removesuffix(file.relative).rstrip("/").rpartition("/")[2]


def split_of(scanned: Scanned) -> str:
    """For --keep-splits. A record comes before a folder's name, and that before a file's."""
    file = scanned.file
    folders, _, name = file.relative.rpartition("/")
    found = (file.shard and file.shard.split) or file.split or scanned.split
    found = (
        found
        or of_folders(folders)
        or _of_file_name(name, file.name)
        or of_folder(folder_above(file))
    )
    if not found:
        raise DataError(
            f"--keep-splits: nothing says which split {file.name} is in. Name its folder or the "
            "file after one, such as train or test, or use --split-input NAME=PATH."
        )
    if fault := split_name_fault([found]):
        raise DataError(f"--keep-splits: in {file.name}, {fault}")
    return found
