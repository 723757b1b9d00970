"""Files on disk and in remote stores, behind one small interface."""

from shardtool._core.storage.backend import REQUESTS_AT_ONCE, Sink, Stat
from shardtool._core.storage.place import Place

__all__ = ["REQUESTS_AT_ONCE", "Place", "Sink", "Stat"]
