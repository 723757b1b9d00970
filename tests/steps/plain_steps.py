"""Random lists of steps, and a plain version of each that holds all rows as dicts."""

import statistics
from collections import Counter, defaultdict

import pyarrow as pa

KINDS = {"id": "int", "user": "int", "item": "text", "x": "float", "y": "float", "text": "text"}
_TYPES = {"int": pa.int64(), "text": pa.string(), "float": pa.float64()}
SPLIT = "\0split"
_WORDS = 2**64


def rows_for(draw):
    def sometimes_null(value):
        return None if draw.random() < 0.1 else value

    return [
        {
            "id": number,
            "user": sometimes_null(draw.randrange(25)),
            "item": sometimes_null(f"i{draw.randrange(60)}"),
            "x": sometimes_null(draw.gauss(1000, 0.1)),
            "y": draw.random(),
            "text": "the dog " * draw.randrange(6),
        }
        for number in range(draw.choice([2, 30, 400]))
    ]


def table_of(rows):
    return pa.Table.from_pylist(rows, pa.schema((n, _TYPES[kind]) for n, kind in KINDS.items()))


def mix(word):
    """One step of SplitMix64, as docs/format.md gives it."""
    word = (word + 0x9E3779B97F4A7C15) % _WORDS
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % _WORDS
    word = (word ^ word >> 27) * 0x94D049BB133111EB % _WORDS
    return word ^ word >> 31


def seeded(word, seed):
    return mix(mix(word ^ mix(mix(seed))) ^ mix((mix(seed) + 1) % _WORDS))


class Plain:
    """Each method draws a step's settings, applies it to `rows`, and returns its spelling."""

    def __init__(self, rows, draw, encode):
        self.rows, self.draw, self.encode = [row | {SPLIT: None} for row in rows], draw, encode
        self.kinds, self.splits, self.has_learnt = dict(KINDS), [None], False
        self.counts, self.last = Counter(), ""

    def step(self, names):
        name = self.draw.choice(names)
        if spelled := getattr(self, name)():
            self.counts[name] += 1
            self.last = name
        return spelled

    def pick(self, *kinds):
        found = [name for name, kind in self.kinds.items() if kind in kinds]
        return self.draw.choice(found) if found else None

    def seed(self, name):
        return seeded(self.counts[name], 0) if self.counts[name] else 0

    def put(self, name, kind, value):
        self.kinds[name] = kind
        self.rows = [row | {name: value(row)} for row in self.rows]

    def keep(self, names):
        self.kinds = {name: self.kinds[name] for name in names}
        self.rows = [{name: row[name] for name in [*names, SPLIT]} for row in self.rows]

    def order_by(self, rows):
        self.rows = sorted(rows, key=lambda row: self.splits.index(row[SPLIT]))

    def columns(self):
        names = self.draw.sample(list(self.kinds), max(1, len(self.kinds) - 1))
        self.keep(names)
        return f"columns {','.join(names)}"

    def drop(self):
        if len(self.kinds) > 2:
            gone = self.draw.choice(list(self.kinds))
            self.keep([name for name in self.kinds if name != gone])
            return f"drop {gone}"
        return None

    def rename(self):
        old, new = self.draw.choice(list(self.kinds)), f"r{self.counts['rename']}"
        self.kinds = {new if name == old else name: kind for name, kind in self.kinds.items()}
        self.rows = [{new if name == old else name: v for name, v in r.items()} for r in self.rows]
        return f"rename {old}={new}"

    def cast(self):
        if name := self.pick("int"):
            kind, convert = self.draw.choice([("float", float), ("text", str), ("int", int)])
            self.put(name, kind, lambda row: None if row[name] is None else convert(row[name]))
            return f"cast {name}={ {'float': 'float64', 'text': 'string', 'int': 'int32'}[kind] }"
        return None

    def derive(self):
        if source := self.pick("int"):
            name = self.draw.choice([source, "z"])
            self.put(name, "int", lambda row: 2 * (7 if row[source] is None else row[source]) % 23)
            return f"derive {name}=coalesce({source}, 7) * 2 % 23"
        return None

    def where(self):
        if name := self.pick("int"):
            self.rows = [row for row in self.rows if row[name] is not None and row[name] % 5]
            return f"where {name} % 5 > 0"
        return None

    def limit(self):
        self.rows = self.rows[: (count := self.draw.choice([20, 300]))]
        return f"limit {count}"

    def sample(self):
        points = (mix(seeded(n, self.seed("sample"))) >> 11 for n in range(len(self.rows)))
        self.rows = [row for row, at in zip(self.rows, points, strict=True) if at < 0.8 * 2**53]
        return "sample 0.8"

    def dedupe(self):
        if names := sorted({self.pick("int", "text"), self.pick("int", "text")} - {None}):
            first = {}
            for row in self.rows:
                first.setdefault(tuple(row[name] for name in names), row)
            self.rows = list(first.values())
            return f"dedupe {','.join(names)}"
        return None

    def split(self):
        if self.splits != [None] or self.has_learnt:
            return None
        self.splits = ["val", "train"]
        for number, row in enumerate(self.rows):
            row[SPLIT] = "val" if (mix(number) >> 11) / 2**53 < 0.25 else "train"
        return "split val=0.25,train=0.75"

    def split_by(self):
        if self.splits != [None] or self.has_learnt or not (name := self.pick("int")):
            return None
        for row in self.rows:
            row[SPLIT] = "val" if (row[name] or 0) % 3 == 1 else "train"
        self.splits = sorted({row[SPLIT] for row in self.rows}) or [None]
        return f"split-by if({name} % 3 = 1, 'val', 'train')"

    def training(self, name):
        """None where a step would be refused, as it has no rows to learn from."""
        rows = [row for row in self.rows if row[SPLIT] in (None, "train")]
        self.has_learnt |= bool(rows)
        return [row[name] for row in rows if row[name] is not None] if rows else None

    def categorify(self):
        if (name := self.pick("int", "text")) and (known := self.training(name)) is not None:
            counts = Counter(known)
            ids = {v: n for n, v in enumerate(sorted(counts, key=lambda v: (-counts[v], v)), 2)}
            self.put(name, "int", lambda row: 0 if row[name] is None else ids.get(row[name], 1))
            return f"categorify {name}"
        return None

    def standardize(self):
        if (name := self.pick("float", "scaled")) and (known := self.training(name)) is not None:
            mean, std = statistics.fmean(known or [0]), statistics.pstdev(known or [0])

            def scaled(row):
                return None if row[name] is None else std and (row[name] - mean) / std

            self.put(name, "scaled", scaled)
            return f"standardize {name} type=float64"
        return None

    def shuffle(self):
        ranks = [seeded(number, self.seed("shuffle")) for number in range(len(self.rows))]
        self.order_by(row for _, row in sorted(zip(ranks, self.rows, strict=True)))
        return "shuffle"

    def sorted_by(self, rows, name, descends):
        known = [row for row in rows if row[name] is not None]
        ordered = sorted(known, key=lambda row: row[name], reverse=descends)
        return ordered + [row for row in rows if row[name] is None]

    def sort(self):
        if name := self.pick("int", "text", "float"):
            descends = self.draw.random() < 0.5
            self.order_by(self.sorted_by(self.rows, name, descends))
            return f"sort {name}:{'desc' if descends else 'asc'}"
        return None

    def groups(self, key, order):
        """In the order of the hashes of their keys, which are integers."""
        found = defaultdict(list)
        for row in self.sorted_by(self.rows, order, False) if order else self.rows:
            found[row[SPLIT], row[key]].append(row)
        hashes = {own: 0x6E756C6C if own[1] is None else mix(own[1]) for own in found}
        return [found[own] for own in sorted(found, key=hashes.get)]

    def group(self):
        """A `where` follows, as a shuffle would move whole groups."""
        if key := self.pick("int"):
            order = self.pick("float")
            self.order_by(row for group in self.groups(key, order) for row in group)
            self.rows = [row for row in self.rows if row[key] != 3]
            order = f" order={order}" if order else ""
            return f"group {key}{order}\nwhere {key} is distinct from 3"
        return None

    def collect(self):
        key, name, order = self.pick("int"), self.pick("text", "float"), self.pick("float")
        if not (key and name):
            return None
        last, least = self.draw.choice([3, 1000]), self.draw.choice([1, 2])
        groups = [group for group in self.groups(key, order) if len(group) >= least]
        self.order_by(group[-1] | {name: [r[name] for r in group[-last:]]} for group in groups)
        self.kinds[name] = "list"
        return f"collect {name} by={key} last={last} min={least}" + f" order={order}" * bool(order)

    def tokenize(self):
        if name := self.pick("text"):
            self.put(name, "tokens", lambda r: None if r[name] is None else self.encode(r[name]))
            return f"tokenize {name} with=tokenizer.json"
        return None

    def pack(self):
        if not (name := self.pick("tokens")):
            return None
        packed = []
        for split in self.splits:
            own = [row[name] for row in self.rows if row[SPLIT] == split and row[name] is not None]
            tokens = [token for document in own for token in [*document, 0]]
            if own and len(tokens) < 5:  # A split whose tokens fill no row is refused.
                return None
            packed += [
                {name: tokens[at - 5 : at], SPLIT: split} for at in range(5, len(tokens) + 1, 5)
            ]
        self.rows, self.kinds = packed, {name: "tensor"}
        return f"pack {name} length=5 separator=0"

    def stack(self):
        names = list(dict.fromkeys([self.pick("float", "scaled"), self.pick("float", "scaled")]))
        if None in names:
            return None
        tensor = f"s{self.counts['stack']}"
        self.put(tensor, "tensor", lambda row: [row[name] for name in names])
        self.keep([name for name in self.kinds if name not in names])
        return f"stack {tensor}={','.join(names)}"


MAKING_COLUMNS = [
    "columns", "drop", "rename", "cast", "derive", "categorify", "standardize", "tokenize", "stack",
]  # fmt: skip
MOVING_ROWS = [
    "where",
    "limit",
    "sample",
    "dedupe",
    "split",
    "split_by",
    "shuffle",
    "sort",
    "group",
]
EVERY = [*MAKING_COLUMNS, *MOVING_ROWS, "split", "split_by", "collect", "pack"]


def format_for(plain, draw):
    """A tar keeps a tensor as .npy, which cannot hold a null."""
    return draw.choice(["parquet", "tfrecord"] + ([] if plain.counts["stack"] else ["webdataset"]))


def drawn(plain, names, count):
    return [line for _ in range(count) for line in (plain.step(names) or "").splitlines()]
