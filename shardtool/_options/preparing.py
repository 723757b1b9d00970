"""The steps that prepare rows for a model."""

from collections.abc import Mapping
from typing import Any

from shardtool._core.classes import frozen
from shardtool._core.errors import UsageError
from shardtool._options import panels
from shardtool._options.declare import Option, definitions, names, option, path
from shardtool._options.values import as_names, as_pairs


def _fraction(given: Any, declared: Option) -> float:
    try:
        if 0 < (fraction := float(given)) <= 1:
            return fraction
    except (TypeError, ValueError):
        pass
    raise UsageError(f"{declared.flag} takes a fraction above 0 and up to 1, not {given!r}.")


def _scalings(given: Any, declared: Option) -> tuple[tuple[str, str], ...]:
    if not isinstance(given, Mapping):
        given = [text if "=" in text else f"{text}=float32" for text in as_names(given)]
    return as_pairs(given, declared.flag, "COLS or COLS=TYPE")


@frozen
class Preparing:
    PANEL = panels.PREPARING

    derive: tuple[tuple[str, str], ...] = definitions(
        "Add or replace a column.", "NAME=SQL", panel=panels.COLUMNS
    )
    where: tuple[str, ...] = names(
        "Keep the rows for which this is true.", "SQL", panel=panels.ROWS
    )
    sample: float | None = option(
        "Keep about this part of the rows.", "FRACTION", parse=_fraction, panel=panels.ROWS
    )
    dedupe: tuple[str, ...] = names(
        "Keep the first row of each key. `'*'`: whole rows.", panel=panels.ROWS
    )
    categorify: tuple[str, ...] = names("Replace values by integer ids.")
    standardize: tuple[tuple[str, str], ...] = option(
        "Scale to mean 0 and deviation 1.", "COLS[=TYPE]", default=(), parse=_scalings
    )
    fit_on: str | None = option("The split that those two learn from.", "SPLIT")
    fitted: str | None = path("Reuse what this dataset learnt.", "DATASET")
    collect: tuple[str, ...] = names("With --group-by: a row for each group, with these as lists.")
    last: int | None = option("Collect only a group's last N rows.", "N", least=1)
    min_group: int | None = option("Drop groups of fewer rows.", "N", least=1)
    tokenize: tuple[tuple[str, str], ...] = definitions(
        "Text to ids, by a tokenizer.json or a Hugging Face name.",
        "COL=TOKENIZER",
        is_path=True,
        is_hashed=False,
    )
    pack: int | None = option("Join the tokens, and cut them into tensors of N.", "N", least=1)
    pack_separator: str | None = option(
        "A token or id to follow each document.", "TOKEN", parse=lambda given, _: str(given)
    )
    stack: tuple[tuple[str, str], ...] = definitions("Join numbers into one tensor.", "NAME=COLS")

    @property
    def is_fitting(self) -> bool:
        return bool(self.categorify or self.standardize) and self.fitted is None

    def __post_init__(self) -> None:
        if (self.last or self.min_group) and not self.collect:
            raise UsageError(f"{'--last' if self.last else '--min-group'} needs --collect.")
        if self.pack_separator is not None and not self.pack:
            raise UsageError("--pack-separator needs --pack.")
        if self.pack and self.stack:
            raise UsageError("--pack leaves only the tokens, so --stack would have no columns.")
        if self.fit_on is not None and self.fitted is not None:
            raise UsageError("--fit-on learns anew, and --fitted reuses. Keep one.")
        if self.fit_on is not None and not (self.categorify or self.standardize):
            raise UsageError("--fit-on needs --categorify or --standardize.")
