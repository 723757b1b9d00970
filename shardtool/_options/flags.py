"""The flags that are a shorthand for steps. `_steps/planner/flags.py` turns them into a list."""

from collections.abc import Mapping
from typing import Any

from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._options import panels
from shardtool._options.declare import Option, definitions, flag, names, option, pairs, path
from shardtool._options.splits import as_fractions
from shardtool._options.values import as_fraction, as_names, as_pairs


def _casts(given: Any, declared: Option) -> tuple[tuple[str, str], ...]:
    if isinstance(given, Mapping):
        import pyarrow as pa

        from shardtool._core.arrow.typetext import format_type

        given = {n: format_type(t) if isinstance(t, pa.DataType) else t for n, t in given.items()}
    return as_pairs(given, declared.flag, "COLUMNS=TYPE")


def _scalings(given: Any, declared: Option) -> tuple[tuple[str, str], ...]:
    if not isinstance(given, Mapping):
        given = [text if "=" in text else f"{text}=float32" for text in as_names(given)]
    found = as_pairs(given, declared.flag, "COLS or COLS=TYPE")
    # pyarrow spells the types in this way.
    spellings = {"halffloat": "float16", "float": "float32", "double": "float64"}
    return tuple((columns, spellings.get(kind, kind)) for columns, kind in found)


@frozen
class Flags:
    """The fields are in the order in which their steps run."""

    PANEL = panels.FLAGS

    keep: tuple[str, ...] = names(
        "Keep these columns, in this order.", keyword="columns", is_common=True
    )
    drop: tuple[str, ...] = names("Leave these columns out: `'id,tmp_*'`.", is_common=True)
    limit: int | None = option("Keep only the first N rows.", "N", least=0, is_common=True)
    rename: tuple[tuple[str, str], ...] = pairs("Rename a column.", "OLD=NEW")
    cast: tuple[tuple[str, str], ...] = option(
        "Change types: `'f_*=float16'`.", "COLS=TYPE", default=(), parse=_casts
    )
    derive: tuple[tuple[str, str], ...] = definitions("Add or replace a column.", "NAME=SQL")
    where: tuple[str, ...] = names("Keep the rows for which this is true.", "SQL", is_common=True)
    sample: float | None = option(
        "Keep about this part of the rows.",
        "FRACTION",
        parse=lambda given, declared: as_fraction(given, declared.flag),
    )
    dedupe: tuple[str, ...] = names("Keep the first row of each key. `'*'`: whole rows.")
    embed: tuple[str, ...] = names("Replace paths by their files' bytes.")
    embed_root: str | None = path("Where those paths start, and must stay.", "DIR")
    splits: tuple[tuple[str, float], ...] = option(
        "Split by fractions: train=0.9,test=0.1.",
        "NAME=PART",
        default=(),
        keyword="split",
        parse=as_fractions,
        is_common=True,
    )
    split_key: tuple[str, ...] = names("With --split: what decides a row's split.")
    split_salt: str = option("With --split: another hash, to split again.", "TEXT", default="")
    stratify: tuple[str, ...] = names("With --split: divide each class by the fractions.")
    split_by: str | None = option("A column or expression with the split's name.", "SQL")
    categorify: tuple[str, ...] = names("Replace values by integer ids.")
    standardize: tuple[tuple[str, str], ...] = option(
        "Scale to mean 0 and deviation 1.", "COLS[=TYPE]", default=(), parse=_scalings
    )
    fit_on: str | None = option("The split that those two learn from.", "SPLIT")
    group_by: tuple[str, ...] = names("Keep a key's rows together.")
    shuffle: bool = flag("Shuffle across all shards.", is_common=True)
    sort_by: tuple[str, ...] = names("Sort, within groups if any. COL:desc descends.")
    collect: tuple[str, ...] = names("With --group-by: a row for each group, with these as lists.")
    last: int | None = option("Collect only a group's last N rows.", "N", least=1)
    min_group: int | None = option("Collect only groups of N rows or more.", "N", least=1)
    tokenize: tuple[tuple[str, str], ...] = definitions(
        "Text to ids, by a saved tokenizer or a Hugging Face name.", "COL=TOKENIZER", is_path=True
    )
    pack: int | None = option("Join the tokens, and cut them into tensors of N.", "N", least=1)
    pack_separator: str | None = option(
        "A token or id in place of the end token, or none.",
        "TOKEN",
        parse=lambda given, _: str(given),
    )
    stack: tuple[tuple[str, str], ...] = definitions("Join numbers into one tensor.", "NAME=COLS")

    def __bool__(self) -> bool:
        return self != Flags()

    def __post_init__(self) -> None:
        split = "--split, such as --split train=0.9,test=0.1"
        for name, is_given, needed, is_there in (
            ("--split-key", self.split_key, split, self.splits),
            ("--split-salt", self.split_salt, split, self.splits),
            ("--stratify", self.stratify, split, self.splits),
            ("--fit-on", self.fit_on, "--categorify or --standardize", self.learns),
            ("--collect", self.collect, "--group-by, which says what a group is", self.group_by),
            ("--last", self.last, "--collect", self.collect),
            ("--min-group", self.min_group, "--collect", self.collect),
            ("--pack-separator", self.pack_separator is not None, "--pack", self.pack),
        ):
            if is_given and not is_there:
                raise UsageError(f"{name} needs {needed}.")
        if self.pack and self.stack:
            raise UsageError("--pack leaves only the tokens, so --stack would have no columns.")

    @property
    def learns(self) -> bool:
        return bool(self.categorify or self.standardize)
