import pytest
from helpers import squeeze


@pytest.fixture(params=["roomy", "tight"])
def either_way(request, monkeypatch):
    if request.param == "tight":
        squeeze(monkeypatch)
