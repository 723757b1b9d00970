"""dataclass is the judge."""

import pickle
from dataclasses import asdict, dataclass, field, replace
from itertools import product

import pytest

from shardtool._core.classes import frozen, mutable


def declared(decorate):
    @decorate
    class Parent:
        name: str
        secret: str = field(default="", repr=False)
        note: str = field(default="", compare=False)

    @decorate
    class Child(Parent):
        rows: int = 0

    values = list(product("ab", repeat=3))
    return [kind(*each) for kind in (Parent, Child) for each in values] + [Child("a", rows=1), "a"]


@pytest.mark.parametrize("decorate", [frozen, frozen(slots=True), mutable, mutable(slots=True)])
def test_it_compares_and_shows_as_a_dataclass_does(decorate):
    ours, theirs = declared(decorate), declared(dataclass)
    assert [a == b for a in ours for b in ours] == [a == b for a in theirs for b in theirs]
    assert list(map(repr, ours)) == list(map(repr, theirs))


def test_only_a_frozen_one_is_hashed():
    assert len(set(declared(frozen))) == len(set(declared(dataclass(frozen=True)))) == 10
    with pytest.raises(TypeError, match="unhashable"):
        hash(declared(mutable)[0])


@frozen(slots=True)
class Span:
    start: int
    names: list = field(default_factory=list)


def test_it_is_a_dataclass_that_can_be_sent_to_a_worker():
    sent = pickle.loads(pickle.dumps(replace(Span(1), start=2)))
    assert sent == Span(2)
    assert not hasattr(sent, "__dict__")
    assert asdict(sent) == {"start": 2, "names": []}
    with pytest.raises(TypeError, match="unhashable"):
        hash(sent)
