"""The version of the program, and of what it writes."""

from shardtool._core.errors import DataError

__version__ = "0.3.0"
FORMAT_VERSION = 3


def check_version(version: int, where: str) -> None:
    if version > FORMAT_VERSION:
        raise DataError(
            f"{where} has format version {version}, and this shardtool reads up to "
            f"{FORMAT_VERSION}. Upgrade shardtool."
        )
