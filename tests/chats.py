"""A saved tokenizer with a chat template, and conversations for it."""

import json
from pathlib import Path

import numpy as np

SPECIAL = ["<eos>", "<bos>", "<|start|>", "<|end|>", "<|user|>", "<|assistant|>", "<|system|>"]
WORDS = ["the", "quick", "dog", "lazy", "naïve", "日本", "fox!", "{0}", '"a"', "\n", "12"]
CHATML = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def saved_tokenizer(folder="model", template=CHATML, **config):
    """As `save_pretrained` leaves one. Its tokens are bytes and a few words, and <eos> is 0."""
    marks = [chr(code) for code in [*range(33, 127), *range(161, 173), *range(174, 324)]]
    words = ["Ġthe", "Ġdog", "the", "quick", "dog", "lazy", "user", "assistant", "ĊĊ"]
    merges = [(word[:at], word[at]) for word in words for at in range(1, len(word))]
    tokens = [*SPECIAL, *marks, *map("".join, merges)]
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    matching = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    document = {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": token, "special": True} | matching
            for n, token in enumerate(SPECIAL)
        ],
        "pre_tokenizer": as_bytes,
        "decoder": as_bytes,
        "model": {"type": "BPE", "vocab": {t: n for n, t in enumerate(tokens)}, "merges": merges},
    }
    usual = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template}
    usual |= {"eos_token": "<eos>", "bos_token": "<bos>", "pad_token": "<eos>"}
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "tokenizer.json").write_text(json.dumps(document))
    Path(folder, "tokenizer_config.json").write_text(json.dumps(usual | config))
    return folder


def conversations(count, seed=0):
    random = np.random.default_rng(seed)

    def message(role):
        return {"role": role, "content": " ".join(random.choice(WORDS, random.integers(1, 12)))}

    return [
        [
            *([message("system")] if random.random() < 0.3 else []),
            *map(message, ["user", "assistant"] * random.integers(1, 4)),
        ]
        for _ in range(count)
    ]


def json_lines(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def make_inputs_of_the_manual():
    saved_tokenizer()
    json_lines("chats.jsonl", ({"messages": each} for each in conversations(300)))
