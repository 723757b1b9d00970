import pytest
from helpers import file, run

from shardtool._core.storage.secrets import public_url, scrub

HIDING = {
    "https://ann:hu/sh@host.org/a.csv": "https://host.org/a.csv",
    "https://ann:hu@sh@host.org/a.csv": "https://host.org/a.csv",
    "ftp://ann:hu sh@host.org/a.csv": "ftp://host.org/a.csv",
    "https://ann:12/hush@host.org/a.csv": "https://host.org/a.csv",
    "https://hush@host.org/a.csv": "https://host.org/a.csv",
    "https://host.org/a.csv?hush": "https://host.org/a.csv",
    "https://host.org/my file.csv?sig=hush": "https://host.org/my file.csv",
    "https://host.org/a.csv#hush": "https://host.org/a.csv",
    "zip://a.csv::https://ann:hush@host.org/a.zip?x": "zip://a.csv::https://host.org/a.zip",
    "abfs://box/a.csv?sig=hush": "abfs://box/a.csv",
}
PLAIN = ["s3://b/part-?.csv", "s3://b/a#1/me@x:y.csv", "http://127.0.0.1:80/a@b", "s3://b/?/k=1"]


@pytest.mark.parametrize(("url", "shown"), [*HIDING.items(), *zip(PLAIN, PLAIN, strict=True)])
def test_urls_alone_and_in_messages(url, shown):
    assert public_url(url) == shown
    assert scrub(f"Cannot read '{url}' now. Is it there? No.", {}) == (
        f"Cannot read '{shown}' now. Is it there? No."
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "url",
    [
        "http://ann:hush/hush@127.0.0.1:1/a.csv",
        "ftp://ann:hush hush@127.0.0.1:1/a.csv",
        "http://127.0.0.1:1/my file.csv?hush hush#hush",
        "s3://key:hush/hush@bucket/a.csv",
    ],
)
def test_no_secret_reaches_an_error(url):
    status = 1 if url.startswith("http") and "/hush@" not in url else 2
    assert "hush" not in run("cat", url, status=status).stderr
    schema = run("convert", file("a.csv", "a\n1\n"), "-o", "out", "--schema", url, status=2)
    assert "hush" not in schema.stderr
