"""Turn tables, arrays, text and media into sharded datasets, and train from them.

The names in `__all__` are the public interface. Everything else is private and may change.
"""

from typing import TYPE_CHECKING, Any

from shardtool._api import Writer, compact, convert, delete, mix, open
from shardtool._core.errors import ShardtoolError
from shardtool._core.version import __version__

if TYPE_CHECKING:
    from shardtool._loaders.dataset import Dataset
    from shardtool._steps.map import Map

__all__ = [
    "Dataset",
    "Map",
    "ShardtoolError",
    "Writer",
    "__version__",
    "compact",
    "convert",
    "delete",
    "mix",
    "open",
]


def __getattr__(name: str) -> Any:
    # It is imported on demand, since `shardtool --help` must not wait for pyarrow.
    if name == "Dataset":
        from shardtool._loaders.dataset import Dataset

        return Dataset
    if name == "Map":
        from shardtool._steps.map import Map

        return Map
    raise AttributeError(f"module 'shardtool' has no attribute {name!r}")
