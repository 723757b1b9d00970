"""What users are told beside a result. Each kind is said once, however many inputs show it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shardtool._core.words import counted, listed

_MOST_NAMES = 30
_MOST_EXAMPLES = 5
_COUNTED = {"rows": "row", "bad_rows": "bad row", "lines": "line", "files": "file"}


class Notice(NamedTuple):
    """The text is the kind, so users' words go in the other fields and never in the text.

    The text may hold {names} and {examples}, and the count with its noun, such as {rows}.
    """

    text: str
    names: tuple[str, ...] = ()
    count: int = 0  # type: ignore[assignment]
    example: str = ""


# The text names its input, and is empty for a notice about the whole job.
Located = tuple[str, Notice]


def summarised(notices: Iterable[Located]) -> list[str]:
    """A sentence for each kind, with the names and the counts of all its inputs."""
    kinds = defaultdict(list)
    for where, notice in notices:
        kinds[notice.text].append((where, notice))
    return [_sentence(text, alike) for text, alike in kinds.items()]


def _sentence(text: str, alike: Sequence[Located]) -> str:
    first, inputs = alike[0][0], len({where for where, _ in alike})
    names: dict[str, None] = {}
    examples: list[str] = []
    for where, notice in alike:
        if not examples or any(name not in names for name in notice.names):
            examples.append(f"{where}, {notice.example}" if inputs > 1 else notice.example)
        names.update(dict.fromkeys(notice.names))
    count = sum(notice.count for _, notice in alike)
    text = text.format(
        names=listed(names, _MOST_NAMES),
        examples="; ".join(examples[:_MOST_EXAMPLES]),
        **{key: counted(count, noun) for key, noun in _COUNTED.items()},
    )
    subject = first if inputs == 1 else f"{inputs:,} inputs ({first} and {inputs - 1:,} more)"
    return f"{subject}: {text}." if subject else f"{text}."
