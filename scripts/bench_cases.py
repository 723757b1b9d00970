"""The conversions that the benchmark times. peers.py has the other side of each."""

from collections.abc import Iterator
from dataclasses import dataclass

from peers import TOKENIZER

ROWS = {
    "clicks.csv": 1_000_000,
    "features.parquet": 200_000,
    "events.parquet": 13_700_000,
    "scenes.h5": 2_000,
    "images.parquet": 8_000,
    "corpus.txt": 10_000,
    "reviews.csv": 400_000,
    "sessions.parquet": 500_000,
    "wide.csv": 600,
    "photos": 100_000,
    "fragments": 200_000,
}
REFERENCE = list(ROWS)[:5]  # which every peer can read
LIMIT = "Limit"
PACKING = f"--tokenize text={TOKENIZER} --pack 1024 --pack-separator <|endoftext|>"


@dataclass(frozen=True)
class Case:
    section: str  # of the report
    workload: str
    format: str
    peers: tuple[str, ...] = ()
    options: str = ""
    steps: str = ""  # in words
    memory: str = "512MB"
    keeps_rows: bool = True  # otherwise all sides must agree on how many are left

    @property
    def name(self) -> str:
        return f"{self.section} {self.workload} {self.format} {self.steps}".strip()


def against_the_fastest() -> Iterator[Case]:
    for workload in ROWS:
        if workload.endswith((".csv", ".parquet")):
            yield Case("fastest", workload, "parquet", ("Polars",))
    yield Case("fastest", "fragments", "parquet", ("DuckDB, union_by_name",))
    for steps, peer, options in (
        ("filter and derive", "filter", "--where 'price > 10' --derive 'log_price=ln(price + 1)'"),
        ("dedupe by user and item", "unique", "--dedupe user_id,item_id"),
        ("sort by price", "sort", "--sort-by price"),
        (
            "each user's last 50 items",
            "group_by",
            "--group-by user_id --sort-by time --collect item_id --last 50 "
            "--columns user_id,item_id",
        ),
    ):
        peers = (f"Polars, {peer}",)
        yield Case("fastest", "events.parquet", "parquet", peers, options, steps, keeps_rows=False)


def conversions() -> Iterator[Case]:
    for workload in list(ROWS)[:9]:
        has_loop = workload in ("clicks.csv", "images.parquet")
        peers = (LIMIT, "tfx-bsl") if workload in REFERENCE else ()
        yield Case("convert", workload, "tfrecord", (*peers, "Example loop") if has_loop else peers)
        if workload in REFERENCE and workload != "scenes.h5":
            yield Case("convert", workload, "parquet", ("DuckDB", LIMIT))
        if workload in ("clicks.csv", "features.parquet", "images.parquet"):
            yield Case("convert", workload, "webdataset", ("ShardWriter",) if has_loop else ())
        if workload in REFERENCE and workload != "images.parquet":  # its pages alone take 200 MB
            yield Case("tight", workload, "tfrecord", memory="256MB")
    yield Case("convert", "photos", "webdataset", ("ShardWriter, files",))


def with_steps() -> Iterator[Case]:
    for options, peers in (
        ("--shuffle", ("DuckDB ORDER BY random()",)),
        ("--group-by user_id --num-shards 8", ("DuckDB ORDER BY user_id",)),
        ("--sort-by price", ("DuckDB ORDER BY price",)),
        ("--split train=0.9,test=0.1 --split-key user_id", ()),
        ("--stats", ()),
    ):
        yield Case("steps", "events.parquet", "parquet", peers, options, f"`{options}`")
    for workload, steps, peer, options in (
        (
            "events.parquet", "filter, encode, last 50 for each user", "DuckDB, histories",
            "--where \"event = 'view'\" --categorify item_id --group-by user_id --sort-by time "
            "--collect item_id --last 50 --columns user_id,item_id",
        ),
        (
            "features.parquet", "split, standardise, stack", "pandas and scikit-learn",
            "--split train=0.9,val=0.1 --standardize f_*=float16 --stack x=f_*",
        ),
        ("events.parquet", "dedupe", "DuckDB, first rows", "--dedupe user_id,item_id"),
        ("corpus.txt", "tokenise, pack", "tokenizers", PACKING),
    ):  # fmt: skip
        yield Case("steps", workload, "parquet", (peer,), options, steps, keeps_rows=False)


def cases() -> list[Case]:
    return [*against_the_fastest(), *conversions(), *with_steps()]
