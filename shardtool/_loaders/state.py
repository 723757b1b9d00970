"""A loader's position as plain JSON, with the settings under which it holds."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from shardtool._core.errors import UsageError
from shardtool._loaders.epochs import Position
from shardtool._loaders.feed import Feed
from shardtool._loaders.sampling import Sampling

_VERSION = 2  # It rises with any change to the order in which rows come.


def settings_of(feed: Feed, sampling: Sampling) -> dict[str, Any]:
    return {
        "version": _VERSION,
        "dataset": feed.mark,
        "batch_size": sampling.batch_size and int(sampling.batch_size),
        "shuffle": bool(sampling.shuffle),
        "seed": int(sampling.seed),
        "shuffle_buffer": sampling.buffer,
        "drop_last": bool(sampling.drop_last),
        "every_row": bool(sampling.every_row),
        "bucket_by": sampling.bucket_by,
    }


def to_state(position: Position, settings: dict[str, Any]) -> dict[str, Any]:
    return settings | vars(position) | {"stages": list(map(list, position.stages))}


def from_state(state: Mapping[str, Any], settings: dict[str, Any]) -> Position:
    try:
        for name, own in settings.items():
            if state[name] != own:
                raise UsageError(_difference(name, state[name], own))
        numbers = {name: int(state[name]) for name in asdict(Position()) if name != "stages"}
        stages = tuple((int(ranks), int(done)) for ranks, done in state["stages"])
    except (KeyError, TypeError, ValueError):
        raise UsageError("This is not a state that a loader's state_dict() gave.") from None
    return Position(**numbers, stages=stages)


def _difference(name: str, saved: Any, own: Any) -> str:
    if name == "dataset":
        return "This state was saved for another dataset, split, mix or choice of columns."
    return f"This state was saved with {name}={saved!r}, and this loader has {name}={own!r}."
