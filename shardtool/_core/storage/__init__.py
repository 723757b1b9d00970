"""Files on disk and in remote stores, behind one small interface."""

from shardtool._core.storage.backend import Sink, Stat
from shardtool._core.storage.place import Place

__all__ = ["Place", "Sink", "Stat"]
