"""What a dataset remembers of its CSV inputs, so that later ones are read as if they came along."""

from collections import defaultdict
from dataclasses import field
from typing import Any

from shardtool._core.classes import mutable
from shardtool._sources.csv.evidence import Readings

KEY = "csv"


@mutable
class Conventions:
    """Columns are known by the separator of their files, and by their name."""

    readings: dict[bytes, dict[str, Readings | None]] = field(default_factory=dict)
    styles: dict[bytes, dict[str, str | None]] = field(default_factory=dict)  # None is text.
    kinds: dict[str, frozenset[str]] = field(default_factory=dict)
    marks: frozenset[tuple[str, str]] = frozenset()
    decimal: str | None = None  # This and the next are the latest options that were given.
    date_order: str | None = None

    def to_json(self) -> dict[str, Any]:
        """Columns that are alike share an entry, as a table may have thousands."""
        marks, alike = defaultdict(list), defaultdict(list)
        for name, mark in sorted(self.marks):
            marks[name].append(mark)
        for delimiter, columns in self.readings.items():
            styles = self.styles[delimiter]
            for name, found in columns.items():
                facts = found, styles.get(name), self.kinds.get(name), tuple(marks[name])
                alike[delimiter, *facts].append(name)
        groups = [
            {
                "delimiter": delimiter.decode(),
                "columns": names,
                "style": style,
                "readings": None if found is None else sorted(map(list, found)),
                "kinds": None if kinds is None else sorted(kinds),
                "marks": list(own_marks),
            }
            for (delimiter, found, style, kinds, own_marks), names in alike.items()
        ]
        return {"decimal": self.decimal, "date_order": self.date_order, "groups": groups}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Conventions":
        known = cls(decimal=stored.get("decimal"), date_order=stored.get("date_order"))
        for entry in stored.get("groups", ()):
            delimiter, names = entry["delimiter"].encode(), entry["columns"]
            found = None if entry["readings"] is None else frozenset(map(tuple, entry["readings"]))
            known.readings.setdefault(delimiter, {}).update(dict.fromkeys(names, found))
            known.styles.setdefault(delimiter, {}).update(dict.fromkeys(names, entry["style"]))
            if entry["kinds"] is not None:
                known.kinds.update(dict.fromkeys(names, frozenset(entry["kinds"])))
            known.marks |= {(name, mark) for name in names for mark in entry["marks"]}
        return known
