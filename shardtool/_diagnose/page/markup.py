"""Building HTML in which every plain string is escaped, so that users' text stays text."""

from collections.abc import Iterable
from html import escape

from shardtool._core.words import printable

_EMPTY = ("img", "input", "meta")
_COLOURS = 6  # The style sheet has so many, from .s0 upwards.


class Html(str):
    """Text that is markup already."""


Content = str | Iterable["Content"] | None


def joined(*contents: Content) -> Html:
    parts: list[str] = []
    for content in contents:
        if isinstance(content, Html):
            parts.append(content)
        elif isinstance(content, str):
            parts.append(escape(printable(content, keep="\n\t"), quote=False))
        elif content is not None:
            parts.append(joined(*content))
    return Html("".join(parts))


def tag(spelling: str, /, *contents: Content, **attributes: object) -> Html:
    """`spelling` is a name with any classes, as in "div.card.wide". A `_` in a keyword is a `-`."""
    name, *classes = spelling.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    written = "".join(
        f' {key.replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items()
    )
    return Html(f"<{name}{written}>" + ("" if name in _EMPTY else f"{joined(*contents)}</{name}>"))


def within(room: int, parts: Iterable[Html]) -> list[Html]:
    """As many of the first parts as fit in so many bytes."""
    kept = []
    for part in parts:
        if (room := room - size_of([part])) < 0:
            break
        kept.append(part)
    return kept


def size_of(parts: Iterable[Html]) -> int:
    return sum(len(part.encode(errors="backslashreplace")) for part in parts)


def left_out(count: int, noun: str) -> Html:
    text = f"{count:,} more {noun} did not fit on this page."
    return tag("p.faint", text) if count > 0 else Html()


def short(text: str, most: int = 120) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def colours_of(splits: Iterable[str]) -> dict[str, str]:
    """A class for each of the first splits. More than these could not be told apart."""
    return {split: f"s{number}" for number, split in zip(range(_COLOURS), splits, strict=False)}


def swatch(split: str, colours: dict[str, str]) -> Html:
    return tag(f"span.swatch.{colours.get(split, 'other')}", split)
