"""inspect --html. The tests that need Chromium are skipped where it is not installed."""

import os
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from browser import CHROMIUM, Browser
from helpers import file, mixed, parquet, tokenizer
from inspecting import command, image, sound

import shardtool

MARKUP = "</style></script><img src=//a.invalid onerror=alert(1)>\"'&amp;"


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with closing(Browser()) as opened:
        yield opened


def page(*arguments):
    command("inspect", *arguments, "--html", "page.html")
    return Path("page.html").read_text()


def texts(browser, selector):
    return browser.evaluate(f"[...document.querySelectorAll('{selector}')].map(e => e.textContent)")


def assert_self_contained(browser):
    methods = {event["method"] for event in browser.events}
    assert not methods & {"Log.entryAdded", "Runtime.exceptionThrown"}, browser.events
    requests = [e["params"]["request"]["url"] for e in browser.events if "request" in e["params"]]
    assert [url.rpartition("/")[2] for url in requests if url[:5] != "data:"] == ["page.html"]


@pytest.mark.slow
def test_the_parts_of_the_page_in_light_and_dark(browser):
    options = {"split": "train=0.8,test=0.2", "num_shards": 3, "row_group_size": 200}
    shardtool.convert(mixed(1000), "out", where="id >= 100", **options)
    page("out", "--key", "word")
    browser.open("page.html")
    assert texts(browser, "h2") == ["Findings", "Recipe", "Columns", "Shards", "Sample rows"]
    assert texts(browser, ".finding pre")[0].startswith("shardtool convert out -o out-cleaned ")
    assert texts(browser, ".recipe code")[1] == "where id >= 100"
    assert texts(browser, ".recipe .dropped")[:3] == ["", "−100 · 10%", ""]
    assert texts(browser, ".flagged h3") == ["word"] and len(texts(browser, ".files i")) == 5
    overlaid = "[...document.querySelector('svg').querySelectorAll('path')]"
    assert len(set(browser.evaluate(f"{overlaid}.map(p => getComputedStyle(p).stroke)"))) == 2
    assert_self_contained(browser)
    brightness = "+getComputedStyle(document.body).backgroundColor.match(/\\d+/)"
    assert browser.evaluate(brightness) > 200
    browser.open("page.html", "dark", width=380)
    assert browser.evaluate(brightness) < 50
    assert browser.evaluate("document.documentElement.scrollWidth") <= 380


@pytest.mark.slow
def test_images_show_and_sound_plays(browser):
    for number in range(4):
        file(f"photos/{('cat', 'dog')[number % 2]}/{number}.png", image(number, (768, 384), "PNG"))
        file(f"sounds/{number}.wav", sound(number, 2))
    page("photos")
    browser.open("page.html")
    assert browser.evaluate("[...document.images].map(each => each.naturalWidth)") == [192] * 4
    assert texts(browser, ".tile .class") == ["cat", "cat", "dog", "dog"]
    page("sounds")
    browser.open("page.html")
    length = """new Promise(done => {
        const audio = new Audio(document.querySelector("audio").src);
        audio.oncanplaythrough = audio.onerror = () => done(audio.duration);
    })"""
    assert browser.evaluate(length) == pytest.approx(2)
    assert_self_contained(browser)


@pytest.mark.slow
def test_cells_and_names_stay_text(browser):
    name = MARKUP.replace("/", "")
    parquet(f"{name}/train.parquet", {MARKUP: [MARKUP] * 40, "label": ["a"] * 40})
    parquet(f"{name}/test.parquet", {MARKUP: [MARKUP] * 9, "label": [MARKUP] * 9})
    page(name, "--key", MARKUP)
    browser.open("page.html")
    assert texts(browser, "h1") == [name] and texts(browser, "h3")[0] == MARKUP
    assert set(texts(browser, ".text-cell")) == {MARKUP}
    assert browser.evaluate("[document.images.length, document.scripts.length]") == [0, 1]
    assert_self_contained(browser)


@pytest.mark.memory  # It is too heavy for the main tests.
def test_five_thousand_columns_can_be_searched(browser):
    random = np.random.default_rng(0)
    for split in ("train", "val", "test"):
        table = {f"feature_{n}": random.standard_normal(200) for n in range(5000)}
        table["feature_4000"] += 3 * (split == "test")
        parquet(f"in/{split}.parquet", table)
    page("in")
    browser.open("page.html")
    names = texts(browser, ".name")
    assert os.path.getsize("page.html") < 5e6 and len(names) == 5000 and names[0] == "feature_4000"
    browser.evaluate("""{
        const box = document.querySelector(".search");
        box.value = "E_4999";
        box.dispatchEvent(new Event("input"));
    }""")
    assert texts(browser, ".column:not([hidden]) .name") == ["feature_4999"]
    assert_self_contained(browser)


def test_heavy_samples_leave_the_page_under_5_mb():
    for number in range(12):
        for split in ("train", "test"):
            file(f"in/{split}/{number}.wav", sound([number, len(split)], 9))
    parquet("rows.parquet", {f"s{n}": [sound(n, 9)] * 18 for n in range(6)})
    text = page("in", "rows.parquet")
    assert len(text.encode()) < 5e6 and 6 < text.count("<audio") < 18 * 7


def test_tokens_are_shown_as_text():
    tokenizer()
    shardtool.convert({"text": ["the quick dog"]}, "out", tokenize={"text": "tokenizer.json"})
    assert "thequickdog" in page("out").replace(" ", "")


def test_an_input_is_not_taken_for_the_page():
    before = Path(parquet("a.parquet", mixed(5))).read_bytes()
    assert "report.html" in command("inspect", "--html", "a.parquet", "b.parquet", status=2)
    assert Path("a.parquet").read_bytes() == before


def test_a_damaged_file_is_on_the_page_with_the_others():
    parquet("in/good.parquet", mixed(0)), file("in/bad.parquet", b"PAR1\0 nothing")
    command("inspect", "in", "--html", "new/page.html", status=1)
    text = Path("new/page.html").read_text()
    assert "bad.parquet is damaged" in text and "good.parquet" in text
