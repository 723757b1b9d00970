import pytest
from helpers import columns, file, refused

WESTERN = [
    "José", "Zürich", "Straße", "São Paulo", "£5", "€", "“so”", "naïve café", "Ångström", "µm",
    "21 °C", "Þórður", "niño ¿qué?", "AÇÃO", "a – b", "Größe", "œuvre", "Ærø", "½", "don’t",
    "Trà Vinh", "già in esecuzione", "NOGAÏ", "Número\x1f",
]  # fmt: skip
OTHERS = {
    "shift_jis": "山田太郎さんは東京に住んでいます",
    "gb18030": "北京是中华人民共和国的首都",
    "cp949": "서울은 대한민국의 수도입니다",
    "big5": "台北是一個很大的城市",
    "cp1251": "Москва является столицей России",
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
def test_other_scripts_are_named_and_not_guessed(encoding):
    file("a.csv", f"id,name\n1,{OTHERS[encoding]}\n".encode(encoding))
    with refused(f"line 2.*{encoding}.*--encoding"):
        columns("a.csv")
    assert columns("a.csv", encoding=encoding)["name"] == [OTHERS[encoding]]


@pytest.mark.parametrize("word", ["a\0b", "é\0\0\0"])
def test_a_stray_nul_is_no_encoding(word):
    assert columns(file("a.csv", f"id,name\n1,{word}\n"))["name"] == [word]
