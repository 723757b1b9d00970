import pytest
from helpers import file, parquet, run


def notices(*arguments):
    return [line for line in run(*arguments).stderr.splitlines() if line.startswith("notice:")]


@pytest.mark.slow
def test_each_kind_is_said_once_with_a_count():
    for number in range(30):
        file(f"in/{number}.csv", f"Day {number}\n\nid;price;n\n1;1,5;2\n2;2,5\n3;0,5;4\n")
    file("in/30.csv", "id;price;n\n1;1,5;2\n2;2,5;3\n3;0,5;n.a\n")
    found = notices("convert", "in", "-o", "out")
    assert len(found) == 5
    assert "31 inputs (in/0.csv and 30 more): the separator is ';'" in found[0]
    assert "30 inputs (in/0.csv and 29 more): skipped 60 lines" in found[1]
    assert "30 rows with too few fields" in found[2] and "in/0.csv, line 5" in found[2]
    assert "in/30.csv: 'n' became text: 'n' has 'n.a' in row 3" in found[4]
    assert run("inspect", "in").stdout.count("the separator is") == 1


@pytest.mark.slow
def test_a_later_file_adds_its_columns_to_the_notice():
    names = [f"c{number}" for number in range(25)]
    for name in names:
        odd = ",".join("?" if each == name else "1" for each in names)
        file(f"in/{name}.csv", "\n".join([",".join(names), *[",".join("1" * 25)] * 2, odd, ""]))
    (found,) = notices("convert", "in", "-o", "out")
    assert all(repr(name) in found for name in names) and "in/c1.csv, 'c1' has '?'" in found


def test_braces_in_names_stay_text():
    parquet("in/{0}.parquet", {"a": [1], "{rows}": [[1, None]], "b": [[None, 1]]})
    parquet("in/{1}.parquet", {"a": [1]})
    lacking, nulls = notices("convert", "in", "-o", "out", "-f", "tfrecord")
    assert "in/{1}.parquet" in lacking and "'{rows}'" in lacking
    assert "'{rows}/nulls_1', 'b/nulls_1'" in nulls
