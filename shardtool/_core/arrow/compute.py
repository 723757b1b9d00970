"""`pyarrow.compute`, imported at its first use. That takes a third as long as all of pyarrow."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):  # The import system asks for these.
        raise AttributeError(name)
    import pyarrow.compute

    found = globals()[name] = getattr(pyarrow.compute, name)
    return found
