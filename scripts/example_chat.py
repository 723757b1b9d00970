"""Made-up data for the example `chat`."""

import json
from pathlib import Path

import numpy as np

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def chat(data: Path, scale: float, random: np.random.Generator) -> None:
    """100,000 conversations about sums, as JSON lines. Also a tokenizer with a template."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    with (data / "chats.jsonl").open("w") as file:
        for _ in range(int(100_000 * scale)):
            messages = []
            for a, b in random.integers(0, 50, (random.integers(1, 5), 2)):
                messages.append({"role": "user", "content": f"What is {a} plus {b} ?"})
                messages.append({"role": "assistant", "content": f"The sum is {a + b} ."})
            print(json.dumps({"messages": messages}), file=file)
    words = [
        "?",
        ".",
        "user",
        "assistant",
        "What",
        "is",
        "plus",
        "The",
        "sum",
        *map(str, range(99)),
    ]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.save(str(data / "tokenizer.json"))
    config = {"eos_token": "<|im_end|>", "chat_template": TEMPLATE}
    (data / "tokenizer_config.json").write_text(json.dumps(config))
