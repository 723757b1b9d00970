"""Time tokenising, chat and packing beside their peers, with every side on all cores.

All sides run in this environment, and so with one release of `tokenizers`. It needs transformers,
datasets and TRL, and the tokenizers of GPT-2 and SmolLM2 in Hugging Face's cache.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import workloads
from measure import measure
from peers import TOKENIZER

SCRIPTS = Path(__file__).parent
SHARDTOOL = Path(sys.executable).with_name("shardtool")
CHAT_MODEL, LENGTH = "HuggingFaceTB/SmolLM2-135M-Instruct", 2048
CONVERSATIONS = 100_000
FLOORS = {"corpus": 2.2, "chat": 2.0}


def write_conversations(path: Path, scale: float, random: np.random.Generator) -> None:
    """One to three questions and answers, of about 350 tokens in all."""
    from huggingface_hub import hf_hub_download

    tokens = json.loads(Path(hf_hub_download(CHAT_MODEL, "tokenizer.json")).read_text())
    spelled = (token[1:] for token in tokens["model"]["vocab"] if token.startswith("Ġ"))
    words = np.array([word for word in spelled if word.isascii() and word.isalpha()], object)

    def message(role: str, usual_words: int) -> dict[str, str]:
        count = min(250, 1 + int(random.lognormal(np.log(usual_words), 0.7)))
        text = " ".join(words[(random.zipf(1.1, count) - 1) % len(words)])
        return {"role": role, "content": f"{text.capitalize()}."}

    with path.open("w") as file:
        for _ in range(int(CONVERSATIONS * scale)):
            turns = [("user", 25), ("assistant", 90)] * int(random.integers(1, 4))
            print(json.dumps({"messages": [message(*turn) for turn in turns]}), file=file)


def chat_by_trl(source: Path, folder: Path) -> None:
    """The steps with which SFTTrainer prepares a dataset, for assistant_only_loss and packing."""
    import datasets
    from transformers import AutoTokenizer
    from trl import pack_dataset
    from trl.chat_template_utils import get_training_chat_template

    tokenizer = AutoTokenizer.from_pretrained(CHAT_MODEL)
    template = get_training_chat_template(tokenizer)  # The model's own has no generation tag.

    def tokenized(row: dict) -> dict[str, list[int]]:
        found = tokenizer.apply_chat_template(
            row["messages"], chat_template=template, return_assistant_tokens_mask=True
        )
        pairs = zip(found["input_ids"], found["assistant_masks"], strict=True)
        return {"input_ids": found["input_ids"], "labels": [n if m else -100 for n, m in pairs]}

    cores = len(os.sched_getaffinity(0))
    rows = datasets.Dataset.from_json(str(source), cache_dir=str(folder / ".cache"))
    rows = rows.map(tokenized, remove_columns="messages", num_proc=cores)
    pack_dataset(rows, LENGTH, map_kwargs={"num_proc": cores}).to_parquet(folder / "part.parquet")


def timed(command: list[object], output: Path) -> tuple[float, int, int]:
    """Its seconds, its peak memory, and the tokens that it wrote."""
    output.mkdir()
    done = measure([str(word) for word in command])
    if done.status:
        sys.exit(f"{command} failed:\n{done.messages}")
    columns = (pq.read_table(path).column(0) for path in output.glob("*.parquet"))
    chunks = (getattr(chunk, "storage", chunk) for each in columns for chunk in each.chunks)
    tokens = sum(len(pc.list_flatten(chunk)) for chunk in chunks)
    shutil.rmtree(output)
    return done.seconds, done.peak, tokens


def compared(name: str, source: Path, steps: list[str], peer: list[object]) -> str:
    output = source.with_name("out")
    options = [word for step in steps for word in ("--step", step)]
    ours = timed(
        [SHARDTOOL, "convert", source, "-o", output, "--max-memory", "512MB", *options], output
    )
    theirs = timed([sys.executable, *peer, source, output], output)
    # The corpus's peer drops the tokens that are left over from each batch of lines.
    if abs(ours[2] - theirs[2]) > (0 if name == "chat" else 2048 + ours[2] // 1000):
        sys.exit(f"{name}: shardtool wrote {ours[2]:,} tokens, and its peer {theirs[2]:,}")
    sides = " | ".join(f"{seconds:.1f} | {peak / 1e6:.0f}" for seconds, peak, _ in (ours, theirs))
    return f"| {name} | {ours[2]:,} | {sides} | {theirs[0] / ours[0]:.2f}x | {FLOORS[name]}x |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FLOORS), help="corpus, chat, or both")
    parser.add_argument("--scale", type=float, default=1.0, help="1 is 100,000 conversations")
    parser.add_argument("--peer", nargs=2, type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    if given.peer:
        chat_by_trl(*given.peer)
        return
    print(f"tokenizers {version('tokenizers')}, on {len(os.sched_getaffinity(0))} cores\n")
    print("| Job | Tokens | s | Peak MB | Peer's s | Peer's MB | Speed | Floor |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        if "corpus" in given.names:
            source = Path(folder, "pages.txt")
            workloads.pages(source, given.scale, np.random.default_rng(0))
            steps = [f"tokenize text with={TOKENIZER}", "pack length=1024"]
            peer = [SCRIPTS / "peers.py", "Hugging Face datasets"]
            print(compared("corpus", source, steps, peer), flush=True)
        if "chat" in given.names:
            source = Path(folder, "chats.jsonl")
            write_conversations(source, given.scale, np.random.default_rng(0))
            steps = [f"chat messages with={CHAT_MODEL}", f"pack length={LENGTH} whole=true"]
            print(compared("chat", source, steps, [__file__, "--peer"]))


if __name__ == "__main__":
    main()
