import threading
import time

import pytest

from shardtool._core.runtime.parallel import ordered_map


def test_results_come_in_order():
    def slow_at_first(item):
        time.sleep(0.02 * (item < 2))
        return item * item

    assert list(ordered_map(slow_at_first, range(50), 4)) == [item * item for item in range(50)]


@pytest.mark.parametrize("fails_in", ["read", "function"])
def test_the_results_before_a_failure_are_given(fails_in):
    def checked(item, where):
        if where == fails_in and item >= 5:
            raise ValueError(item)
        time.sleep(0.02 * (item == 4 and where == "function"))
        return item

    items, found = (checked(item, "read") for item in range(50)), []
    with pytest.raises(ValueError, match=r"^5$"):
        found.extend(ordered_map(lambda item: checked(item, "function"), items, 3))
    assert found == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("cost", "capacity", "most"),
    [(0, 0, 3), (10**9, 10**12, 3), (1, 100, 5), (1, 1, 2)],
    ids=["unknown", "large", "small", "no room"],
)
def test_how_many_items_are_read_while_both_threads_are_busy(cost, capacity, most):
    read, go_on = [], threading.Event()

    def items():
        for item in range(20):
            read.append(item)
            if len(read) == most:
                threading.Timer(0.1, go_on.set).start()
            yield item

    def busy(item):
        assert go_on.wait(20)
        count = len(read)
        time.sleep(0.1 * (item < 2))  # so that the other thread counts before any item ends
        return count

    assert next(ordered_map(busy, items(), 2, lambda item: cost, capacity)) == most


def test_a_map_that_is_closed_leaves_no_thread():
    before = set(threading.enumerate())
    results = ordered_map(abs, range(10**9), 3)
    assert next(results) == 0
    results.close()
    assert set(threading.enumerate()) <= before
