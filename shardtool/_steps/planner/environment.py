"""What planning a step may look at, beside the shape of its rows."""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import field
from typing import Any, TypeVar

import numpy as np

from shardtool._core.classes import frozen
from shardtool._core.storage import Place
from shardtool._core.storage.secrets import public_url
from shardtool._rows.materialise import Workers
from shardtool._rows.order import hashing
from shardtool._steps.planner.stored import StoredDataset

T = TypeVar("T")


@frozen
class Environment:
    storage: Mapping[str, Any] | None = None
    seed: int = 0
    skips_bad_rows: bool = False
    base: StoredDataset | None = None  # The rows are appended to this dataset.
    fitted: StoredDataset | None = None  # Steps take what this dataset learnt, and learn nothing.
    is_serving: bool = False
    input_folders: Sequence[Place] = ()
    workers: Workers | None = None  # A step that names another input scans it with these.
    allow: tuple[str, ...] = ()  # These are the kinds that --allow names.
    keeps_fitted: bool = False  # --fitted was given, so an append learns no new value.
    # By a step's position in the list, this is what its plan's `discover` gave.
    discovered: Mapping[int, Any] = field(default_factory=dict)
    _loaded: dict[Hashable, Any] = field(default_factory=dict)

    def seed_for(self, earlier: int) -> int:
        """A step that comes after so many of its kind must not draw the same numbers again."""
        if not earlier:
            return self.seed
        return int(hashing.seeded(np.array([earlier], np.uint64), self.seed)[0])

    def once(self, key: Hashable, load: Callable[[], T]) -> T:
        """A job reads a file that its steps name only once, so that all see the same content."""
        if key not in self._loaded:
            self._loaded[key] = load()
        return self._loaded[key]

    def portable(self, path: str) -> str:
        if "://" in path and not path.startswith("file://"):
            return public_url(path)
        return os.path.relpath(Place.parse(path).path)
