"""Ranges of rows, as an array with a line for each: its start, its stop, and a fact about it."""

import numpy as np

from shardtool._core.arrow import arrays


def spans_of(edges: np.ndarray, facts: np.ndarray | int = 0) -> np.ndarray:
    starts, stops, facts = np.broadcast_arrays(edges[:-1], edges[1:], facts)
    return np.stack([starts, stops, facts], axis=1).astype(np.int64)[starts < stops]


def lengths_of(spans: np.ndarray) -> np.ndarray:
    return spans[:, 1] - spans[:, 0]


def cut(spans: np.ndarray, start: int, stop: int = 2**62) -> np.ndarray:
    """What lies between two positions, where the spans are laid end to end."""
    edges, found = arrays.edges_of(lengths_of(spans)), spans.copy()
    found[:, 0] += (start - edges[:-1]).clip(0)
    found[:, 1] -= (edges[1:] - stop).clip(0)
    return found[found[:, 0] < found[:, 1]]
