import hashlib
import random

import pytest

from shardtool._core.memory import UNHASHED
from shardtool._dataset.digests import Digesting


@pytest.mark.parametrize("seed", range(5))
def test_small_and_large_writes_are_hashed_in_order(seed):
    rng = random.Random(seed)
    parts = [rng.randbytes(rng.choice([0, 1, 900, 300_000, 3_000_000])) for _ in range(25)]
    written = []
    file = Digesting(written.append)
    for part in parts:
        file.write(part)
    assert written == parts and file.bytes == sum(map(len, parts))
    assert file.finish() == hashlib.sha256(b"".join(parts)).hexdigest()


def test_little_waits_to_be_hashed_however_fast_it_is_written():
    file, part = Digesting(lambda data: None), bytes(UNHASHED // 4)
    for _ in range(30):
        file.write(part)
        assert len(file._behind) <= 4
    assert file.finish() == hashlib.sha256(part * 30).hexdigest()
