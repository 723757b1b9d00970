"""What the older releases of pyarrow that we allow cannot do."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from shardtool._core.errors import DataError

RELEASE = int(pa.__version__.partition(".")[0])
KNOWS_NULL_TENSORS = RELEASE >= 26
_SIGNS = ("Expected all lists to be of size", "Lists with non-zero length null components")


@contextmanager
def refusing_null_tensors(task: str) -> Iterator[None]:
    """For work on Parquet. `task` goes after "cannot"."""
    try:
        yield
    except pa.ArrowException as error:
        if KNOWS_NULL_TENSORS or not any(sign in str(error) for sign in _SIGNS):
            raise
        raise DataError(
            f"pyarrow {pa.__version__} cannot {task}, because a tensor or a fixed-size list in it "
            "is null. Upgrade to pyarrow 26 or later."
        ) from error
