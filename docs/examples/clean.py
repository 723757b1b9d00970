"""A function for the step `map`, which tidies a document or drops it."""

import html
import re
import unicodedata

TAG = re.compile(r"</?[a-zA-Z][^<>]*>")


def clean(row: dict[str, str]) -> dict[str, str] | None:
    text = html.unescape(TAG.sub(" ", row["text"]))
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return {"text": text} if text and "lorem ipsum" not in text.lower() else None
