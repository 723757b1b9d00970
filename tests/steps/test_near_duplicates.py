"""dedupe with near= and against=."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import columns, converted, file, manifest, misused, parquet

import shardtool

WORDS = [f"w{n}" for n in range(3000)]
ALPHABETS = {
    "words": (WORDS, " "),
    "chinese": ([chr(0x4E00 + n) for n in range(2000)], ""),
    "no spaces": (list("abcdefghijklmnopqrstuvwxyz"), ""),
}


def likeness(one, other):
    one, other = (
        {tuple(each[at : at + 5]) for at in range(len(each) - 4)} for each in (one, other)
    )
    return len(one & other) / len(one | other)


def edited(rng, text, alphabet, is_enough):
    """The last copy before, and the first after, one more changed word is enough."""
    while True:
        copy = list(text[-1])
        copy[rng.integers(len(copy))] = alphabet[rng.integers(len(alphabet))]
        if is_enough(likeness(text[0], copy)):
            return text[-1], copy
        text = [text[0], copy]


def kept(texts, settings="near=0.8"):
    table = {"id": range(len(texts)), "text": pa.array(texts, pa.string())}
    return converted(pa.table(table), steps=[f"dedupe text {settings}"])["id"].to_pylist()


def random_texts(count, seed=0):
    return [" ".join(each) for each in np.random.default_rng(seed).choice(WORDS, (count, 60))]


@pytest.mark.parametrize("kind", ALPHABETS)
def test_close_copies_go_and_distant_ones_stay(kind):
    rng, (alphabet, gap) = np.random.default_rng(0), ALPHABETS[kind]
    texts = [list(rng.choice(alphabet, rng.integers(100, 200))) for _ in range(100)]
    close = [edited(rng, [each], alphabet, lambda share: share < 0.9)[0] for each in texts]
    distant = [edited(rng, [each], alphabet, lambda share: share < 0.5)[1] for each in texts]
    found = kept([gap.join(each) for each in texts + distant + close])
    assert found[:200] == list(range(200)) and len(found) <= 202


def test_the_first_of_a_cluster_stays_however_large_it_is(either_way):
    texts = random_texts(40)
    copies = [texts[n % 3] + f" {n % 50}" for n in range(400)]
    assert kept(texts[:20] + copies + texts[20:]) == [*range(20), *range(420, 440)]
    assert manifest()["dropped"] == {"dedupe": 400}


def test_case_and_punctuation_count_only_in_short_texts():
    long = "Über den Wolken muss die Freiheit wohl grenzenlos sein, sagt man"
    short = ["a + b", "a - b", "A + b", "", None, "a + b", None, ""]
    assert kept([*short, long, f"«{long.upper().replace(' ', '  ')}!»"]) == [0, 1, 2, 3, 4, 8]


def test_long_texts_of_few_letters_are_not_all_alike():
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("ACGT"), 5000)) for _ in range(5)]
    assert kept([*texts, texts[0][:2000] + "N" + texts[0][2001:]]) == [0, 1, 2, 3, 4]


def test_against_drops_what_another_input_holds(either_way):
    file("test.csv", "a,b,other\n1,x,0\n2,y,0\n2,y,1\n")
    table = pa.table({"a": pa.array([1, 1, 2, 3, 3], pa.int8()), "b": list("xyyzz")})
    found = converted(table, steps=["dedupe a,b against=test.csv"])
    assert found.to_pydict() == {"a": [1, 3], "b": ["y", "z"]}
    texts = random_texts(4)
    parquet("test.parquet", {"text": [texts[1] + " more", "short"]})
    assert kept([*texts, "short"], "against=test.parquet") == [0, 1, 2, 3]
    assert kept([*texts, "short"], "against=test.parquet near=0.8") == [0, 2, 3]
    with misused("against=test.csv: no column matches 'text'"):
        kept(texts, "against=test.csv")


@pytest.mark.parametrize("later", [[], ["drop text"]])
def test_an_append_drops_what_is_near_the_rows_of_the_dataset(later):
    texts = random_texts(4)
    days = [texts[:2], [texts[0] + " more", texts[2]], [texts[3], "new " + texts[2], texts[1]]]
    for number, own in enumerate(days):
        ids = [10 * number + at for at in range(len(own))]
        parquet(f"days/{number}.parquet", {"id": ids, "text": own})
        shardtool.convert("days", "out", steps=["dedupe text near=0.8", *later], append=True)
    assert columns("out")["id"] == [0, 1, 11, 20]


def test_near_takes_one_text_and_a_sensible_share():
    for step, message in [
        ("dedupe * near=0.8", "one column"),
        ("dedupe id near=0.8", "compares texts"),
        ("dedupe text near=0.1", "0.5 to 1"),
        ("dedupe text near=80", "fraction"),
    ]:
        with misused(message):
            converted({"id": [1], "text": ["a"]}, steps=[step])
