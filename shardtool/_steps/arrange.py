"""--group-by, --sort-by and --shuffle, and moving each row to its split."""

import re
from itertools import accumulate, pairwise

from shardtool._core import names
from shardtool._core.words import listed
from shardtool._options.spec import Spec
from shardtool._rows import references
from shardtool._rows.order import partition
from shardtool._rows.order.keys import Key
from shardtool._rows.rows import Rows
from shardtool._rows.selection import Selection
from shardtool._rows.stretch import Stretch
from shardtool._steps.base import Step
from shardtool._steps.keys import key_columns
from shardtool._steps.ledger import Ledger

_DESCENDING = ":desc"
_DIRECTION = re.compile(r":(?:asc|(desc))(?=,|\Z)", re.IGNORECASE)


class Arrange(Step):
    @staticmethod
    def is_asked(spec: Spec) -> bool:
        return spec.order.moves_rows or spec.order.has_splits

    def prepare(self) -> None:
        order = self.spec.order
        self._directions = _directions(order.sort_by)
        self.keys = (*order.group_by, *(name for name, _ in self._directions))
        self.sorts = order.moves_rows

    def columns(self, before: Selection) -> Selection:
        order = self.spec.order
        sort_by = tuple(
            (name, descends)
            for pattern, descends in self._directions
            for name in key_columns(before, (pattern,), "--sort-by")
        )
        group_by = key_columns(before, order.group_by, "--group-by")
        self._key = Key(group_by, sort_by, order.seed if order.shuffle else None, order.has_splits)
        doings = [
            f"group by {listed(group_by)}" * bool(group_by),
            f"sort by {listed(n + _DESCENDING * d for n, d in sort_by)}" * bool(sort_by),
            "shuffle" * order.shuffle,
        ]
        self.says = ", ".join(filter(None, doings)) or "move each row to its split"
        if self.base and any(doings):
            self.notice = (
                f"The new rows are put in order by themselves ({self.says}), and follow the older "
                "ones."
            )
        known = before.renamed
        needed = {known[name] for name in names.match_any(self.used_later, list(known))}
        needed |= {name for name in before.schema.names if name.startswith(references.PREFIX)}
        return before.changed(gone=set(before.schema.names) - needed - {*before.written.values()})

    def apply_to_splits(self, stretches: list[Stretch], ledger: Ledger) -> list[Stretch]:
        rows, kept = stretches[0].rows, self.after.schema.names
        splits: list[str | None] = list(ledger.splits) or [None]
        if not self.sorts:
            own = ([part for part in rows.parts if part.origin.split == name] for name in splits)
            found = [
                Stretch(n, 0, Rows(parts, rows.selection))
                for n, parts in zip(splits, own, strict=True)
            ]
        elif ledger.is_dry:
            shares = accumulate(ledger.splits.values() or [1.0], initial=0.0)
            edges = pairwise(round(share * len(rows)) for share in shares)
            found = [
                Stretch(n, 0, rows.between(*each)) for n, each in zip(splits, edges, strict=True)
            ]
        else:
            moving = rows.only(list(dict.fromkeys([*kept, *self._key.columns(rows.schema)])))
            found = partition(moving, self._key, splits, kept, ledger.workers)
        return found


def _directions(sort_by: tuple[str, ...]) -> list[tuple[str, bool]]:
    found = [
        n for text in sort_by for n in (text.split(",") if _DIRECTION.search(text) else [text])
    ]
    return [(_DIRECTION.sub("", name), any(_DIRECTION.findall(name))) for name in found]
