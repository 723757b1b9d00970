"""One object for equal values: thousands of inputs mostly have the same schema and names."""

from functools import lru_cache
from typing import Any


@lru_cache(maxsize=256, typed=True)
def shared(value: Any) -> Any:
    return value
