import pytest
from helpers import columns, file, read_in_tiny_blocks

WESTERN = [
    "José", "Zürich", "Straße", "São Paulo", "£5", "€", "“so”", "naïve café", "Ångström", "µm",
    "21 °C", "Þórður", "niño ¿qué?", "AÇÃO", "a – b", "Größe", "œuvre", "½", "don’t",
]  # fmt: skip
OTHERS = {
    "shift_jis": "山田太郎さんは東京に住んでいます",
    "gb18030": "北京是中华人民共和国的首都",
    "cp949": "서울은 대한민국의 수도입니다",
    "big5": "台北是一個很大的城市",
    "cp1251": "Москва является столицей России",
    "cp1250": "Łódź i Gdańsk leżą w Polsce",
    "cp1253": "Η Αθήνα είναι η πρωτεύουσα της Ελλάδας",
}


@pytest.mark.slow
@pytest.mark.parametrize("word", WESTERN)
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_one_word_is_enough(word, encoding):
    file("a.csv", f"id,name\n1,plain\n2,{word}\n".encode(encoding))
    assert columns("a.csv") == {"id": [1, 2], "name": ["plain", word]}


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("word", ["plain", "Zürich", OTHERS["shift_jis"]])
def test_utf16_without_its_mark(encoding, word):
    file("a.csv", ("id,name\n" + f"12345,{word}\n" * 3).encode(encoding))
    assert columns("a.csv")["name"] == [word] * 3


@pytest.mark.parametrize("encoding", OTHERS)
def test_other_code_pages_are_guessed_with_a_notice(encoding, caplog):
    file("a.csv", f"id,name\n1,{OTHERS[encoding]}\n".encode(encoding))
    assert columns("a.csv", encoding=encoding)["name"] == [OTHERS[encoding]] and not caplog.text
    assert columns("a.csv")["name"] == [OTHERS[encoding]] and "--encoding" in caplog.text


@pytest.mark.parametrize("end", ["\r", "\n", "\r\n"])
@pytest.mark.parametrize("block", [4, 10**6])
def test_any_line_ends_in_text_and_json(end, block, monkeypatch):
    read_in_tiny_blocks(monkeypatch, block)
    texts = ["one", "", "three", *map(str, range(20))]
    assert columns(file("a.txt", end.join(texts) + end))["text"] == texts
    assert columns(file("a.jsonl", f'{{"a": 1}}{end}' * 9)) == {"a": [1] * 9}


def test_a_progress_bar_stays_in_its_line():
    assert columns(file("a.log", "start\n1%\r2%\nend\n"))["text"] == ["start", "1%\r2%", "end"]


@pytest.mark.parametrize("word", ["a\0b", "é\0\0\0"])
def test_a_stray_nul_is_no_encoding(word):
    assert columns(file("a.csv", f"id,name\n1,{word}\n"))["name"] == [word]
