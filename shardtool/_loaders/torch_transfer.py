"""How a batch travels from a worker to the training process."""

from typing import Any

import numpy as np
import torch

_LARGEST_COPIED = 1 << 20  # A tensor of at most so many bytes is copied.


class Parcel(dict):
    """A batch that arrives as a plain dict, and sends its small tensors inside its pickle.

    PyTorch would put each tensor into shared memory of its own, and pass that on through a new
    connection. That takes about a millisecond, however small the tensor is.
    """

    def __copy__(self) -> "Parcel":
        """DataLoader copies each batch in the worker."""
        return Parcel(self)

    def __reduce__(self) -> tuple[Any, ...]:
        arrays = {name: _as_array(values) for name, values in self.items()}
        small = {name: array for name, array in arrays.items() if array is not None}
        return _unpacked, (dict(self) | small, list(small))


def _as_array(values: Any) -> np.ndarray | None:
    if type(values) is not torch.Tensor or values.numel() * values.itemsize > _LARGEST_COPIED:
        return None
    try:
        return values.numpy()
    except (TypeError, RuntimeError):  # A transform may make what NumPy lacks, such as bfloat16.
        return None


def _unpacked(batch: dict[Any, Any], arrays: list[Any]) -> dict[Any, Any]:
    return batch | {name: torch.from_numpy(batch[name]) for name in arrays}
