import os

import pytest

from shardtool._kernel import native


def pytest_collection_finish():
    is_sanitized = "libasan" in os.environ.get("LD_PRELOAD", "")
    assert is_sanitized == ("/sanitized/" in native.__file__), native.__file__


@pytest.fixture(params=[True, False], ids=["special", "plain"])
def instructions(request):
    native.use_processor(request.param)
    yield
    native.use_processor(True)
