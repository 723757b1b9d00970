"""What the steps that learn have in common: the rows to learn from, or what was learnt before."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from shardtool._core.errors import DataError, UsageError
from shardtool._core.names import unknown
from shardtool._core.words import listed
from shardtool._rows.rows import Rows
from shardtool._rows.splits import GROUP_START, only_split, without
from shardtool._steps.planner.environment import Environment
from shardtool._steps.planner.execution import Execution
from shardtool._steps.planner.shape import Shape
from shardtool._steps.planner.stored import StoredDataset

FIT_HELP = "The split to learn from. The default is train."
_TRAINING = re.compile(r"train(ing|val|set|data)?\d*([-_].+)?", re.IGNORECASE)
_HELD_OUT = re.compile(r"[-_](test|val|dev|eval|holdout)", re.IGNORECASE)


def split_to_learn_from(splits: Sequence[str], asked: str | None, step: str) -> str | None:
    if not splits:
        if asked is not None:
            raise UsageError(f"{step} is to learn from a split, and this job makes none.")
        return None
    if asked is not None:
        if asked not in splits:
            raise unknown(asked, splits, step, "split")
        return asked
    found = [name for name in splits if name.lower() == "train"] or [
        name for name in splits if _TRAINING.fullmatch(name) and not _HELD_OUT.search(name)
    ]
    if len(found) != 1:
        raise UsageError(
            f"{step} cannot tell which of the splits {listed(splits)} is for training. Name it "
            "with --fit-on SPLIT, or with fit=SPLIT in a step."
        )
    return found[0]


def earlier_entries(
    step: str,
    fact: str,
    keys: Mapping[str, str],
    fit: str | None,
    before: Shape,
    environment: Environment,
) -> dict[str, dict[str, Any]] | None:
    """By column, what the fitted dataset learnt. It is None where the step must learn."""
    if environment.fitted is None and before.splits is not None:
        split_to_learn_from(before.splits, fit, step)
    return stored_entries(step, fact, keys, environment)


def stored_entries(
    step: str, fact: str, keys: Mapping[str, str], environment: Environment
) -> dict[str, dict[str, Any]] | None:
    if environment.fitted is None:
        return None
    folder, learnt = environment.fitted.folder, environment.fitted.manifest.fitted
    known = {key: entry for key, entry in learnt.items() if fact in entry}
    if lacking := [name for name, key in keys.items() if key not in known]:
        if environment.is_serving:  # A later job dropped these columns, and no caller gets them.
            return {name: known[key] for name, key in keys.items() if key in known}
        raise UsageError(
            f"{folder} has not applied {step} to {listed(lacking)}, "
            f"but to {listed(known) or 'nothing'}."
        )
    return {name: known[key] for name, key in keys.items()}


def may_learn_more(environment: Environment) -> bool:
    """Whether new values get ids: on an append, unless what was learnt came from --fitted."""
    base = environment.base
    return (
        base is not None and not environment.keeps_fitted and "fitted" not in base.manifest.recipe
    )


def new_rows_to_learn_from(
    rows: Rows, fit: str | None, step: str, base: StoredDataset, execution: Execution
) -> Rows:
    """For an append, which may have no row of the training split."""
    splits = list(execution.splits)
    name = split_to_learn_from(list(dict.fromkeys([*base.manifest.splits, *splits])), fit, step)
    if name is None:
        return rows
    if name not in splits:
        return rows.between(0, 0)
    return only_split(without(rows, GROUP_START), splits, name, execution.workers)


def rows_to_learn_from(rows: Rows, fit: str | None, step: str, execution: Execution) -> Rows:
    splits = list(execution.splits)
    if not len(rows) or (name := split_to_learn_from(splits, fit, step)) is None:
        return rows
    own = only_split(without(rows, GROUP_START), splits, name, execution.workers)
    if not len(own):
        raise DataError(
            f"The split {name!r} has no rows to learn from. Choose another with --fit-on SPLIT, "
            "or with fit=SPLIT in a step."
        )
    return own
