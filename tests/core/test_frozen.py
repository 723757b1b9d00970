"""dataclass(frozen=True) is the judge."""

import pickle
from dataclasses import asdict, dataclass, field, replace
from itertools import product

import pytest

from shardtool._core.frozen import frozen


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


def test_it_compares_hashes_and_shows_as_a_frozen_dataclass_does():
    ours, theirs = declared(frozen), declared(dataclass(frozen=True))
    assert [a == b for a in ours for b in ours] == [a == b for a in theirs for b in theirs]
    assert len(set(ours)) == len(set(theirs)) == 10
    assert list(map(repr, ours)) == list(map(repr, theirs))


@frozen
class Span:
    start: int
    names: list = field(default_factory=list)


def test_it_is_a_dataclass_that_can_be_sent_to_a_worker():
    sent = pickle.loads(pickle.dumps(replace(Span(1), start=2)))
    assert sent == Span(2)
    assert asdict(sent) == {"start": 2, "names": []}
    with pytest.raises(TypeError, match="unhashable"):
        hash(sent)
